"""Turns a future's outcome into a message."""

from perdure.actor.ref import ActorRef
from perdure.actor.shortage import Wakeup
from perdure.future import PENDING, Future

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem


class Failure:
    """What an actor receives when a future that was piped to it fails."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Pipe:
    """Starts when it is made."""

    def __init__(
        self,
        system: "ActorSystem",
        future: "Future[Any]",
        ref: ActorRef,
        sender: "ActorRef | None",
    ) -> None:
        if not isinstance(future, Future) or not isinstance(ref, ActorRef):
            raise TypeError("pipe takes a Future and a ref: %r, %r" % (future, ref))
        self._system = system
        self._future = future
        self._ref = ref
        self._sender = sender
        self._wakeup = Wakeup(system, Pipe._poll, self)
        self._wakeup()

    def _poll(self) -> None:
        try:
            outcome = self._future.poll()
        except Exception as error:
            outcome = Failure(self._future._error or error)
        except BaseException:
            if self._future._error is None or isinstance(
                self._future._error, Exception
            ):
                self._wakeup()  # Ctrl-C passes through, and the pipe goes on.
            raise
        if outcome is not PENDING:
            self._ref.tell(outcome, self._sender)
        elif self._future._listen(self._wakeup) is None and self._ref._is_alive():
            self._system._scheduler.after(1, Pipe._poll, self)
