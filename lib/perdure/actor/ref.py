"""The handle through which an actor is reached."""

from perdure.future import ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Protocol

    from perdure.actor.system import ActorSystem
    from perdure.future import Future

    class Watcher(Protocol):
        def watched_stopped(self, ref: "Any") -> None:
            """`ref` has stopped. The call is repeated if it raises MemoryError."""


class ActorRef:
    """Stays valid across restarts, and never reaches a successor of the same name.

    Apps use `path`, `tell` and `ask`. The rest is for the packages above this one, whose
    own refs (to a remote actor, or for one reply) override what they need.
    """

    # Where the actor is, such as "/user/meter".
    path: str
    system: "ActorSystem"
    # The key under which remoting has sent this ref to a peer.
    remote_key = b""

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        """Queue a message. False if it was refused and became a dead letter."""
        raise NotImplementedError

    def ask(self, message: object, timeout_ms: int = 5000) -> "Future[Any]":
        """Tell, and return a future of the first reply. It fails with `AskTimeout`."""
        return self.system.ask(self, message, timeout_ms)

    def __repr__(self) -> str:
        return "<ActorRef %s>" % self.path

    def is_alive(self) -> bool:
        return True

    def tell_unbounded(self, message: object, sender: "ActorRef | None" = None) -> None:
        """Like `tell`, even if the mailbox is full. The caller limits what it sends."""
        self.tell(message, sender)

    def tell_urgent(self, message: object) -> None:
        """Like `tell_unbounded`, and delivered even while the mailbox is held."""
        self.tell_unbounded(message)

    def fail_request(self, error: Exception) -> None:
        """The request that this ref sent will get no reply, because of `error`."""

    def caught_up(self, urgent: bool = False) -> "Future[bool]":
        """Completes once every message queued so far (or every urgent one) has been
        handled. False if the actor stops first."""
        return ready(self.is_alive())

    def add_watcher(self, watcher: "Watcher") -> None:
        """Call `watcher.watched_stopped(self)` once this actor has stopped."""
        raise TypeError("only an actor can be watched, not %r" % (self,))

    def remove_watcher(self, watcher: "Watcher") -> None:
        """Undo `add_watcher`."""


def check_returned(result: "Any") -> None:
    """Raise if a handler returned a coroutine or generator, whose body has not run."""
    if hasattr(result, "send") and hasattr(result, "throw"):
        result.close()
        raise TypeError("a handler or hook cannot be async, or yield")


def check_ms(name: str, value: int, least: int) -> None:
    if type(value) is not int or value < least:
        raise ValueError(
            "%s must be whole milliseconds, %d or more, not %r" % (name, least, value)
        )
