"""A board on the laptop: its power supply, its serial port and the wires to its pins."""

import contextlib
import functools
import math
import os
import random
import re
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from perdure.testkit.nor_flash import TEARS
from perdure_tools.board import flash_file
from perdure_tools.board.onboard import wire
from perdure_tools.board.processor import Processor, nonblocking_pipe
from perdure_tools.board.serial_port import LoopbackSocket, PseudoTerminal, SerialPort
from perdure_tools.board.transcript import Transcript
from perdure_tools.deploy.maps import decoder_for
from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import Interpreter, board_interpreter

DEFAULT_HEAP_KIB = 232  # a Pico's; plan for 160 on a board with Wi-Fi
_MAX_COUNT = 0xFFFF
_MPREMOTE = sys.executable, "-X", "utf8", "-m", "mpremote"
_CTRL_C = b"\x03"
_SLOW_WRITE_S = 0.1
_RESETS = {
    wire.SOFT_RESET: wire.BY_SOFT_RESET,
    wire.HARD_RESET: wire.BY_RESET,
    wire.WAKE_FROM_DEEP_SLEEP: wire.BY_WAKING,
}
_CUTS = {
    wire.CUT_IN_PROGRAM: "cut inside a flash program",
    wire.CUT_IN_ERASE: "cut inside a flash erase",
}


def _check_range(what: str, value: int, lowest: int, highest: int) -> None:
    if not lowest <= value <= highest:
        raise CommandError(f"{what} must be from {lowest} to {highest}, not {value}")


class VirtualBoard:
    """MicroPython with LittleFS on simulated flash, which lives in `flash_path`.

    Entering the `with` block plugs it in. `port` is then what mpremote connects to,
    and stays the same over resets and power cuts. `seed` decides which bits a cut tears.
    """

    def __init__(
        self,
        flash_path: str | os.PathLike[str],
        *,
        interpreter: Interpreter | None = None,
        heap_kib: int = DEFAULT_HEAP_KIB,
        use_socket: bool = os.name == "nt",
        seed: int = 0,
        _start_in_repl: bool = False,
    ) -> None:
        _check_range("the heap, in KiB,", heap_kib, 32, 65_536)
        self.flash_path = Path(flash_path).absolute()
        self.interpreter = interpreter or board_interpreter()
        self.heap_kib = heap_kib
        self.port = ""
        self.why_off: str | None = "not plugged in"
        self._use_socket = use_socket
        self._first_start = "friendly" if _start_in_repl else "main"
        self._random = random.Random(seed)
        self._transcript = Transcript()
        self._decoder = decoder_for(
            functools.partial(flash_file.read_file, self.flash_path)
        )
        self._plugged_in = False
        # Guards why_off and what follows. Never held while waiting for the board.
        self._state = threading.Condition()
        self._processor: Processor | None = None
        self._operations_until_cut = 0
        self._tear = "random"
        self._raw_repl = False
        self._ctrl_c_is_data = False
        self._watchdog_due = math.inf
        self._printing = False

    def __enter__(self) -> Self:
        size = flash_file.FILESYSTEM_SIZE
        if not self.interpreter.is_micropython:
            size = flash_file.FALLBACK_SIZE
        with contextlib.ExitStack() as stack:
            self._flash = stack.enter_context(flash_file.claim(self.flash_path, size))
            self._serial: SerialPort = (
                LoopbackSocket() if self._use_socket else PseudoTerminal()
            )
            stack.callback(self._serial.close)
            self.port = self._serial.name
            self._plugged_in = True
            listener = threading.Thread(target=self._relay_input, daemon=True)
            listener.start()
            stack.callback(listener.join)
            stack.callback(self._unplug)
            self.power_on()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def power_on(self) -> None:
        """Boots the board if it is off, and returns as it comes to boot.py."""
        with self._state:
            if not self._plugged_in:
                raise CommandError("use the VirtualBoard in a `with` statement")
            if self.why_off is None:
                return
            # It outlives a soft reset, as the bytes in a board's USB buffer do.
            self._input = nonblocking_pipe()
            processor = self._start(self._first_start, wire.BY_POWER)
            self._first_start = "main"
            self.why_off = None
            threading.Thread(target=self._run, args=[processor], daemon=True).start()
        processor.ready.wait()

    def cut_power(self) -> None:
        """Cuts the power now, which falls between two flash operations."""
        with self._state:
            processor, self._processor = self._processor, None
            if processor is not None:
                processor.kill()
            self._state.wait_for(lambda: self.why_off)

    def cut_power_in_flash(
        self, after_operations: int = 1, tear: str = "random"
    ) -> None:
        """Has the power fail inside the Nth next program or erase, and returns at once.

        On a board that is off, or resets first, the count starts with its next boot.
        """
        _check_range("the number of operations", after_operations, 1, _MAX_COUNT)
        if tear not in TEARS:
            raise CommandError(f"a tear is one of {', '.join(TEARS)}; not '{tear}'")
        with self._state:
            self._operations_until_cut, self._tear = after_operations, tear
            if self._processor is not None:
                self._processor.order(wire.ARM_CUT, count=after_operations)

    def wait_until_off(self, timeout_s: float = 30) -> bool:
        """True once the board is off and all that it printed can be read."""
        with self._state:
            return self._state.wait_for(lambda: self.why_off is not None, timeout_s)

    def pulse(self, pin: int, count: int = 1) -> None:
        """Takes a pin to its other level and back, `count` times with no pause."""
        _check_range("the pin", pin, 0, wire.PIN_COUNT - 1)
        _check_range("the number of pulses", count, 1, _MAX_COUNT)
        with self._state:
            if self._processor is not None:
                self._processor.order(wire.PULSE, pin, count)

    def read_line(self, timeout_s: float = 0) -> str | None:
        """The next line printed outside mpremote's raw REPL, decoded; or None."""
        line = self._transcript.read_line(timeout_s)
        return line and self._decoder.decode(line)

    def wait_for(self, pattern: str, timeout_s: float = 30) -> re.Match[str]:
        """Reads lines until one has a match for a regular expression."""
        deadline = time.monotonic() + timeout_s
        recent: deque[str] = deque(maxlen=20)
        while (left_s := deadline - time.monotonic()) > 0:
            if (line := self.read_line(left_s)) is not None:
                if found := re.search(pattern, line):
                    return found
                recent.append(line)
        raise TimeoutError(
            f"the board did not print {pattern!r} in {timeout_s} s, but {list(recent)}"
        )

    def mpremote(
        self, *arguments: str | os.PathLike[str], timeout_s: float = 120
    ) -> str:
        """Runs mpremote on this board and returns its output; CommandError if it fails."""
        done = subprocess.run(
            [*_MPREMOTE, "connect", self.port, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=timeout_s,
        )
        if done.returncode:
            raise CommandError(f"mpremote failed: {done.stdout[-2000:].strip()}")
        return done.stdout

    def _unplug(self) -> None:
        self._plugged_in = False
        self.cut_power()

    def _start(self, start: str, cause: int) -> Processor:
        if cause != wire.BY_SOFT_RESET:
            self._watchdog_due = math.inf
        self._raw_repl = start == "raw"
        self._ctrl_c_is_data = False
        self._processor = Processor(
            self.interpreter,
            self.flash_path,
            heap_kib=self.heap_kib,
            serial_input=self._input[0],
            start=start,
            reset_cause=cause,
        )
        self._processor.order(wire.ARM_CUT, count=self._operations_until_cut)
        return self._processor

    def _run(self, processor: Processor) -> None:
        """Follows the board from power-on, through its resets, until it is off."""
        why_off = "the interpreter could not be restarted"
        try:
            while True:
                last_event = self._relay_output(processor)
                self._transcript.drop_unfinished_line()
                if last_event == wire.SOFT_RESET:
                    self._print(b"MPY: soft reboot\n")
                with self._state:
                    status = processor.kill()
                    if last_event in _CUTS or self._processor is None:
                        why_off = _CUTS.get(last_event, "cut")
                        return
                    if processor.reset_by_watchdog:
                        processor = self._start("main", wire.BY_WATCHDOG)
                    elif last_event in _RESETS:
                        stays_raw = last_event == wire.SOFT_RESET and self._raw_repl
                        start = "raw" if stays_raw else "main"
                        processor = self._start(start, _RESETS[last_event])
                    elif processor.interrupted:  # Ctrl-C hit it where it was not safe
                        processor = self._start("friendly", wire.BY_SOFT_RESET)
                    else:
                        why_off = f"the interpreter crashed (status {status})"
                        return
        finally:
            self._switch_off(why_off)

    def _switch_off(self, why_off: str) -> None:
        if self._raw_repl:
            # A real port would vanish. Ours stays, and mpremote would wait for ever.
            self._serial.write(b"\x04The virtual board lost power.\r\n\x04")
        with self._state:
            self._processor = None
            self._operations_until_cut = 0
            for descriptor in self._input:
                os.close(descriptor)
            self.why_off = why_off
            self._state.notify_all()

    def _relay_output(self, processor: Processor) -> bytes:
        """Returns the event that ended the processor's run, if one did."""
        output = processor.output()
        for printed, event in output:
            if event == wire.FED:
                timeout_s = int(printed) / 1000 or math.inf
                self._watchdog_due = time.monotonic() + timeout_s
                continue
            self._print(printed)
            if event == wire.READY:
                processor.ready.set()
            elif event == wire.HEALTHY:
                processor.healthy.set()
            elif event in (wire.RAW_REPL, wire.FRIENDLY_REPL):
                self._raw_repl = event == wire.RAW_REPL
            elif event in (wire.CTRL_C_IS_DATA, wire.CTRL_C_INTERRUPTS):
                self._ctrl_c_is_data = event == wire.CTRL_C_IS_DATA
            elif event and event != wire.FEEDING:
                if event in _CUTS:
                    self._tear_operation(event, (data for data, _ in output))
                return event
        return b""

    def _tear_operation(self, event: bytes, chunks: Iterator[bytes]) -> None:
        received = b""
        for chunk in chunks:
            received += chunk
            address = int.from_bytes(received[:4], "little")
            length = int.from_bytes(received[4:8], "little")
            if len(received) >= 8 + length:
                data = (
                    received[8 : 8 + length] if event == wire.CUT_IN_PROGRAM else None
                )
                seed = self._random.getrandbits(28)
                flash_file.tear(self._flash, address, data, self._tear, seed)
                return

    def _print(self, data: bytes) -> None:
        if not self._raw_repl:
            self._transcript.add(data)
        self._printing, started = True, time.monotonic()
        # Boards end lines with CR LF. A program that takes Ctrl-C as data, such as
        # `mpremote mount`, is speaking a binary protocol.
        self._serial.write(
            data if self._ctrl_c_is_data else data.replace(b"\n", b"\r\n")
        )
        # Watchdog feeds share the output pipe, so a slow write delayed them too.
        if (waited_s := time.monotonic() - started) > _SLOW_WRITE_S:
            self._watchdog_due += waited_s
        self._printing = False

    def _check_watchdog(self) -> None:
        with self._state:
            now = time.monotonic()
            if self._processor and not self._printing and now > self._watchdog_due:
                self._watchdog_due = math.inf
                self._processor.reset_by_watchdog = True
                self._processor.kill()

    def _relay_input(self) -> None:
        while self._plugged_in:
            self._check_watchdog()
            if data := self._serial.read():
                self._serial.expect_reader()
            while data:
                if self._ctrl_c_is_data:
                    typed, ctrl_c, data = data, b"", b""
                else:
                    typed, ctrl_c, data = data.partition(_CTRL_C)
                with self._state:
                    processor = self._processor
                    if processor is None:
                        break
                    # A board drops input too when its program reads none.
                    # Windows reports a full pipe as a full disk.
                    with contextlib.suppress(OSError):
                        os.write(self._input[1], typed)
                if ctrl_c:
                    processor.interrupt()
