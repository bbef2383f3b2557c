"""Calls to make later, and actors' timers, on the toolbox's monotonic clock."""

from collections import namedtuple

from perdure.actor.messages import Control

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.cell import Cell
    from perdure.actor.dispatcher import Dispatcher

# `call(subject)` is due at `due_ms`. The serial number keeps equal times in order.
Alarm = namedtuple("Alarm", ("due_ms", "serial", "call", "subject"))


class Scheduler:
    """A sorted list, not a heap: most alarms are timeouts that get cancelled, and a
    heap would keep each of those in memory until its time."""

    def __init__(self, system: "Dispatcher") -> None:
        self._system = system
        self.alarms: list[Alarm] = []

    def after(self, ms: int, call: "Callable[[Any], object]", subject: object) -> Alarm:
        return self.at(self._system.toolbox.now_ms() + ms, call, subject)

    def at(self, ms: int, call: "Callable[[Any], object]", subject: object) -> Alarm:
        alarm = Alarm(ms, self._system.next_serial(), call, subject)
        self.alarms.insert(self._index_of(alarm), alarm)
        self._system._wake()
        return alarm

    def cancel(self, alarm: "Alarm | None") -> None:
        if alarm is None:
            return
        at = self._index_of(alarm)
        if at < len(self.alarms) and self.alarms[at] is alarm:
            del self.alarms[at]

    def wait_ms(self) -> "int | None":
        """The time until the next call, if any. Unlike `ring`, its frame takes no heap."""
        if not self.alarms:
            return None
        return max(self.alarms[0].due_ms - self._system.toolbox.now_ms(), 0)

    def ring(self) -> "int | None":
        """Make the calls that are due. Returns the time until the next, if any.

        A call that runs out of heap stays due, unless it has already scheduled itself
        again.
        """
        alarms = self.alarms
        now_ms = self._system.toolbox.now_ms()
        at = 0
        while at < len(alarms):
            alarm = alarms[at]
            if alarm.due_ms > now_ms:
                left_ms: int = alarm.due_ms - now_ms
                return left_ms
            try:
                alarm.call(alarm.subject)
            except MemoryError:
                self._system.shortage.note()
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

    def _has_successor(self, alarm: Alarm) -> bool:
        for other in self.alarms:
            is_same = other.subject is alarm.subject and other.call == alarm.call
            if is_same and other.serial > alarm.serial:
                return True
        return False

    def _index_of(self, alarm: Alarm) -> int:
        alarms = self.alarms
        low, high = 0, len(alarms)
        while low < high:
            middle = (low + high) >> 1
            if alarms[middle] is not alarm and alarms[middle] < alarm:
                low = middle + 1
            else:
                high = middle
        return low


class Timer:
    """One of an actor's keyed timers."""

    def __init__(
        self,
        cell: "Cell",
        key: object,
        message: object,
        delay_ms: int,
        repeat: bool,
        fixed_rate: bool,
    ) -> None:
        self._cell = cell
        self._key = key
        self._message = message
        self._interval_ms = delay_ms if repeat else 0
        self._fixed_rate = fixed_rate
        self._queued = 0
        # Made now, so that ringing needs no heap: the message may be what frees some.
        self._tick = Control(Timer._arrive, self)
        self._reaction = None if repeat else cell.system.event_stream.reaction
        self._alarm: Any = None

    def start(self, delay_ms: int) -> None:
        self._alarm = self._cell.system.scheduler.after(delay_ms, Timer._ring, self)

    def cancel(self) -> None:
        self._cell.system.scheduler.cancel(self._alarm)

    def _ring(self) -> None:
        cell, rung = self._cell, self._alarm
        scheduler = cell.system.scheduler
        if self._fixed_rate:
            due_ms = rung.due_ms + self._interval_ms
            self._alarm = scheduler.at(due_ms, Timer._ring, self)
        elif self._interval_ms:
            self._alarm = scheduler.after(self._interval_ms, Timer._ring, self)
        # Each timer may have one message beyond the mailbox's limit, so that a flooded
        # actor still gets its timeouts.
        if self._queued and cell.is_full():
            cell.system.event_stream.dead_letter(self._message, None, cell)
            return
        try:
            cell.tell_unbounded(self._tick)
        except MemoryError:
            # The scheduler will repeat this alarm, so drop the next.
            if self._alarm is not rung:
                self.cancel()
                self._alarm = rung
            raise
        self._queued += 1

    @staticmethod
    def _arrive(cell: "Cell", timer: "Timer") -> None:
        timer._queued -= 1
        if cell._timers and cell._timers.get(timer._key) is timer:
            if not timer._interval_ms:
                del cell._timers[timer._key]
            if timer._reaction is None:
                cell.deliver(timer._message)
            else:
                with timer._reaction.following():
                    cell.deliver(timer._message)
