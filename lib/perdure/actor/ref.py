"""The handle through which an actor is reached."""

from perdure.future import ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem
    from perdure.future import Future

_ask: "Callable[[ActorRef, object, int], Future[Any]] | None" = None


class ActorRef:
    """Stays valid across restarts, and never reaches a successor of the same name."""

    # Where the actor is, such as "/user/meter".
    path: str
    _system: "ActorSystem"
    _exported = b""  # The key under which remoting has sent this ref to a peer.

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        """Queue a message. False if it was refused and became a dead letter."""
        raise NotImplementedError

    def ask(self, message: object, timeout_ms: int = 5000) -> "Future[Any]":
        """Tell, and return a future of the first reply. It fails with `AskTimeout`."""
        global _ask
        if _ask is None:  # An import is slow even when the module is loaded.
            from perdure.actor.ask import ask

            _ask = ask
        return _ask(self, message, timeout_ms)

    def __repr__(self) -> str:
        return "<ActorRef %s>" % self.path

    def _is_alive(self) -> bool:
        return True

    def _post(self, message: object, sender: "ActorRef | None" = None) -> None:
        """Like `tell`, past the mailbox's bound."""
        self.tell(message, sender)

    def _answer(self, reply: object) -> None:
        """Like `_post`, and a persistent actor gets it while its commands wait."""
        self._post(reply)

    def _fail(self, error: Exception) -> None:
        """The request that this ref sent will get no reply, because of `error`."""

    def _caught_up(self, send: "Callable[[object], None]") -> "Future[bool]":
        """Completes once all that went through `send`, which is `_post` or `_answer`,
        has been handled. False if it never will be."""
        return ready(self._is_alive())


def check_returned(result: "Any") -> None:
    """Refuse what an `async def` or a generator gives, since its body has not run."""
    if hasattr(result, "send") and hasattr(result, "throw"):
        result.close()
        raise TypeError("a handler or hook cannot be async, or yield")


def check_ms(name: str, value: int, least: int) -> None:
    if type(value) is not int or value < least:
        raise ValueError(
            "%s must be whole milliseconds, %d or more, not %r" % (name, least, value)
        )
