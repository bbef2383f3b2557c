"""An actor's keyed timers."""

from perdure.actor.messages import Control
from perdure.actor.ref import check_ms

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.cell import Cell

_MAX_TIMERS = 10_000


class Timer:
    """Starts when it is made."""

    def __init__(
        self,
        cell: "Cell",
        key: object,
        message: object,
        delay_ms: int,
        repeat: bool,
        fixed_rate: bool,
    ) -> None:
        repeat = repeat or fixed_rate
        check_ms("delay_ms", delay_ms, 1 if repeat else 0)
        timers = cell._timers = cell._timers or {}
        if key in timers:
            timers.pop(key).cancel()
        elif len(timers) == _MAX_TIMERS:
            raise RuntimeError("%s already has %d timers" % (cell.path, _MAX_TIMERS))
        self._cell = cell
        self._key = key
        self._message = message
        self._interval_ms = delay_ms if repeat else 0
        self._fixed_rate = fixed_rate
        self._queued = 0
        # Made now, so that it can ring in a full heap: its message may be what frees some.
        self._tick = Control(_arrive, self)
        self._reaction = None if repeat else cell._system.event_stream._reaction
        self._alarm: Any = None
        timers[key] = self  # Before the alarm, which nothing could cancel otherwise.
        self._alarm = cell._system._scheduler.after(delay_ms, Timer._ring, self)

    def cancel(self) -> None:
        if self._alarm is not None:
            self._cell._system._scheduler.cancel(self._alarm)

    def _ring(self) -> None:
        cell, rung = self._cell, self._alarm
        scheduler = cell._system._scheduler
        if self._fixed_rate:
            due_ms = self._alarm[0] + self._interval_ms
            self._alarm = scheduler.at(due_ms, Timer._ring, self)
        elif self._interval_ms:
            self._alarm = scheduler.after(self._interval_ms, Timer._ring, self)
        # One message of each timer passes the bound: a valve must still close.
        if self._queued and len(cell._mailbox) >= cell._slots:
            cell._system.event_stream._dead_letter(self._message, None, cell)
            return
        try:
            cell._post(self._tick)
        except MemoryError:
            if self._alarm is not rung:  # So that the scheduler rings this beat again.
                self.cancel()
                self._alarm = rung
            raise
        self._queued += 1


def _arrive(cell: "Cell", timer: Timer) -> None:
    timer._queued -= 1
    if cell._timers and cell._timers.get(timer._key) is timer:
        if not timer._interval_ms:
            del cell._timers[timer._key]
        if timer._reaction is None:
            cell._deliver(timer._message)
        else:
            with timer._reaction.following():
                cell._deliver(timer._message)
