"""Deploys an app to the virtual board once, and runs copies of that flash."""

import contextlib
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from perdure_tools.board import VirtualBoard
from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import Interpreter

_PATIENCE_S = 60
_LINES_SHOWN = 12
_FREE_KIB = "import os; s = os.statvfs('/'); print(s[0] * s[3] // 1024)"
# Deploy ends by starting the app. A boot.py that raises prevents that, so that the
# app's first boot can be measured later.
_HOLD_BACK_MAIN = "f = open('boot.py', 'w'); f.write('raise OSError'); f.close()"
_OUT_OF_HEAP = re.compile(r"MemoryError|heap (was|is) full|out of memory")
_EXCEPTION = re.compile(r"[A-Z]\w*(Error|Timeout|Full|Failed|Exception)(:|$)")
_ON_PURPOSE = "ValueError: on purpose"
_MAIN_HAS_ENDED = "on the Perdure virtual board"


class LifeFailed(Exception):
    """The app ran out of heap, crashed, hung or gave a wrong result."""


def require(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise LifeFailed(f"{what}: expected {expected!r:.200}, found {found!r:.200}")


@dataclass(frozen=True)
class Deployed:
    """A flash file with an app that has never run. Its files take `files_kib`."""

    build: Interpreter
    flash: Path
    files_kib: int

    @contextlib.contextmanager
    def boot(self, heap_kib: int, has_wifi: bool = False) -> Iterator["RunningApp"]:
        copy = shutil.copy(self.flash, self.flash.with_name("running.flash"))
        # Unlike a pseudo-terminal, a socket that nobody reads never delays the board.
        with VirtualBoard(
            copy,
            interpreter=self.build,
            heap_kib=heap_kib,
            use_socket=True,
            rtc=has_wifi,
            wifi=has_wifi,
        ) as board:
            yield RunningApp(board)


def deploy(build: Interpreter, app: Path, flash: Path) -> Deployed:
    with VirtualBoard(flash, interpreter=build) as board:
        blank_kib = int(board.mpremote("exec", f"{_FREE_KIB}; {_HOLD_BACK_MAIN}"))
        command = [sys.executable, "-m", "perdure_tools", "deploy", str(app)]
        command += ["--no-follow", "--port", board.port]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise CommandError(f"{app.name} could not be deployed: {done.stderr}")
        free_kib = board.mpremote("exec", f"{_FREE_KIB}; os.remove('boot.py')")
    return Deployed(build, flash, blank_kib - int(free_kib))


class RunningApp:
    """A board and its log. Any read of the log fails on a line that shows a fault."""

    def __init__(self, board: VirtualBoard) -> None:
        self.board = board
        self.log: list[str] = []
        self._matched = 0  # `expect` has passed this many lines

    def _read(self, timeout_s: float) -> None:
        while (line := self.board.read_line(timeout_s)) is not None:
            timeout_s = 0
            self.log.append(line)
            crashed = _EXCEPTION.match(line) and line != _ON_PURPOSE
            ended = _MAIN_HAS_ENDED in line and "stopped" not in self.log
            if crashed or ended or _OUT_OF_HEAP.search(line):
                raise LifeFailed(line)

    def wait_until(
        self, what: str, done: Callable[[], object], pause_s: float = 0.01
    ) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not done():
            self._read(pause_s)
            if time.monotonic() > deadline:
                log = self.log[-_LINES_SHOWN:]
                raise LifeFailed(f"waited {_PATIENCE_S} s for {what}; the log: {log}")

    def next_line(self, first_word: str) -> str:
        """The next line that starts with `first_word`."""

        def found() -> bool:
            while self._matched < len(self.log):
                self._matched += 1
                if self.log[self._matched - 1].startswith(first_word):
                    return True
            return False

        self.wait_until(f"the line {first_word!r}", found)
        return self.log[self._matched - 1]

    def expect(self, line: str) -> None:
        require("the log", self.next_line(line.split()[0]), line)

    def expect_whole(self, line: str) -> None:
        """Passes over all other lines."""
        while self.next_line(line) != line:
            pass

    def expect_planned_crash(self) -> None:
        self.expect_whole(_ON_PURPOSE)

    def reboot(self) -> None:
        self.board.cut_power()
        self.board.power_on()

    def expect_end(self) -> None:
        """It has shut down, and logged one crash in its life: the one asked for."""
        self.expect("stopped")
        crashes = sum(line.startswith("Traceback") for line in self.log)
        require("the crashes", (crashes, self.log.count(_ON_PURPOSE)), (1, 1))
