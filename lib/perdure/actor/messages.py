"""The messages that the runtime itself sends or acts on."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.cell import Cell
    from perdure.actor.ref import ActorRef

# In place of the current message, when there is none.
NO_MESSAGE = object()


class Control:
    """Queues like a message, but on its turn runs `act(cell, subject)` instead.

    Being one class, all of them cost the dispatcher a single check.
    """

    # Called in place of `act` if the actor stops first.
    discard: "Callable[[], object] | None" = None
    # Set if it only carries an ordinary message, as a step of this reaction.
    reaction: "Any" = None

    def __init__(self, act: "Callable[[Cell, Any], object]", subject: object) -> None:
        self.act = act
        self.subject = subject

    def __repr__(self) -> str:
        return str(self.subject)


class ActorKilled(Exception):
    """How an actor fails when it receives `Kill`."""


def _kill(cell: "Cell", name: str) -> None:
    raise ActorKilled(cell.path + " received Kill")


# Stops the actor once the messages before it have been handled.
PoisonPill = Control(lambda cell, name: cell._actor._perdure_take_pill(), "PoisonPill")
# Makes the actor fail with `ActorKilled`, which by default stops it.
Kill = Control(_kill, "Kill")


class _Undelivered:
    def __init__(
        self, message: "Any", sender: "ActorRef | None", recipient: "ActorRef | None"
    ) -> None:
        self.message = message
        self.sender = sender
        self.recipient = recipient


class DeadLetter(_Undelivered):
    """Published when a message cannot be delivered."""


class UnhandledMessage(_Undelivered):
    """Published when an actor passes a message to `unhandled`."""
