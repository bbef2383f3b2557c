"""The store's clock, which also measures time while the date is unknown.

`store/timeline.py` explains eras. One lasts through a deep sleep: an RP2 carries it as it
does the time, and any other board in its real-time clock, which is moved to 2005 for that.
No clock starts near there, so one that reads so has run on since it was moved.
"""

from perdure.device.clock import EARLIEST_MS, START_OF_2005_MS, date_ms, recall_era
from perdure.toolbox import TICKS_MASK, Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The clock and the ticks may differ by this much without the clock having been set.
_JITTER_MS = 2000
_TICKS_PERIOD_MS = TICKS_MASK + 1
# With no actor system to watch them, the ticks may wrap unseen. A pause that looks longer
# than this is then not believed, if the clock was set during it.
_LONGEST_UNWATCHED_MS = 65 * 60_000


class EraClock:
    """`toolbox.era_start_ms` is when the era began by `toolbox.now_ms()`, or None."""

    # The last readings: of `now_ms`, of the clock's lead over it, and if it is a date.
    _now_ms: int
    _epoch_ms: int
    _is_set: bool

    def __init__(self, toolbox: "Any", uses_rtc: bool = False) -> None:
        self._uses_rtc = uses_rtc
        self._is_watched = False
        self._take(toolbox)
        if uses_rtc:
            recall_era(toolbox)

    def follow(self, toolbox: "Any") -> None:
        """Go on with an actor system's toolbox."""
        self.time_ms()
        if toolbox is not self.toolbox:
            era_ms = self.era_ms()
            toolbox.clock_lag_ms = toolbox.clock_lag_ms or self.toolbox.clock_lag_ms
            self._take(toolbox)
            if era_ms is not None:
                toolbox.era_start_ms = self._now_ms - era_ms
        self._is_watched = True

    def time_ms(self) -> "int | None":
        toolbox: Toolbox = self.toolbox
        wall_ms = toolbox.wall_time_ms()
        if self._is_set and toolbox.era_start_ms is None and wall_ms >= EARLIEST_MS:
            return wall_ms + toolbox.clock_lag_ms
        now_ms = toolbox.now_ms()
        epoch_ms = wall_ms - now_ms
        if not -_JITTER_MS < epoch_ms - self._epoch_ms < _JITTER_MS:
            self._explain_jump(epoch_ms - self._epoch_ms, now_ms - self._now_ms)
        self._now_ms, self._epoch_ms = now_ms, epoch_ms
        return wall_ms + toolbox.clock_lag_ms if self._is_set else None

    def era_ms(self) -> "int | None":
        start_ms = self.toolbox.era_start_ms
        return None if start_ms is None else self._now_ms - start_ms

    def begin_era(self) -> None:
        toolbox = self.toolbox
        if self._uses_rtc:
            from perdure.device.rtc import write_rtc

            write_rtc(toolbox, START_OF_2005_MS)
            self._take(toolbox)
        toolbox.era_start_ms = self._now_ms
        if toolbox.duty_cycle:
            toolbox.duty_cycle._save_time()

    def end_era(self) -> None:
        self.toolbox.era_start_ms = None

    def _take(self, toolbox: "Any") -> None:
        self.toolbox = toolbox
        self._now_ms = toolbox.now_ms()
        self._epoch_ms = toolbox.wall_time_ms() - self._now_ms
        self._is_set = date_ms(toolbox) is not None

    def _explain_jump(self, jump_ms: int, pause_ms: int) -> None:
        """Either the ticks have wrapped unseen, or the clock has been set."""
        toolbox = self.toolbox
        wraps, rest_ms = divmod(jump_ms + _JITTER_MS, _TICKS_PERIOD_MS)
        if 0 < wraps < 100 and rest_ms < 2 * _JITTER_MS:
            if toolbox.era_start_ms is not None:
                toolbox.era_start_ms -= wraps * _TICKS_PERIOD_MS
            return
        self._is_set = date_ms(toolbox) is not None
        if not self._is_watched and pause_ms > _LONGEST_UNWATCHED_MS:
            self.end_era()


def board_clock(toolbox: "Toolbox | None") -> EraClock:
    """The clock for this machine's own store. Without `toolbox`, no system has booted."""
    from perdure.device.ports import is_rp2, machine_module

    if toolbox is None:
        toolbox = Toolbox()
        if is_rp2():
            from perdure.device.rp2_clock import restore_time

            restore_time(toolbox)
    return EraClock(toolbox, hasattr(machine_module(), "RTC") and not is_rp2())
