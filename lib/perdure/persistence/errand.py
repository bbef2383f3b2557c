"""Talking to the store actors from a generator, for work that takes several steps."""

from perdure.actor.messages import Failure
from perdure.actor.ref import ActorRef
from perdure.future import Future, failed
from perdure.persistence.errors import PersistenceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    from perdure.actor.system import ActorSystem

    Errand = Generator[Any, None, None]


class Answer(ActorRef):
    """The sender of one request. `yield from answer.future` gives the response, or
    raises its cause. It needs no timeout, since the store actors have their own."""

    path = "/temp/answer"

    def __init__(self) -> None:
        self.future: Future[Any] = Future()

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        cause = getattr(message, "cause", None)
        if cause is None:
            return self.future.set_result(message)
        return self.future.set_exception(cause)

    # Directly, since whoever waits is woken on the same stack.
    tell_urgent = tell  # type: ignore[assignment]


def call(store: ActorRef, request: "Any") -> "Future[Any]":
    """Send a request whose sender is an `Answer`."""
    if not store.is_alive():
        return failed(PersistenceError("the system has shut down"))
    store.tell_unbounded(request)
    future: Future[Any] = request.sender.future
    return future


class _Outcome(ActorRef):
    def __init__(self, system: "ActorSystem", owner: ActorRef, what: str) -> None:
        self.system = system
        self._owner = owner
        self._what = what

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        if isinstance(message, Failure):
            self.system.log(self._owner, "could not " + self._what, message.error)
            if isinstance(message.error, MemoryError):
                _start_over(self._owner, message.error)
        return True


def _start_over(owner: "Any", error: MemoryError) -> None:
    """An errand that ran out of heap may not even have arranged its next attempt."""
    if getattr(owner.actor, "_waits_for_errands", False):
        owner.system.supervisor.start_again(owner, error)


def run(errand: "Errand", owner: ActorRef, what: str) -> "Future[None]":
    """Run to its end, even if `owner` stops meanwhile. A failure is logged."""
    system, future = owner.system, Future(errand)
    system.pipe(future, _Outcome(system, owner, what))
    return future
