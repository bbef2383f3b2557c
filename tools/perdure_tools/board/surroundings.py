"""What outlives a virtual board's resets: its wires, the time and the Wi-Fi network."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from perdure_tools.board.onboard import wire

_MAX_BOOTS = 10_000
_MAX_FORWARDED_PORTS = 64
_START_OF_2021_MS = 1_609_459_200_000  # where a Pico's clock starts
_CAUSES = {
    wire.BY_POWER: "power",
    wire.BY_RESET: "reset",
    wire.BY_WATCHDOG: "watchdog",
    wire.BY_WAKING: "deep sleep",
    wire.BY_SOFT_RESET: "soft reset",
}

# An order's code, pin, count and value.
Order = tuple[int, int, int, int]


@dataclass
class Boot:
    """One run of the board. `time_ms` is its start, whatever the board's clock said."""

    cause: str
    time_ms: int
    used_radio: bool = False


def laptop_ms() -> int:
    return time.time_ns() // 1_000_000


class Surroundings:
    """The laptop's copy of what it has told the board, and what the board has told it."""

    def __init__(self, has_rtc: bool, has_radio: bool) -> None:
        self.has_rtc, self.has_radio = has_rtc, has_radio
        self.held: dict[int, int] = {}
        self.readings: dict[int, int] = {}
        self.wifi_is_up = True
        # As in onboard/clock.py.
        self.lead_ms = self.error_ms = self.until_ms = 0
        self.boots: deque[Boot] = deque(maxlen=_MAX_BOOTS)
        self.forwarded: dict[int, int] = {}
        # The latest question that was answered, and its answer.
        self.answered = self.level = 0
        self.changed = threading.Condition()

    def time_ms(self) -> int:
        return laptop_ms() + self.lead_ms

    def lose_clock(self) -> None:
        if self.has_rtc:
            self.error_ms = _START_OF_2021_MS - self.time_ms()

    def begin_boot(self, cause: int) -> Iterator[Order]:
        """The orders that tell a new processor all this."""
        self.boots.append(Boot(_CAUSES[cause], self.time_ms()))
        for code, counts in (wire.HOLD, self.held), (wire.ANALOG, self.readings):
            yield from ((code, pin, count, 0) for pin, count in counts.copy().items())
        if self.has_radio:
            yield wire.WIFI, 0, self.wifi_is_up, 0
        yield wire.LEAD, 0, 0, self.lead_ms
        yield wire.ERROR, 0, 0, self.error_ms
        yield wire.ADVANCE, 0, 0, self.until_ms

    def end_boot(self) -> None:
        with self.changed:
            self.forwarded.clear()
            self.changed.notify_all()

    def hear(self, event: bytes, first: int, second: int) -> None:
        with self.changed:
            if event == wire.TIME:
                self.lead_ms, self.error_ms = first, second
            elif event == wire.LEVEL:
                self.answered, self.level = first, second
            elif event == wire.ARRIVED and first == self.until_ms:
                self.until_ms = 0
            elif event == wire.FORWARDED and len(self.forwarded) < _MAX_FORWARDED_PORTS:
                self.forwarded[first] = second
            self.changed.notify_all()
