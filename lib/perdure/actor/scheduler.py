"""Calls to make later, on the toolbox's monotonic clock."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.dispatcher import Dispatcher

    # When, a serial number that keeps equal times in order, the call and its argument.
    Alarm = tuple[int, int, Callable[[Any], object], Any]


class Scheduler:
    """A sorted list, not a heap: most alarms are timeouts that get cancelled, and a
    heap would keep each of those in memory until its time."""

    def __init__(self, system: "Dispatcher") -> None:
        self._system = system
        self.alarms: list[Alarm] = []

    def after(
        self, ms: int, call: "Callable[[Any], object]", subject: object
    ) -> "Alarm":
        return self.at(self._system.toolbox.now_ms() + ms, call, subject)

    def at(self, ms: int, call: "Callable[[Any], object]", subject: object) -> "Alarm":
        alarm = ms, self._system._next_serial(), call, subject
        self.alarms.insert(self._place(alarm), alarm)
        self._system._wake()
        return alarm

    def cancel(self, alarm: "Alarm") -> None:
        at = self._place(alarm)
        if at < len(self.alarms) and self.alarms[at] is alarm:
            del self.alarms[at]

    def ring(self) -> "int | None":
        """Make the calls that are due. Returns the time until the next, if any."""
        alarms = self.alarms
        if alarms:
            now_ms = self._system.toolbox.now_ms()
            while alarms:
                if alarms[0][0] > now_ms:
                    return alarms[0][0] - now_ms
                alarm = alarms.pop(0)
                alarm[2](alarm[3])
        return None

    def _place(self, alarm: "Alarm") -> int:
        alarms = self.alarms
        low, high = 0, len(alarms)
        while low < high:
            middle = (low + high) >> 1
            if alarms[middle] is not alarm and alarms[middle] < alarm:
                low = middle + 1
            else:
                high = middle
        return low
