"""Adds a simulated clock, `machine` and `network` to a simulated board.

They follow machine_wdt.c, machine_timer.c and modmachine.c in ports/rp2 and
ports/esp32, and the Pico SDK's watchdog.c.
"""

import json
import sys

from perdure import toolbox
from perdure.device import reset_timer
from support.simulated_ports import SimulatedBoard, read_file, write_file
from support.simulated_radio import Radio

_TICKS_MASK = 0x3FFF_FFFF
_WATCHDOG_BASE = 0x4005_8000
_ENABLE = 1 << 30


class Reset(BaseException):
    """The chip resets. Its argument is "watchdog", "reset" or "wake"."""


class _Time:
    def __init__(self, board):
        self._board = board
        self.set_to_ms = 0
        # The ticks wrap 5 s after boot, so that tests meet a wrap.
        self.wrap_at_ms = 5000

    def ticks_ms(self):
        return self._board.uptime_ms - self.wrap_at_ms & _TICKS_MASK

    def ticks_diff(self, later, earlier):
        return (later - earlier + (1 << 29) & _TICKS_MASK) - (1 << 29)

    def sleep(self, seconds):
        self._board.pass_time(seconds * 1000)

    def gmtime(self, seconds):
        return (1970 if self._board.port == "rp2" else 2000, 1, 1)

    def time_ns(self):
        start_ms = 1_609_459_200_000 if self._board.port == "rp2" else 0
        return ((self.set_to_ms or start_ms) + self._board.uptime_ms) * 1_000_000

    def datetime(self, fields):
        """As `machine.RTC` sets it. An RP2 drops the microseconds."""
        year, month, day, _, hour, minute, second, microseconds = fields
        days = sum(365 + (each % 4 == 0) for each in range(self.gmtime(0)[0], year))
        february = 28 + (year % 4 == 0)
        days += sum((31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30)[: month - 1])
        ms = ((((days + day - 1) * 24 + hour) * 60 + minute) * 60 + second) * 1000
        ms += 0 if self._board.port == "rp2" else microseconds // 1000
        self.set_to_ms = ms - self._board.uptime_ms


class _Machine:
    def __init__(self, board):
        self._board = board
        self.due_ms = None
        self.timer = None

    def WDT(self, id=0, timeout=5000):
        self._timeout_ms = timeout
        self.feed()
        return self

    def feed(self):
        self.due_ms = self._board.uptime_ms + self._timeout_ms

    def reset(self):
        raise Reset("reset")

    def unique_id(self):
        return self._board.chip_id


class _Esp32Machine(_Machine):
    PWRON_RESET, HARD_RESET, WDT_RESET, DEEPSLEEP_RESET, SOFT_RESET = range(1, 6)

    def on_reset(self, cause):
        self._cause = ("power", "reset", "watchdog", "wake", "soft").index(cause) + 1

    def reset_cause(self):
        return self._cause

    def deepsleep(self, ms=None):
        self._board.slept_ms.append(ms)
        self._board.uptime_ms += ms or 0
        raise Reset("wake")


class _OtherMachine(_Esp32Machine):
    """Like a SAMD21, whose watchdog counts to 16 s and refuses more."""

    def WDT(self, id=0, timeout=5000):
        if timeout > 16_384:
            raise ValueError("timeout too long")
        return super().WDT(id, timeout)


class _Rp2Timer:
    def __init__(self, board):
        self._board = board

    def init(self, *, period, callback):
        self.period, self.callback = period, callback
        self.due_ms = self._board.uptime_ms + period
        self._board.machine.timer = self

    def deinit(self):
        self._board.machine.timer = None


class _Rp2Machine(_Machine):
    PWRON_RESET, WDT_RESET = 1, 3

    def __init__(self, board):
        super().__init__(board)
        self.mem32 = self

    def on_reset(self, cause):
        if cause == "power":
            self._registers = {offset: 0 for offset in range(0, 0x2C, 4)}
        elif cause != "soft":
            self._registers[0x08] = 1 if cause == "watchdog" else 2

    def __getitem__(self, address):
        return self._registers[address - _WATCHDOG_BASE]

    def __setitem__(self, address, value):
        assert address - _WATCHDOG_BASE not in (0x04, 0x08, 0x1C)
        self._registers[address - _WATCHDOG_BASE] = value
        if address == _WATCHDOG_BASE and not value & _ENABLE:
            self.due_ms = None

    def reset_cause(self):
        return self.WDT_RESET if self._registers[0x08] else self.PWRON_RESET

    def WDT(self, id=0, timeout=5000):
        if timeout > 8388:
            raise ValueError("timeout exceeds 8388")
        self._registers[0] = _ENABLE
        return super().WDT(id, timeout)

    def feed(self):
        if self._registers[0] & _ENABLE:
            super().feed()

    def Timer(self, id):
        assert id == -1
        return _Rp2Timer(self._board)

    def lightsleep(self, ms):
        if ms >= (1 << 32) // 1000:
            raise ValueError("sleep too long")
        # An interrupt ends a light sleep, so end the first one early.
        ms = ms if self._board.slept_ms else ms // 3
        self._board.slept_ms.append(ms)
        self._board.pass_time(ms)
        if self._board.time.set_to_ms:  # An RP2040's clock stands still meanwhile.
            self._board.time.set_to_ms -= ms

    def deepsleep(self, ms=None):
        if ms is not None:
            self.lightsleep(ms)
        self.reset()


class RunningBoard(SimulatedBoard):
    """`with RunningBoard("rp2", watchdog_ms=5000) as board:` has that perdure.json."""

    def __init__(self, port, radio=True, **settings):
        super().__init__(port, blocks=48)
        self._settings = settings
        kind = {"rp2": _Rp2Machine, "esp32": _Esp32Machine}.get(port, _OtherMachine)
        self.machine = kind(self)
        self.time = _Time(self)
        self.radio = Radio(self) if radio else None
        self.chip_id = b"\xe6\x61\x4c\x31\x1b\x2f\x4a\x00"
        self.uptime_ms = self.earlier_lives_ms = 0
        self.slept_ms = []
        self.ctrl_c_at_ms = None

    def __enter__(self):
        self._real = toolbox.time, toolbox.Toolbox.sleep, toolbox.Toolbox.log
        super().__enter__()
        self.make_journal()
        toolbox.time = toolbox._time = sys.modules["time"] = self.time
        reset_timer._time = self.time
        toolbox.Toolbox.sleep = lambda _, ms, busy: busy() or self.pass_time(ms)
        toolbox.Toolbox.log = lambda _, text, error=None: self.printed.append(text)
        sys.modules["machine"] = self.machine
        if self.radio:
            sys.modules["network"] = self.radio
        write_file("/perdure.json", json.dumps(self._settings))
        return self

    def __exit__(self, *exception):
        toolbox.time, toolbox.Toolbox.sleep, toolbox.Toolbox.log = self._real
        toolbox._time = toolbox.time
        for name in "time", "machine", "network":
            sys.modules.pop(name, None)
        reset_timer._time, reset_timer._timer = reset_timer.time, None
        super().__exit__(*exception)

    def restart(self, cause="power"):
        """A soft reset leaves the watchdog, the clock and the radio running."""
        super().restart()
        self.machine.on_reset(cause)
        self.machine.timer = None
        if cause != "soft":
            keeps_time = self.port == "esp32" and cause != "power"
            self.time.set_to_ms = keeps_time and self.time.time_ns() // 1_000_000
            self.earlier_lives_ms += self.uptime_ms
            self.machine.due_ms, self.uptime_ms = None, 0
            if self.radio:
                self.radio.was_off_at_reset = not self.radio.active()
                self.radio.power_off()
        reset_timer._timer = None

    def pass_time(self, ms):
        """As in any Python code, soft timers run and Ctrl-C is raised meanwhile."""
        machine, end_ms = self.machine, self.uptime_ms + ms
        while self.uptime_ms < end_ms:
            timer = machine.timer
            times = (end_ms, machine.due_ms, timer and timer.due_ms, self.ctrl_c_at_ms)
            self.uptime_ms = min(time for time in times if time is not None)
            if self.uptime_ms == machine.due_ms:
                raise Reset("watchdog")
            if self.uptime_ms == self.ctrl_c_at_ms:
                self.ctrl_c_at_ms = None
                raise KeyboardInterrupt
            if timer and self.uptime_ms == timer.due_ms:
                timer.due_ms += timer.period
                timer.callback(timer)

    def until_reset(self, action, *arguments):
        """Returns the cause and the uptime, with the board ready for `boot()` again."""
        try:
            action(*arguments)
        except Reset as reset:
            ending = reset.args[0], self.uptime_ms
            self.restart(ending[0])
            return ending
        raise AssertionError("the board was not reset")

    def crashes(self):
        from perdure.device.crashes import parse

        try:
            crashes, unreadable = parse(read_file("/perdure-crashes.jsonl"))
        except OSError:
            return []
        assert unreadable == 0
        return crashes
