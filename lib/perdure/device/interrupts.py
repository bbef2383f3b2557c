"""Carries what an interrupt handler saw to an actor, with no allocation in the handler.

Each number here has one writer, the handler or the system, so neither needs a lock.
The mailbox holds at most one marker for a source, and the message is made only on that
marker's turn: however fast interrupts come, they take no heap.
"""

from perdure.actor.cell import Cell
from perdure.actor.messages import Control

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.ref import ActorRef

# Counts wrap here. One more than this is still a small int, which takes no heap.
COUNT_MASK = 0x1FFF_FFFF
_MAX_SOURCES = 64


class InterruptOverflow:
    """`source` had no room for `lost` interrupts. It arrives where they would have."""

    def __init__(self, source: object, lost: int) -> None:
        self.source = source
        self.lost = lost

    def __repr__(self) -> str:
        return "<InterruptOverflow: %d lost>" % self.lost


class InterruptSource:
    _pin: "Any" = None
    _has_overflowed = False

    def __init__(self, ref: "ActorRef") -> None:
        if not isinstance(ref, Cell):
            raise TypeError("interrupts go to a local actor's ref, not %r" % (ref,))
        self._cell = ref
        self._system = system = ref.system
        # All made now, since a handler cannot add an attribute.
        self._put = self._taken = self._lost = self._reported = 0
        self._open = ref.is_alive()
        self._queued = False
        self._marker = Control(_arrive, self)
        for source in system._interrupt_sources:
            if not source._cell.is_alive():
                source.close()
        if len(system._interrupt_sources) >= _MAX_SOURCES:
            raise RuntimeError(
                "%s cannot have another interrupt source, as %d are open; is a close() "
                "missing from post_stop?" % (ref.path, _MAX_SOURCES)
            )
        system._interrupt_sources += (self,)

    def close(self) -> None:
        """Take no more interrupts. Those that were taken are still delivered."""
        self._open = False
        if self._pin is not None:
            self._pin.irq(None)
            self._pin = None
        system = self._system
        system._interrupt_sources = tuple(
            source for source in system._interrupt_sources if source is not self
        )
        if self._cell.is_alive():
            self.poll()

    def poll(self) -> None:
        if self._put == self._taken and self._lost == self._reported:
            return
        if not self._cell.is_alive():
            self._system.log(self._cell, "has stopped, and misses interrupts", None)
            self.close()
        elif not self._queued:
            self._cell.tell_unbounded(self._marker)
            self._queued = True

    def _take(self) -> object:
        raise NotImplementedError

    def _overflow(self, lost: int) -> InterruptOverflow:
        overflow = InterruptOverflow(self, (lost - self._reported) & COUNT_MASK)
        self._reported = lost
        if not self._has_overflowed:
            self._has_overflowed = True
            what = "lost %d interrupts; only this first overflow is logged"
            self._system.log(self._cell, what % overflow.lost, None)
        return overflow


def _arrive(cell: Cell, source: InterruptSource) -> None:
    source._queued = False
    try:
        message = source._take()
    finally:
        source.poll()
    cell.deliver(message)


class InterruptCounter(InterruptSource):
    """Tells `ref` how many times `increment` has been called since it last told it.

    The message is that number, or `make_message(number)`.
    """

    def __init__(
        self, ref: "ActorRef", make_message: "Callable[[int], object]" = int
    ) -> None:
        if not callable(make_message):
            raise TypeError("make_message must be callable, not %r" % (make_message,))
        super().__init__(ref)
        self._make_message = make_message

    def attach(self, pin: "Any", trigger: int) -> None:
        """Count a `machine.Pin`'s edges, in a hard interrupt if the port has those."""
        if self._pin is not None or not self._open:
            raise RuntimeError("this counter is closed, or has a pin already")
        try:
            pin.irq(self.increment, trigger, hard=True)
        except TypeError:  # An ESP32's handlers are all soft.
            pin.irq(self.increment, trigger)
        self._pin = pin

    def increment(self, _cause: object = None) -> bool:
        """Count one. False if the counter is closed or full. Never allocates."""
        put = (self._put + 1) & COUNT_MASK
        if not self._open:
            return False
        if put == self._taken:
            self._lost = (self._lost + 1) & COUNT_MASK
            return False
        self._put = put
        # No call unless it sleeps: a handler shares the stack of what it interrupted.
        self._system._interrupted = True
        if self._system._asleep:
            self._system.toolbox.wake()
        return True

    def _take(self) -> object:
        put = self._put
        if self._lost != self._reported:
            return self._overflow(self._lost)
        count, self._taken = (put - self._taken) & COUNT_MASK, put
        return self._make_message(count)
