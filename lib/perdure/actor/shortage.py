"""Recovery from a temporary shortage of heap.

A step of the runtime that meets a `MemoryError` leaves its work where it can be found
again, and calls `note`. All such work is then retried in rounds, at growing intervals,
until a round passes with no call of `note`. Putting work off never needs heap.
"""

from perdure.actor.cell import CLOSED, ENDING, STOPPING, WAITING
from perdure.toolbox import TICKS_MASK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.ask import Pipe
    from perdure.actor.cell import Cell
    from perdure.actor.system import ActorSystem

# Room enough to stop or restart an actor that has filled the heap.
_RESERVE_WORDS = 512
PAUSE_MS = 10
_LONGEST_PAUSE_MS = 250
# A shortage that has lasted this long will not end by itself, so the reserve is used.
_SPEND_RESERVE_MS = 100
# After this long, the waiting work may itself fill the heap, so it is run, and may fail.
_STOP_WAITING_MS = 60_000
# Each failed attempt to set the reserve aside again costs a collection.
_RESTOCK_MS = 5000
# Enough for a handler to reach `persist` or `reply`, which can use the reserve.
_HEADROOM_BYTES = 96
_PIECE_BYTES = 240


class Shortage:
    def __init__(self, system: "ActorSystem") -> None:
        self._system = system
        self.active = self._noted = False
        self.lasted_ms = 0
        self._round_ticks = 0
        # Changes whenever work is put off, so that a timeout can tell what caused it.
        self.delays = 0
        # The pipes to wake: a linked list, since appending could need heap.
        self._missed: Pipe | None = None
        # The emergency reserve: heap that is set aside, and freed to get out of a
        # shortage.
        self.reserve: list[None] | None = None

    def note(self) -> None:
        """Work has been put off for lack of heap."""
        self._noted = True
        self.count_delay()
        if not self.active:
            self.active = True
            self.lasted_ms = 0
            self._round_ticks = self._system.toolbox.ticks_ms()
            self._system._wake()

    def count_delay(self) -> None:
        self.delays = (self.delays + 1) & 0xFFFFFF

    def wake_later(self, pipe: "Pipe") -> None:
        """Wake `pipe` in the next round, since there was no heap to do it now."""
        if pipe.next_missed is pipe:
            pipe.next_missed, self._missed = self._missed, pipe
        self.note()

    def spend_reserve(self) -> None:
        if self.reserve:
            # Emptied as well, since a stale word on the C stack may keep the list from
            # being collected.
            self.reserve.clear()
            self.reserve = None

    def restock(self) -> None:
        """Set the reserve aside again, if there is heap for it."""
        try:
            self.reserve = self.reserve or [None] * _RESERVE_WORDS
        except MemoryError:
            pass
        self._system._flush_log()

    def needs_reserve(self) -> bool:
        return self.active and self.lasted_ms >= _SPEND_RESERVE_MS

    def has_headroom(self) -> bool:
        """Whether there is enough heap to begin work that a `MemoryError` would lose."""
        try:
            if self.reserve is None:
                # In pieces, since fragmentation alone is no reason to wait.
                _ = bytes(_PIECE_BYTES), bytes(_PIECE_BYTES), bytes(_PIECE_BYTES)
            else:
                bytes(_HEADROOM_BYTES)
        except MemoryError:
            return self.active and self.lasted_ms >= _STOP_WAITING_MS
        return True

    def retry(self, idle_ms: "int | None") -> "int | None":
        """Run a round of retries if one is due. Returns `idle_ms`, or less if the next
        round is due sooner."""
        ticks = self._system.toolbox.ticks_ms()
        # The first round runs at once: a failed actor may just have given its heap back.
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
                self._retry_work()
            except MemoryError:
                self._noted = True
        else:
            self._end()
        return 0

    def restock_if_due(self) -> None:
        ticks = self._system.toolbox.ticks_ms()
        if (ticks - self._round_ticks) & TICKS_MASK >= _RESTOCK_MS:
            self._round_ticks = ticks
            self.restock()

    def _retry_work(self) -> None:
        system = self._system
        if self.needs_reserve():
            self.spend_reserve()
        system._postponed = 0
        if system._interrupt_sources:
            system.is_notified = True
        while (pipe := self._missed) is not None:
            pipe.wake()
            self._missed, pipe.next_missed = pipe.next_missed, pipe
        self._resume(system.system_guardian)
        self._resume(system.user_guardian)

    def _end(self) -> None:
        system = self._system
        try:
            system.toolbox.log("the heap was full for about %d ms" % self.lasted_ms)
        except MemoryError:
            return self.note()  # The heap is still full.
        except OSError:
            pass
        self.active = False
        self.restock()

    def _resume(self, root: "Cell") -> None:
        """Resume the actors that wait for heap, and repeat any stop that lacked it."""
        todo = [root]
        while todo:
            cell = todo.pop()
            if cell._state & WAITING:
                cell._state &= ~WAITING
                if cell.actor is not None and not cell._state & ENDING:
                    cell.actor.perdure_resume()
            if cell._state & (STOPPING | CLOSED) == STOPPING:
                cell._signal_stop()
            if cell._children:
                todo.extend(cell._children.values())
        self._system.supervisor.release(root)
