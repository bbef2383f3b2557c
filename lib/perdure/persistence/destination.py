"""Where a message that may be resent goes."""

from perdure.actor.cell import Cell
from perdure.actor.ref import ActorRef

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.system import ActorSystem


class Destination:
    """A path, looked up anew at each send, so that it finds an actor's successor."""

    def __init__(self, system: "ActorSystem", target: "ActorRef | str") -> None:
        path = target.path if isinstance(target, ActorRef) else target
        if type(path) is not str or not path.startswith("/"):
            raise ValueError(
                "a destination is a ref or a path such as '/user/valve', not %r"
                % (target,)
            )
        if "*" in path or "?" in path:
            raise ValueError("a destination cannot have wildcards: %r" % path)
        self.path = path
        # Any other ref is kept as it is, since `find` knows only this system's actors.
        local = isinstance(target, Cell) and target.system is system
        self._ref = target if isinstance(target, ActorRef) and not local else None

    def tell(self, message: object, sender: ActorRef) -> None:
        system = sender.system
        ref = self._ref or system.find(self.path)
        if ref is not None:
            ref.tell(message, sender)
        else:
            system.event_stream.dead_letter(message, sender, _MissingActor(self.path))


class _MissingActor(ActorRef):
    """The recipient in a dead letter for a path at which no actor runs."""

    def __init__(self, path: str) -> None:
        self.path = path
