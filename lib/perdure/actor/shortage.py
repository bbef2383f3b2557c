"""Getting through a passing shortage of heap.

A step of the runtime that meets a `MemoryError` leaves its work where it can be found
again, and calls `note`. From then on, rounds at growing intervals take all such work up
again, until one passes with no further note. Leaving work for later never needs heap.
"""

from perdure.actor.cell import CLOSED, ENDING, STOPPING, WAITING
from perdure.actor.lifecycle import signal_stop
from perdure.actor.supervision import release
from perdure.toolbox import TICKS_MASK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.cell import Cell

PAUSE_MS = 10
_LONGEST_PAUSE_MS = 250
# By then nobody else is about to give heap back, so the runtime's reserve is used.
_SPEND_RESERVE_MS = 100
# By then what waits may itself be what fills the heap, so it is let run and fail.
_STOP_WAITING_MS = 60_000
# Each failed attempt to set the reserve aside again costs a collection.
_RESTOCK_MS = 5000
# Enough for a handler to get as far as `persist` or `reply`, with the reserve behind it.
_HEADROOM_BYTES = 96
_PIECE_BYTES = 240


class Shortage:
    def __init__(self, system: "Any") -> None:
        self._system = system
        self.active = self._noted = False
        self.lasted_ms = 0
        self._round_ticks = 0
        # Changes whenever work is put off, so that a timeout can tell what caused it.
        self.delays = 0
        self.missed: Wakeup | None = None  # Linked, since a list could need heap.

    def note(self) -> None:
        self._noted = True
        self.count_delay()
        if not self.active:
            self.active = True
            self.lasted_ms = 0
            self._round_ticks = self._system.toolbox.ticks_ms()
            self._system._wake()

    def count_delay(self) -> None:
        self.delays = (self.delays + 1) & 0xFFFFFF

    def spends_reserve(self) -> bool:
        return self.active and self.lasted_ms >= _SPEND_RESERVE_MS

    def has_headroom(self) -> bool:
        """Whether to begin work that a `MemoryError` would lose."""
        try:
            if self._system._reserve is None:
                # In pieces, since a heap in small holes is no reason to wait.
                _ = bytes(_PIECE_BYTES), bytes(_PIECE_BYTES), bytes(_PIECE_BYTES)
            else:
                bytes(_HEADROOM_BYTES)
        except MemoryError:
            return self.active and self.lasted_ms >= _STOP_WAITING_MS
        return True

    def retry(self, idle_ms: "int | None") -> "int | None":
        """Run a round if one is due. Returns `idle_ms`, cut short for the next."""
        ticks = self._system.toolbox.ticks_ms()
        # The first comes at once: a failed actor may just have given its heap back.
        pause_ms = self.lasted_ms and PAUSE_MS + (self.lasted_ms >> 2)
        pause_ms = min(pause_ms, _LONGEST_PAUSE_MS)
        left_ms = pause_ms - ((ticks - self._round_ticks) & TICKS_MASK)
        if left_ms > 0:
            return left_ms if idle_ms is None else min(idle_ms, left_ms)
        self._round_ticks = ticks
        if self._noted:
            self.lasted_ms = min(self.lasted_ms + (pause_ms or 1), TICKS_MASK >> 1)
            self._noted = False
            try:
                self._take_up_work()
            except MemoryError:
                self._noted = True
        else:
            self._end()
        return 0

    def restock_if_due(self) -> None:
        ticks = self._system.toolbox.ticks_ms()
        if (ticks - self._round_ticks) & TICKS_MASK >= _RESTOCK_MS:
            self._round_ticks = ticks
            self._system._restock()

    def _take_up_work(self) -> None:
        system = self._system
        if self.spends_reserve():
            system._spend_reserve()
        system._postponed = 0
        if system._interrupt_sources:
            system._interrupted = True
        while self.missed is not None:
            self.missed.catch_up()
        _resume(system._library)
        _resume(system._user)

    def _end(self) -> None:
        system = self._system
        try:
            system.toolbox.log("the heap was full for about %d ms" % self.lasted_ms)
        except MemoryError:
            return self.note()  # So it still is.
        except OSError:
            pass
        self.active = False
        system._restock()


class Wakeup:
    """A future's listener that signals `call(subject)`, however full the heap is.

    If `call` runs out of heap it is made again, so it must be safe to repeat.
    """

    def __init__(
        self, system: "Any", call: "Callable[[Any], object]", subject: object
    ) -> None:
        self._system = system
        self._call = call
        self._subject = subject
        self._next: Any = self  # Itself, unless it is among the missed.

    def __call__(self) -> None:
        try:
            self._system._insist(self._call, self._subject)
        except MemoryError:
            shortage = self._system._shortage
            if self._next is self:
                self._next = shortage.missed
                shortage.missed = self
            shortage.note()

    def catch_up(self) -> None:
        self._system._insist(self._call, self._subject)
        self._system._shortage.missed = self._next
        self._next = self


def _resume(root: "Cell") -> None:
    """Do for each actor what its state says is due."""
    todo = [root]
    while todo:
        cell = todo.pop()
        if cell._state & WAITING:
            cell._state &= ~WAITING
            if cell._actor is not None and not cell._state & ENDING:
                cell._actor._perdure_resume()
        if cell._state & (STOPPING | CLOSED) == STOPPING:
            signal_stop(cell)
        if cell._children:
            todo.extend(cell._children.values())
    release(root)
