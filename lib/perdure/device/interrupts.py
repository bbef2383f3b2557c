"""Carries what an interrupt handler saw to an actor, with no allocation in the handler.

Each number here has one writer, the handler or the system, so neither needs a lock.
The mailbox holds at most one marker for a source, and the message is made only on that
marker's turn: however fast interrupts come, they take no heap.

A handler shares the stack of the code that it interrupted. So `increment` and `post` do
what `system.notify` does inline, and make a call only if the system is asleep.
"""

from perdure.actor.cell import Cell
from perdure.actor.dispatcher import Source
from perdure.actor.messages import Control
from perdure.device.pulse_input import COUNT_MASK, DEBOUNCE_MS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.ref import ActorRef
    from perdure.device.pulse_input import PulseInput

_MAX_SOURCES = 64
_MAX_QUEUE_SIZE = 4096
_TAKEN = "this counter is closed, or has a pin already"


class InterruptOverflow:
    """`source` had no room for `lost` interrupts. It arrives where they would have."""

    def __init__(self, source: object, lost: int) -> None:
        self.source = source
        self.lost = lost

    def __repr__(self) -> str:
        return "<InterruptOverflow: %d lost>" % self.lost


class _InterruptSource(Source):
    """The handler advances `_put` and `_lost`; the system follows with `_taken` and
    `_reported`."""

    is_interrupt = True
    _pin: "Any" = None
    _pulse_input: "PulseInput | None" = None
    _pulses_seen: int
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
        self._marker = Control(_deliver_next, self)
        others = [
            each for each in system.sources() if isinstance(each, _InterruptSource)
        ]
        for source in others:
            if not source._cell.is_alive():
                source.close()
        if sum(source._open for source in others) >= _MAX_SOURCES:
            raise RuntimeError(
                "%s cannot have another interrupt source, as %d are open; is a close() "
                "missing from post_stop?" % (ref.path, _MAX_SOURCES)
            )
        system.add_source(self)

    def close(self) -> None:
        """Take no more interrupts. Those that were taken are still delivered."""
        if self._pulse_input:
            self._pulse_input.close()
        self._open = False
        if self._pin is not None:
            self._pin.irq(None)
            self._pin = None
        self._system.remove_source(self)
        if self._cell.is_alive():
            self.poll()

    def subscribers(self) -> "list[ActorRef]":
        return [self._cell]

    def poll(self) -> None:
        if self._pulse_input:
            total = self._pulse_input.total()
            self._put = (self._put + total - self._pulses_seen) & COUNT_MASK
            self._pulses_seen = total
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
            lost = overflow.lost
            what = "lost %d interrupts; only this first overflow is logged" % lost
            self._system.log(self._cell, what, None)
        return overflow


def _deliver_next(cell: Cell, source: _InterruptSource) -> None:
    source._queued = False
    try:
        message = source._take()
    finally:
        source.poll()
    cell.deliver(message)


class InterruptCounter(_InterruptSource):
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
        if self._pin is not None or self._pulse_input or not self._open:
            raise RuntimeError(_TAKEN)
        try:
            pin.irq(self.increment, trigger, hard=True)
        except TypeError:  # An ESP32's handlers are all soft.
            pin.irq(self.increment, trigger)
        self._pin = pin

    def count_pulses(self, pin: "Any", *, debounce_ms: int = DEBOUNCE_MS) -> None:
        """Count the debounced pulses on `pin`, in hardware if the chip can."""
        from perdure.device.pulse_pins import open_input

        if self._pin is not None or self._pulse_input or not self._open:
            raise RuntimeError(_TAKEN)
        toolbox, is_wanted = self._system.toolbox, self._cell.is_alive
        self._pulses_seen = 0
        self._pulse_input = open_input(
            pin, debounce_ms, toolbox, is_wanted, self._on_pulse
        )

    def increment(self, _cause: object = None) -> bool:
        """Count one. False if the counter is closed or full. Never allocates."""
        put = (self._put + 1) & COUNT_MASK
        if not self._open:
            return False
        if put == self._taken:
            self._lost = (self._lost + 1) & COUNT_MASK
            return False
        self._put = put
        self._system.is_notified = True
        if self._system.is_asleep:
            self._system.toolbox.wake()
        return True

    def _on_pulse(self, _cause: object) -> None:
        self._system.is_notified = True
        if self._system.is_asleep:
            self._system.toolbox.wake()

    def _take(self) -> object:
        put = self._put
        if self._lost != self._reported:
            return self._overflow(self._lost)
        count, self._taken = (put - self._taken) & COUNT_MASK, put
        return self._make_message(count)


class InterruptQueue(_InterruptSource):
    """Tells `ref` each message that is posted, in order. `size` of them can wait."""

    def __init__(self, ref: "ActorRef", size: int = 32) -> None:
        if type(size) is not int or not 1 <= size <= _MAX_QUEUE_SIZE:
            raise ValueError("size must be 1 to %d, not %r" % (_MAX_QUEUE_SIZE, size))
        # One slot stays empty, which tells a full ring from an empty one.
        self._slots = size + 1
        self._messages: list[object] = [None] * self._slots
        self._lost_before = [0] * self._slots
        super().__init__(ref)

    def post(self, message: object) -> bool:
        """Queue `message`. False if the queue is closed or full. Never allocates."""
        if not self._open:
            return False
        at = self._put
        put = (at + 1) % self._slots
        if put == self._taken:
            self._lost = (self._lost + 1) & COUNT_MASK
            return False
        self._messages[at] = message
        self._lost_before[at] = self._lost
        self._put = put
        self._system.is_notified = True
        if self._system.is_asleep:
            self._system.toolbox.wake()
        return True

    def _take(self) -> object:
        # `_lost` is read first: if the ring is empty after that, no message is older.
        lost, at = self._lost, self._taken
        if at != self._put:
            lost = self._lost_before[at]
        if lost != self._reported:
            return self._overflow(lost)
        message, self._messages[at] = self._messages[at], None
        self._taken = (at + 1) % self._slots
        return message
