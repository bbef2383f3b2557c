"""Supervisors that wait ever longer before they start a child again."""

from perdure.actor.actor import Actor, cell_of
from perdure.actor.messages import PoisonPill, Terminated
from perdure.actor.ref import check_ms
from perdure.actor.supervision import RESTART, STOP, OneForOne, default_decider

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    Factory = Callable[[], Actor]

_START = object()


def backoff_on_stop(
    factory: "Factory", min_ms: int, max_ms: int, random_factor: float = 0.2
) -> "Factory":
    """A factory for a supervisor that replaces its child whenever the child stops.

    Persistent actors need this one, since they stop when their storage fails.
    """
    _check(min_ms, max_ms, random_factor)
    return lambda: _Backoff(factory, min_ms, max_ms, random_factor, False)


def backoff_on_failure(
    factory: "Factory", min_ms: int, max_ms: int, random_factor: float = 0.2
) -> "Factory":
    """A factory for a supervisor that delays the restart after an exception.

    When the child stops for any other reason, the supervisor stops too.
    """
    _check(min_ms, max_ms, random_factor)
    return lambda: _Backoff(factory, min_ms, max_ms, random_factor, True)


def _check(min_ms: int, max_ms: int, random_factor: float) -> None:
    check_ms("min_ms", min_ms, 1)
    check_ms("max_ms", max_ms, min_ms)
    if not 0 <= random_factor <= 1:
        raise ValueError("random_factor must be from 0 to 1, not %r" % random_factor)


class _Backoff(Actor):
    """Forwards each message to its child, keeping the sender."""

    perdure_forwards = True
    _poisoned = False

    def __init__(
        self,
        factory: "Factory",
        min_ms: int,
        max_ms: int,
        random_factor: float,
        on_failure: bool,
    ) -> None:
        self._factory = factory
        self._min_ms = min_ms
        self._max_ms = max_ms
        self._random_factor = random_factor
        self._on_failure = self.perdure_follows_child = on_failure
        self._next_delay_ms = min_ms
        self._started_ms = 0
        self._child: Any = None
        if on_failure:
            self.supervisor_strategy = OneForOne(self._decide)

    def pre_start(self) -> None:
        cell = cell_of(self)
        # The child exists already if a MemoryError below made this run again.
        child = cell.child("child")
        size = cell._slots // 2
        self._child = self.watch(child or self.spawn(self._factory, "child", size))
        self._started_ms = self.system.toolbox.now_ms()
        self.perdure_follows_child = self._on_failure

    def receive(self, message: "Any") -> None:
        try:
            if message is _START:
                self.pre_start()
            elif not isinstance(message, Terminated) or message.ref is not self._child:
                self._forward(message)
            elif not (self.perdure_follows_child or self._poisoned):
                self.start_timer(_START, _START, self._delay_ms())
            else:
                self.stop()
        except MemoryError:
            # Failing would stop the child, and lose the messages that it holds.
            cell_of(self).put_back(message)

    def perdure_poisoned(self) -> None:
        # The child has messages of its own to finish first.
        child = self._child
        if not child.is_alive():
            return self.stop()
        try:
            self._poisoned = child._has_pill = True
            child.tell_unbounded(PoisonPill)
        except MemoryError:
            cell_of(self).put_back(PoisonPill)

    def _forward(self, message: object) -> None:
        # Until the new child starts, this is the stopped one: the message is a dead
        # letter.
        child = self._child
        child.tell_unbounded(message, self.sender)
        if child.is_alive() and child.is_full():
            # Backpressure: further messages stay in this mailbox, so that once it is
            # full, senders see `tell` fail.
            try:
                cell = cell_of(self)
                self.system.when_done(child.caught_up(), lambda *_: cell.hold(False))
                cell.hold(True)
            except MemoryError:
                cell_of(self).wait_for_heap()

    def _decide(self, error: BaseException) -> str:
        self.perdure_follows_child = default_decider(error) != RESTART
        return STOP

    def _delay_ms(self) -> int:
        toolbox = self.system.toolbox
        if toolbox.now_ms() - self._started_ms >= self._min_ms:
            self._next_delay_ms = self._min_ms
        delay_ms = self._next_delay_ms
        self._next_delay_ms = min(self._max_ms, 2 * delay_ms)
        randomness = int.from_bytes(toolbox.random_bytes(2), "big") / 65536
        return delay_ms + int(delay_ms * randomness * self._random_factor)
