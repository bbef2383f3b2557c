"""A request whose reply completes a future."""

from perdure.actor.ref import ActorRef, check_ms
from perdure.future import PENDING, Future

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class AskTimeout(Exception):
    """No reply came in time, or none can come."""


class Asker(ActorRef):
    """Stands in as the sender of one request."""

    path = "/temp/ask"

    def __init__(self, target: ActorRef, timeout_ms: int) -> None:
        check_ms("timeout_ms", timeout_ms, 1)
        self.future: Future[Any] = Future()
        self._system = target._system
        self._target = target
        self._timeout_ms = timeout_ms
        self._alarm = self._system._scheduler.after(timeout_ms, Asker._expire, self)

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        if not self._is_alive():
            self._system.event_stream._dead_letter(message, sender, self)
            return False
        self.future.set_result(message)
        self._system._scheduler.cancel(self._alarm)
        return True

    def _fail(self, error: Exception) -> None:
        self.future.set_exception(error)
        self._system._scheduler.cancel(self._alarm)

    def _is_alive(self) -> bool:
        return self.future._value is PENDING

    def _expire(self) -> None:
        if self._system._finished:
            self.give_up("did not reply before the system shut down")
        else:
            self.give_up("did not reply within %d ms" % self._timeout_ms)

    def give_up(self, why: str) -> None:
        self._fail(AskTimeout("%s %s" % (self._target.path, why)))


def ask(target: ActorRef, message: object, timeout_ms: int) -> "Future[Any]":
    asker = Asker(target, timeout_ms)
    if not target.tell(message, asker):
        asker.give_up("has a full mailbox" if target._is_alive() else "has stopped")
    return asker.future
