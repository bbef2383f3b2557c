"""The actor system: the root of the hierarchy, and what its actors share."""

from perdure.actor import lifecycle
from perdure.actor.actor import Actor
from perdure.actor.cell import DEAD, Cell
from perdure.actor.dispatcher import Dispatcher
from perdure.actor.event_stream import EventStream
from perdure.actor.extension import register
from perdure.actor.pipe import Pipe
from perdure.actor.shutdown import salvage, waits
from perdure.future import Future
from perdure.toolbox import Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, TypeVar

    from perdure.actor.extension import ExtensionId
    from perdure.actor.ref import ActorRef

    E = TypeVar("E")


class ActorSystem(Dispatcher):
    """Nothing happens until one of the four `run` methods drives it."""

    # Set by `perdure.boot()` if the settings name a cluster, or NATS servers.
    cluster: "Any" = None
    mqtt: "Any" = None  # Likewise, if they name a broker.
    nats: "Any" = None

    def __init__(self, toolbox: "Toolbox | None" = None) -> None:
        super().__init__(toolbox or Toolbox())
        self.event_stream = EventStream(self)
        self._extensions: dict[type, Any] = {}
        self._closers: list[Callable[[], object]] = []
        # Tables of the library's work in progress. A shutdown waits until all are empty.
        self._unfinished: list[object] = []
        self._closed: Future[None] = Future()
        # The library's own actors are under a second root, and are stopped last.
        self._user = self._guardian("user")
        self._library = self._guardian("system")

    def spawn(
        self,
        factory: "Callable[[], Actor]",
        name: "str | None" = None,
        mailbox_size: int = 1024,
    ) -> "ActorRef":
        """Start an actor. `factory()` makes it, and makes it anew on each restart."""
        return lifecycle.spawn(self._user, factory, name, mailbox_size)

    def stop(self, ref: "ActorRef") -> None:
        """Stop an actor and its descendants, ahead of their queued messages."""
        if not isinstance(ref, Cell):
            raise TypeError("stop takes an actor's ref, not %r" % (ref,))
        lifecycle.stop(ref)

    def find(self, path: str) -> "ActorRef | None":
        """The actor now at `path`, such as "/user/meter", if there is one."""
        names = path.split("/")
        cell = self._user if names[:2] == ["", "user"] and names[2:] else None
        for name in names[2:]:
            unnamed = name[:1] == "$" and name[1:].isdigit()
            children = cell._children if cell else None
            cell = (
                children.get(int(name[1:]) if unnamed else name) if children else None
            )
        return cell

    def pipe(
        self, future: "Future[Any]", ref: "ActorRef", sender: "ActorRef | None" = None
    ) -> None:
        """Drive `future`, then tell `ref` its value, or `Failure(error)`."""
        Pipe(self, future, ref, sender)

    def register_extension(self, extension_id: "ExtensionId[E]") -> "E":
        """The extension of this kind, which is created if this is the first call."""
        return register(self, extension_id)

    def extension(self, kind: "type[ExtensionId[E]]") -> "E | None":
        """The extension that an id of the class `kind` has created, if any."""
        return self._extensions.get(kind)

    def on_shutdown(self, close: "Callable[[], object]") -> None:
        """Call `close` once every actor has stopped. The newest is called first."""
        self._closers.append(close)

    def shutdown(self) -> "Future[None]":
        """Stop every actor, and make the `run` methods return.

        Calls to the stores are seen to their end. If a `run` method is under way, it
        does that waiting; otherwise this does.
        """
        lifecycle.stop(self._user)
        if self._cut_short and not self._busy:
            salvage(self)
        elif not self._busy:
            self.run_until_idle()
            for ms in waits(self):
                self.run_for(ms)
        return self._closed

    def _guardian(self, name: str) -> Cell:
        cell = Cell(self, None, name, 0, Actor, 1)
        lifecycle.start(cell)
        return cell

    def _on_idle(self) -> bool:
        return not self._finished and bool(self._user._state & DEAD)
