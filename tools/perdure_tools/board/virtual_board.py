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
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from perdure.device.clock import EARLIEST_MS
from perdure.device.rtc import LATEST_MS
from perdure.testkit.nor_flash import TEARS
from perdure_tools.board import flash_file, loading
from perdure_tools.board.broker_server import BrokerServer
from perdure_tools.board.onboard import wire
from perdure_tools.board.processor import Processor, nonblocking_pipe
from perdure_tools.board.serial_port import LoopbackSocket, PseudoTerminal, SerialPort
from perdure_tools.board.surroundings import Boot, Order, Surroundings, laptop_ms
from perdure_tools.board.transcript import Transcript
from perdure_tools.deploy.app import read_app
from perdure_tools.deploy.install import install
from perdure_tools.deploy.maps import decoder_for
from perdure_tools.errors import CommandError
from perdure_tools.link.connection import connect
from perdure_tools.toolchain.interpreters import Interpreter, board_interpreter

DEFAULT_HEAP_KIB = 232  # a Pico's; plan for 160 on a board with Wi-Fi
DEFAULT_WIDTH_MS = 20
_MAX_WIDTH_MS = 5000
_MAX_BOUNCES = 100
_HOUR_MS = 3_600_000
_MAX_ADVANCE_MS = 366 * 24 * _HOUR_MS
_ANSWER_TIMEOUT_S = 30
_MAX_COUNT = 0xFFFF
_MPREMOTE = sys.executable, "-X", "utf8", "-m", "mpremote"
_CTRL_C = b"\x03"
_SLOW_WRITE_S = 0.1
_RESETS = {
    wire.SOFT_RESET: wire.BY_SOFT_RESET,
    wire.HARD_RESET: wire.BY_RESET,
    wire.WAKE_FROM_DEEP_SLEEP: wire.BY_WAKING,
}
_WITH_NUMBERS = wire.FED, wire.LEVEL, wire.TIME, wire.ARRIVED, wire.FORWARDED
_CUTS = {
    wire.CUT_IN_PROGRAM: "cut inside a flash program",
    wire.CUT_IN_ERASE: "cut inside a flash erase",
}


def _check_range(what: str, value: int, lowest: int, highest: int) -> None:
    if not isinstance(value, int):
        raise CommandError(f"{what} must be a whole number, not {value!r}")
    if not lowest <= value <= highest:
        raise CommandError(f"{what} must be from {lowest} to {highest}, not {value}")


def _check_pin(pin: int) -> None:
    _check_range("the pin", pin, 0, wire.PIN_COUNT - 1)


class VirtualBoard:
    """MicroPython with LittleFS on simulated flash, which lives in `flash_path`.

    Entering the `with` block plugs it in. `port` is then what mpremote connects to,
    and stays the same over resets and power cuts. `seed` decides which bits a cut tears.

    With `rtc` it has a clock of its own, which starts unset, in place of the laptop's.
    With `wifi` it has a radio, and through that alone reaches 127.0.0.1 and a time server.
    If that is a name, no other network is in range.
    """

    def __init__(
        self,
        flash_path: str | os.PathLike[str],
        *,
        interpreter: Interpreter | None = None,
        heap_kib: int = DEFAULT_HEAP_KIB,
        use_socket: bool = os.name == "nt",
        seed: int = 0,
        rtc: bool = False,
        wifi: bool | str = False,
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
        self._around = Surroundings(rtc, bool(wifi))
        self._radio = "radio=" + (wifi.encode().hex() if isinstance(wifi, str) else "")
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
        self._questions = 0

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
        self._power_on(keeps_clock=False)

    def _power_on(self, keeps_clock: bool) -> None:
        with self._state:
            if not self._plugged_in:
                raise CommandError("use the VirtualBoard in a `with` statement")
            if self.why_off is None:
                return
            if not keeps_clock:
                self._around.lose_clock()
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

    def deploy(
        self,
        folder: str | os.PathLike[str],
        broker: BrokerServer | None = None,
        secrets: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        """Puts an app on the board, packed as by `perdure deploy`, and starts it.

        `settings` change those in its files, and `broker` takes the place of its own.
        `secrets` takes the place of its secrets file, which a fresh clone lacks.
        The journal and the clock stay as they are. Unread lines are dropped.
        """
        if broker is not None:
            own = {"broker": broker.url, "ca_file": None}
            settings["mqtt"] = own | settings.get("mqtt", {})
        app = loading.with_settings(read_app(Path(folder)), settings, secrets)
        if loading.is_blank(self.flash_path, self.interpreter):
            was_on = self.why_off is None
            self.cut_power()
            loading.write_app(
                app, self._flash, self.flash_path, self.interpreter, self.heap_kib
            )
            self._drop_unread_lines()
            self._around.boots.clear()
            self._power_on(keeps_clock=was_on)
        else:
            self.power_on()
            with connect(self.port) as link:
                install(link, app)
                self._drop_unread_lines()

    def pulse(
        self,
        pin: int,
        count: int = 1,
        *,
        width_ms: int = DEFAULT_WIDTH_MS,
        bounces: int = 0,
    ) -> None:
        """Takes a pin to its other level and back, `count` times, and returns at once.

        Each level lasts `width_ms` on the board's ticks, and no real time. Before it,
        the pin bounces back `bounces` times, with a millisecond between edges.
        """
        _check_pin(pin)
        _check_range("the number of pulses", count, 1, _MAX_COUNT)
        _check_range("a pulse's width, in ms,", width_ms, 0, _MAX_WIDTH_MS)
        _check_range("the number of bounces", bounces, 0, _MAX_BOUNCES)
        with self._state:
            if self._processor is not None:
                self._processor.order(wire.PULSE, pin, count, width_ms | bounces << 16)

    def set_pin(self, pin: int, level: int) -> None:
        """Holds an input at 0 or 1, against its pull resistor and through resets."""
        _check_pin(pin)
        _check_range("a level", level, 0, 1)
        self._around.held[pin] = level
        self._ask(lambda: [(wire.HOLD, pin, level, 0)])

    def read_pin(self, pin: int | str) -> int:
        """Its level, after the pulses sent so far. A board that is off drives no pin."""
        if isinstance(pin, str):
            if pin != "LED":
                raise CommandError(f'a pin is a number or "LED", not {pin!r}')
            return self._ask(list, wire.LED)
        _check_pin(pin)
        return self._ask(list, pin)

    def set_adc(self, pin: int, reading: int) -> None:
        """Sets what `read_u16()` gives on that pin from now on, through resets."""
        _check_pin(pin)
        _check_range("a reading", reading, 0, _MAX_COUNT)
        self._around.readings[pin] = reading
        self._ask(lambda: [(wire.ANALOG, pin, reading, 0)])

    def set_wifi(self, is_in_range: bool) -> None:
        """Begins or ends an outage. One that begins breaks the board's connections."""
        self._require_radio()
        self._around.wifi_is_up = is_up = bool(is_in_range)
        self._ask(lambda: [(wire.WIFI, 0, is_up, 0)])

    def url(self, port: int = 80, timeout_s: float = 30) -> str:
        """Where the laptop finds a port of the board's, once the app listens there."""
        self._require_radio()
        around = self._around
        with around.changed:
            if not around.changed.wait_for(lambda: port in around.forwarded, timeout_s):
                raise TimeoutError(f"the board does not listen on port {port}")
            return f"http://127.0.0.1:{around.forwarded[port]}"

    @property
    def boots(self) -> list[Boot]:
        """The latest 10,000, oldest first. Each wake from a deep sleep is one."""
        return list(self._around.boots)

    def time_ms(self) -> int:
        """The true time around the board, since 1970. Its own clock may be unset."""
        self._ask(list)
        return self._around.time_ms()

    def set_clock(self, when: datetime | int) -> None:
        """Sets the true time, and the board's clock as `mpremote rtc --set` would."""
        if isinstance(when, datetime):
            if when.tzinfo is None:
                raise CommandError(f"{when} has no time zone; give it one, such as UTC")
            when = round(when.timestamp() * 1000)
        if not isinstance(when, int) or not EARLIEST_MS <= when < LATEST_MS:
            raise CommandError("a time is a datetime or ms since 1970, in 2025 to 2099")
        lead_ms = when - laptop_ms()

        def orders() -> list[Order]:
            self._around.lead_ms, self._around.error_ms = lead_ms, 0
            return [(wire.LEAD, 0, 0, lead_ms), (wire.ERROR, 0, 0, 0)]

        self._ask(orders)

    def advance(self, ms: int, timeout_s: float = 60) -> None:
        """Runs the board for `ms` of its time, skipping every wait and deep sleep.

        It returns when the program next waits. Each hour may take `timeout_s`.
        """
        _check_range("the time to advance, in ms,", ms, 0, _MAX_ADVANCE_MS)
        around, start_ms = self._around, self.time_ms()
        for step_ms in (*range(_HOUR_MS, ms, _HOUR_MS), ms):
            self._advance_to(start_ms + step_ms, timeout_s)
        around.lead_ms += max(0, start_ms + ms - around.time_ms())  # if it is off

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

    def _require_radio(self) -> None:
        if not self._around.has_radio:
            raise CommandError("this board has no radio; give it wifi=True, or --wifi")

    def _drop_unread_lines(self) -> None:
        while self._transcript.read_line(0) is not None:
            pass

    def _ask(self, orders: Callable[[], list[Order]], pin: int = 0) -> int:
        """Returns a pin's level once the orders are obeyed. A reset repeats them."""
        around = self._around
        while True:
            with self._state:
                processor, sent = self._processor, orders()
                if processor is None:
                    return around.held.get(pin, 0)
                self._questions = self._questions % _MAX_COUNT + 1
                for order in (*sent, (wire.ASK, pin, self._questions, 0)):
                    processor.order(*order)
            with around.changed:
                if not around.changed.wait_for(
                    lambda: around.answered == self._questions
                    or self._processor is not processor,  # noqa: B023
                    _ANSWER_TIMEOUT_S,
                ):
                    raise TimeoutError("the board is in a call that blocks interrupts")
                if around.answered == self._questions:
                    return around.level

    def _advance_to(self, time_ms: int, timeout_s: float) -> None:
        around = self._around
        try:
            self._order_advance(time_ms)
            with around.changed:
                if not around.changed.wait_for(
                    lambda: not around.until_ms or self._processor is None, timeout_s
                ):
                    raise TimeoutError(
                        f"the board was busy for {timeout_s} s; only waits are skipped"
                    )
        finally:
            if around.until_ms:
                self._order_advance(0)

    def _order_advance(self, until_ms: int) -> None:
        with self._state:
            self._around.until_ms = until_ms
            if self._processor is not None:
                self._processor.order(wire.ADVANCE, value=until_ms)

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
            parts=["rtc"] * self._around.has_rtc
            + [self._radio] * self._around.has_radio,
        )
        self._around.end_boot()
        for order in self._around.begin_boot(cause):
            self._processor.order(*order)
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
            self._around.end_boot()

    def _relay_output(self, processor: Processor) -> bytes:
        """Returns the event that ended the processor's run, if one did."""
        output = processor.output()
        for printed, event in output:
            if event in _WITH_NUMBERS:
                first, second = map(int, printed.split())
                if event == wire.FED:
                    self._watchdog_due = time.monotonic() + (first / 1000 or math.inf)
                else:
                    self._around.hear(event, first, second)
                continue
            self._print(printed)
            if event == wire.READY:
                processor.ready.set()
            elif event == wire.HEALTHY:
                processor.healthy.set()
            elif event == wire.RADIO_ON:
                self._around.boots[-1].used_radio = True
            elif event in (wire.RAW_REPL, wire.FRIENDLY_REPL):
                self._raw_repl = event == wire.RAW_REPL
            elif event in (wire.CTRL_C_IS_DATA, wire.CTRL_C_INTERRUPTS):
                self._ctrl_c_is_data = event == wire.CTRL_C_IS_DATA
            elif event and event != wire.NUMBERS:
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
