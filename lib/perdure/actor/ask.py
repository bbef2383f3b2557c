"""`Asker`, which completes a future with a reply, and `Pipe`, which polls a future."""

from perdure.actor.ref import ActorRef, check_ms
from perdure.future import PENDING, Future

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem

    # Takes a future's value and None, or None and its error.
    Then = Callable[[Any, Any], object]

# After a bare `yield` nothing signals progress, so the future is polled this often.
_POLL_MS = 1


class AskTimeout(Exception):
    """No reply came in time, or none can come."""


class Asker(ActorRef):
    """The sender of one `ask`. The first reply completes its `future`."""

    path = "/temp/ask"

    def __init__(self, target: ActorRef, timeout_ms: int) -> None:
        check_ms("timeout_ms", timeout_ms, 1)
        self.future: Future[Any] = Future()
        self.system = target.system
        self._target = target
        self._timeout_ms = timeout_ms
        self._alarm = self.system.scheduler.after(timeout_ms, Asker._expire, self)

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        if self.future.done():
            self.system.event_stream.dead_letter(message, sender, self)
            return False
        self.future.set_result(message)
        self.cancel_timeout()
        return True

    def fail_request(self, error: Exception) -> None:
        self.future.set_exception(error)
        self.cancel_timeout()

    def is_alive(self) -> bool:
        return not self.future.done()

    def cancel_timeout(self) -> None:
        self.system.scheduler.cancel(self._alarm)

    def give_up(self, why: str) -> None:
        self.fail_request(AskTimeout("%s %s" % (self._target.path, why)))

    def _expire(self) -> None:
        if self.system.is_finished:
            self.give_up("did not reply before the system shut down")
        else:
            self.give_up("did not reply within %d ms" % self._timeout_ms)


class Pipe:
    """The library's one driver of futures; see `ActorSystem.when_done`.

    It polls the future from the dispatcher, and between polls it is the future's
    listener. Calling the pipe schedules a poll, and cannot fail however full the heap is.
    A subclass may override `wake`, to have `poll` called from somewhere else.
    """

    def __init__(
        self,
        system: "ActorSystem",
        future: "Future[Any]",
        then: "Then",
        owner: "ActorRef | None",
    ) -> None:
        self._system = system
        self._future = future
        self._then: Then | None = then
        self._owner = owner
        # The next pipe in `Shortage`'s linked list of missed wake-ups. It is `self` while
        # this pipe is not in the list.
        self.next_missed: Pipe | None = self

    def cancel(self) -> None:
        """Poll the future no more, and never call `then`."""
        self._then = None

    def __call__(self) -> None:
        try:
            self.wake()
        except MemoryError:
            self._system.shortage.wake_later(self)

    def wake(self) -> None:
        """Have `poll` called soon."""
        self._system.call_with_retry(Pipe.poll, self)

    def poll(self) -> None:
        future = self._future
        if self._then is None:
            return
        try:
            value, error = future.poll(), None
        except Exception as raised:
            value, error = None, future.exception() or raised
        except BaseException as raised:
            if raised is not future.exception():
                self()  # Ctrl-C is raised on, and the future is polled again later.
            raise
        if value is not PENDING:
            self._then(value, error)
        else:
            self.wait()

    def wait(self) -> None:
        """Have `wake` called when the pending future is worth polling again."""
        is_listening = self._future.listen(self) is not None
        if not is_listening and (not self._owner or self._owner.is_alive()):
            self._system.scheduler.after(_POLL_MS, Pipe.__call__, self)
