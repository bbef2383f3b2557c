"""A ring of messages from an interrupt handler to an actor."""

from perdure.device.interrupts import COUNT_MASK, InterruptSource

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.ref import ActorRef

_MAX_SIZE = 4096


class InterruptQueue(InterruptSource):
    """Tells `ref` each message that is posted, in order. `size` of them can wait."""

    def __init__(self, ref: "ActorRef", size: int = 32) -> None:
        if type(size) is not int or not 1 <= size <= _MAX_SIZE:
            raise ValueError("size must be 1 to %d, not %r" % (_MAX_SIZE, size))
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
        self._system._interrupted = True
        if self._system._asleep:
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
