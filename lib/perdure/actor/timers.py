"""An actor's keyed timers."""

from perdure.actor.messages import Control
from perdure.actor.ref import check_ms

TYPE_CHECKING = False
if TYPE_CHECKING:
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
        self._alarm = cell._system._scheduler.after(delay_ms, Timer._ring, self)
        timers[key] = self

    def cancel(self) -> None:
        self._cell._system._scheduler.cancel(self._alarm)

    def _ring(self) -> None:
        cell = self._cell
        scheduler = cell._system._scheduler
        if self._fixed_rate:
            due_ms = self._alarm[0] + self._interval_ms
            self._alarm = scheduler.at(due_ms, Timer._ring, self)
        elif self._interval_ms:
            self._alarm = scheduler.after(self._interval_ms, Timer._ring, self)
        # One message of each timer passes the bound: a valve must still close.
        if self._queued and len(cell._mailbox) >= cell._slots:
            cell._system.event_stream._dead_letter(self._message, None, cell)
        else:
            cell._post(Control(_arrive, self))
            self._queued += 1


def _arrive(cell: "Cell", timer: Timer) -> None:
    timer._queued -= 1
    if cell._timers and cell._timers.get(timer._key) is timer:
        if not timer._interval_ms:
            del cell._timers[timer._key]
        cell._deliver(timer._message)
