"""The watchdog timer of the RP2040 and RP2350, which `machine.WDT` shows only in part.

The hardware counts to 8.3 s, so a soft timer feeds it until the real timeout is up.
`machine.reset_cause()` blames it for `machine.reset()` too; its registers know better.
"""

import sys
import time

from perdure.device.reset_timer import ResetTimer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_sys: "Any" = sys
_time: "Any" = time

_CTRL, _REASON, _SCRATCH0 = 0x00, 0x08, 0x0C
_TIMED_OUT = 1
# Scratch registers keep their value through any reset but by power or the RUN pin. The
# first says that we started the timer, three hold a name, and the rest are the ROM's.
_STARTED = 0x3E4D_0001
_NAME_AT = (0x10, 0x14, 0x18)
_LONGEST_MS = 8388
_TICK_MS = 500


class Rp2ResetTimer(ResetTimer):
    def __init__(self, machine: "Any") -> None:
        super().__init__(machine)
        is_rp2350 = "RP2350" in _sys.implementation._machine
        self._base = 0x400D_8000 if is_rp2350 else 0x4005_8000
        self._ticker = machine.Timer(-1)
        self._fed_at = 0

    def start(self, timeout_ms: int) -> None:
        self._fed_at = _time.ticks_ms()
        self.timeout_ms = timeout_ms
        self._wdt = self.machine.WDT(timeout=_LONGEST_MS)
        self._note("")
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
        # Not to a file: this may have interrupted the filesystem itself.
        self._ticker.deinit()
        self._wdt = None
        self.machine.WDT(timeout=_TICK_MS)
        self._note(self.suspect() if self.suspect else "")

    def _note(self, name: str) -> None:
        words = [0, 0, 0]
        name = name if len(name) <= 12 else "~" + name[-11:]
        for at, letter in enumerate(name):
            words[at // 4] |= ord(letter if letter <= "~" else "?") << at % 4 * 7
        for at, word in zip(_NAME_AT, words):
            self.machine.mem32[self._base + at] = word
