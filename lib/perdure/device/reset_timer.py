"""The chip's watchdog timer on each port. It goes on running through a soft reset."""

import sys
import time

from perdure.device.ports import is_rp2, machine_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_sys: "Any" = sys
_time: "Any" = time

_PAUSE_MS = 3_600_000

# The RP2's watchdog registers, as offsets, and the bit of REASON for a timeout.
_CTRL, _REASON, _SCRATCH0 = 0x00, 0x08, 0x0C
_TIMED_OUT = 1
# Scratch registers keep their value through any reset but by power or the RUN pin. The
# first says that we started the timer, three hold a name, and the rest are the ROM's.
_STARTED = 0x3E4D_0001
_NAME_AT = (0x10, 0x14, 0x18)
_LONGEST_RP2_MS = 8388
_TICK_MS = 500

_timer: "ResetTimer | None" = None


class ResetTimer:
    """`machine.WDT` as on an ESP32, where it cannot be stopped, only given a new timeout.

    Without a watchdog, as on a laptop, this does nothing.
    """

    # What `start` was last given, or 0 while it is paused.
    timeout_ms = 0
    # Gives the running actor's path, for a port that can keep one through a reset.
    running_actor: "Callable[[], str] | None" = None
    # The cause of a reset stays readable, and must not be counted a second time.
    cause_was_read = False
    # Whether main.py has raised while this timer was not running.
    main_has_failed = False
    _wdt: "Any" = None

    def __init__(self, machine: "Any") -> None:
        self.machine = machine

    def start(self, timeout_ms: int) -> None:
        self.timeout_ms = timeout_ms
        while self.machine is not None:
            try:
                self._wdt = self.machine.WDT(timeout=timeout_ms)
                return self.feed()
            except ValueError:  # More than this chip can count.
                if timeout_ms < 4000:
                    raise
                timeout_ms //= 2

    def feed(self) -> None:
        if self._wdt is not None:
            self._wdt.feed()

    def pause(self) -> None:
        self.start(_PAUSE_MS)
        self.timeout_ms = 0

    def culprit(self) -> "str | None":
        """None unless this timer caused the last reset; else the actor's path, or ""."""
        cause = getattr(self.machine, "WDT_RESET", None)
        return "" if cause and self.machine.reset_cause() == cause else None


class Rp2ResetTimer(ResetTimer):
    """The timer of the RP2040 and RP2350, which `machine.WDT` shows only in part.

    The hardware counts to 8.3 s, so a soft timer feeds it until the real timeout is up.
    `machine.reset_cause()` reports `machine.reset()` as a watchdog reset too, so this
    reads the registers.
    """

    def __init__(self, machine: "Any") -> None:
        super().__init__(machine)
        is_rp2350 = "RP2350" in _sys.implementation._machine
        self._base = 0x400D_8000 if is_rp2350 else 0x4005_8000
        self._ticker = machine.Timer(-1)
        self._fed_at = 0

    def start(self, timeout_ms: int) -> None:
        self._fed_at = _time.ticks_ms()
        self.timeout_ms = timeout_ms
        self._wdt = self.machine.WDT(timeout=_LONGEST_RP2_MS)
        self._save_name("")
        self.machine.mem32[self._base + _SCRATCH0] = _STARTED
        self._ticker.init(period=min(timeout_ms, _TICK_MS), callback=self._tick)

    def feed(self) -> None:
        self._fed_at = _time.ticks_ms()
        super().feed()

    def pause(self) -> None:
        self.timeout_ms = 0
        self._ticker.deinit()
        self.machine.mem32[self._base + _CTRL] = 0
        self.machine.mem32[self._base + _SCRATCH0] = 0

    def culprit(self) -> "str | None":
        registers, base = self.machine.mem32, self._base
        was_started = registers[base + _SCRATCH0] == _STARTED
        self.pause()
        if not (was_started and registers[base + _REASON] & _TIMED_OUT):
            return None
        words = [registers[base + at] for at in _NAME_AT]
        codes = [word >> shift & 0x7F for word in words for shift in (0, 7, 14, 21)]
        return "".join(chr(code) for code in codes if code)

    def _tick(self, _timer: object) -> None:
        if not self.timeout_ms:
            return  # It was queued before the pause.
        if _time.ticks_diff(_time.ticks_ms(), self._fed_at) < self.timeout_ms:
            return super().feed()
        # The name goes to registers, not a file: this may have interrupted the
        # filesystem.
        self._ticker.deinit()
        self._wdt = None
        self.machine.WDT(timeout=_TICK_MS)
        self._save_name(self.running_actor() if self.running_actor else "")

    def _save_name(self, name: str) -> None:
        """Keep its last 12 characters through the reset, at 7 bits each."""
        words = [0, 0, 0]
        name = name if len(name) <= 12 else "~" + name[-11:]
        for at, letter in enumerate(name):
            words[at // 4] |= ord(letter if letter <= "~" else "?") << at % 4 * 7
        for at, word in zip(_NAME_AT, words):
            self.machine.mem32[self._base + at] = word


def reset_timer() -> ResetTimer:
    """The one timer of this chip."""
    global _timer
    if _timer is None:
        machine = machine_module()
        if is_rp2():
            _timer = Rp2ResetTimer(machine)
        else:
            _timer = ResetTimer(machine if hasattr(machine, "WDT") else None)
    return _timer


def pause_watchdog() -> None:
    """Pause the watchdog until actors run again; on an ESP32 for an hour at most."""
    reset_timer().pause()
