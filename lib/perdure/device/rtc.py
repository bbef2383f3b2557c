"""Sets a board's real-time clock, and tells the actors."""

from perdure.device.clock import EARLIEST_MS, recall_era, timestamp_ms
from perdure.device.ports import machine_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.store.store import Store

# The start of 2100. Up to then, every fourth year is a leap year.
LATEST_MS = 4_102_444_800_000
_DAYS_TO_MARCH_2024 = 19_783


class ClockSet:
    """Published when the clock has been set or corrected, to `time_ms`.

    That moved it on by `step_ms`, or back. `is_first` if it had no time before.
    """

    def __init__(self, time_ms: int, step_ms: int, is_first: bool) -> None:
        self.time_ms = time_ms
        self.step_ms = step_ms
        self.is_first = is_first

    def __repr__(self) -> str:
        return "<ClockSet by %d ms>" % self.step_ms


def has_rtc() -> bool:
    """False on a laptop and the virtual board, whose clock is not ours to set."""
    return hasattr(machine_module(), "RTC")


def set_clock(system: "ActorSystem | Store", time_ms: int) -> None:
    """Set a board's clock to milliseconds since 1970 UTC. A laptop's is left alone."""
    if type(time_ms) is not int or not EARLIEST_MS <= time_ms < LATEST_MS:
        raise ValueError(
            "time_ms counts whole ms from 1970, to a day in 2025 to 2099, unlike %r"
            % (time_ms,)
        )
    toolbox: Any = system.toolbox
    is_virtual = hasattr(toolbox, "set_wall_time")
    if is_virtual or has_rtc():
        before_ms = timestamp_ms(system)
        step_ms = time_ms - (before_ms or toolbox.wall_time_ms())
        event = ClockSet(time_ms, step_ms, before_ms is None)
        if toolbox.on_clock_set:
            toolbox.on_clock_set()
        else:
            recall_era(toolbox)  # For a store that is opened later.
        if is_virtual:
            toolbox.set_wall_time(time_ms)
        else:
            write_rtc(toolbox, time_ms)
        if toolbox.on_clock_set:
            toolbox.on_clock_set()
        if hasattr(system, "event_stream"):
            system.event_stream.publish(event)


def write_rtc(toolbox: "Any", time_ms: int) -> None:
    epoch_ms = time_ms - toolbox.now_ms()
    machine_module().RTC().datetime(_rtc_fields(time_ms))
    # An RP2's clock takes only whole seconds, so `timestamp_ms` adds the rest.
    toolbox.clock_lag_ms = epoch_ms + toolbox.now_ms() - toolbox.wall_time_ms()


def _rtc_fields(time_ms: int) -> "tuple[int, ...]":
    # Not by `time.gmtime`, whose argument overflows on an RP2 in 2038.
    days, ms = divmod(time_ms, 86_400_000)
    # Years that begin in March have their leap day last.
    years, quarters = divmod(4 * (days - _DAYS_TO_MARCH_2024) + 3, 1461)
    months, fifths = divmod(5 * (quarters // 4) + 2, 153)
    return (
        2024 + years + (months > 9),
        (months + 2) % 12 + 1,
        fifths // 5 + 1,
        (days + 3) % 7,
        ms // 3_600_000,
        ms // 60_000 % 60,
        ms // 1000 % 60,
        ms % 1000 * 1000,
    )
