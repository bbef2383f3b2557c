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

    def wait_ms(self) -> "int | None":
        """The time until the next call, if any. Unlike `ring`, its frame takes no heap."""
        if not self.alarms:
            return None
        return max(self.alarms[0][0] - self._system.toolbox.now_ms(), 0)

    def ring(self) -> "int | None":
        """Make the calls that are due. Returns the time until the next, if any.

        A call that runs out of heap stays due, unless it has set its own successor.
        """
        alarms = self.alarms
        now_ms = self._system.toolbox.now_ms()
        at = 0
        while at < len(alarms):
            alarm = alarms[at]
            if alarm[0] > now_ms:
                return alarm[0] - now_ms
            try:
                alarm[2](alarm[3])
            except MemoryError:
                self._system._shortage.note()
                if not self._has_successor(alarm):
                    at += 1
                    continue
            except BaseException:
                self.cancel(alarm)
                raise
            if alarms and alarms[0] is alarm:
                del alarms[0]
            else:
                self.cancel(alarm)
        return None

    def _has_successor(self, alarm: "Alarm") -> bool:
        for other in self.alarms:
            if other[1] > alarm[1] and other[3] is alarm[3] and other[2] == alarm[2]:
                return True
        return False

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
