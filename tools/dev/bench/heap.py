"""The smallest heap in which an app runs, and what each service of a board adds."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from dev.environment import ROOT
from dev.mip_package import compile_packages, find_compiler
from perdure_tools.board import VirtualBoard
from perdure_tools.toolchain.interpreters import Interpreter, find_builds

# Enough events to wrap its journal, and a failure, so that late modules load too.
_APP = """
import gc, perdure
from perdure.persistence import PersistentActor, Retention

class Logger(PersistentActor):
    persistence_id = "logger"
    retention = Retention(snapshot_every=100)
    count = 0

    def receive_command(self, command):
        if command == "fail":
            raise ValueError("on purpose")
        self.persist(bytes(200), self.on_stored)

    def on_stored(self, event):
        self.count += 1
        self.reply(self.count)

    def receive_recover(self, event):
        self.count += 1

    def snapshot_state(self):
        return self.count

    def receive_snapshot(self, snapshot):
        self.count = snapshot.data

system = perdure.boot(journal_kib=96)
logger = system.spawn(Logger)
for number in range(1, 601):
    if number == 300:
        logger.tell("fail")
    reply = logger.ask("log", 60_000)
    while reply.poll() is perdure.PENDING:
        system.run_for(0)
    assert reply.poll() == number
gc.collect()
print("free", gc.mem_free())
"""
_BOOT = """
import gc, perdure
from perdure.persistence import PersistentActor
# The table of names grows in steps of several KiB. One is taken first.
for number in range(700):
    hasattr(gc, "name %%d" %% number)
gc.collect()
before = gc.mem_alloc()
system = perdure.boot(journal_kib=96)
%s
system.run_for(5)
gc.collect()
print("held", gc.mem_alloc() - before)
"""
# The settings, or None for no file, and what the app does.
_SERVICES: dict[str, tuple[dict[str, int] | None, str]] = {
    "boot()": (None, ""),
    "and settings": ({}, ""),
    "and settings with a watchdog": ({"watchdog_ms": 8000}, ""),
    "and an InterruptCounter's code": (None, "perdure.device.InterruptCounter"),
    "and the crash log": (None, "system.toolbox.log('a crash', ValueError())"),
}


def install(build: Interpreter, folder: Path, compiled: bool) -> Path:
    """A flash file with the library and the app on it."""
    package = ROOT / "package.json"
    if compiled:
        compile_packages(find_compiler() or "mpy-cross", folder)
        package = folder / "package.json"
    (folder / "main.py").write_text(_APP)
    with VirtualBoard(folder / "installed.flash", interpreter=build) as board:
        board.mpremote("mip", "install", package.as_posix())
        board.mpremote("cp", folder / "main.py", ":")
        return board.flash_path


def free_kib(build: Interpreter, installed: Path, heap_kib: int) -> int | None:
    """What the app leaves of this heap, or None if it runs out."""
    flash = shutil.copy(installed, installed.with_name("running.flash"))
    with VirtualBoard(flash, interpreter=build, heap_kib=heap_kib) as board:
        found = board.wait_for(r"^free (\d+)|^(?!ValueError)\w+(Error|Timeout)", 200)
    return int(found[1]) // 1024 if found[1] else None


def _print_services(build: Interpreter, installed: Path) -> None:
    main, settings_file = map(installed.with_name, ("main.py", "perdure.json"))
    for service, (settings, code) in _SERVICES.items():
        main.write_text(_BOOT % code)
        settings_file.write_text(json.dumps(settings))
        files = [main] if settings is None else [main, settings_file]
        flash = shutil.copy(installed, installed.with_name("running.flash"))
        with VirtualBoard(flash, interpreter=build) as board:
            board.mpremote("cp", *files, ":")
            board.cut_power()
            board.power_on()
            held = int(board.wait_for(r"held (\d+)")[1])
        print(f"{held / 1024:.1f} KiB: {service}", flush=True)


def main() -> int:
    build = find_builds().get(32)
    if build is None:
        sys.exit("This benchmark needs 32-bit MicroPython.")
    print(f"The virtual board, on {build}")
    for form in ".mpy", ".py":
        with tempfile.TemporaryDirectory() as folder:
            installed = install(build, Path(folder), form == ".mpy")
            heap_kib = 240
            while (left_kib := free_kib(build, installed, heap_kib)) is not None:
                print(f"From {form} in {heap_kib} KiB: {left_kib} free", flush=True)
                heap_kib -= 8
            print(f"From {form} in {heap_kib} KiB: out of memory")
            if form == ".mpy":
                _print_services(build, installed)
    return 0


if __name__ == "__main__":
    sys.exit(main())
