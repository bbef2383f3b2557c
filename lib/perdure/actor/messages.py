"""The messages that the runtime itself sends or acts on."""

from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.cell import Cell
    from perdure.actor.reaction import Reaction
    from perdure.actor.ref import ActorRef

# In place of the current message, when there is none.
NO_MESSAGE = object()

# `call(subject)`, made before the next actor's turn. With `retry`, it is made again if it
# runs out of heap.
Signal = namedtuple("Signal", ("call", "subject", "retry"))


class Control:
    """Queues like a message, but on its turn runs `act(cell, subject)` instead.

    All such messages share this class, so the dispatcher needs only one type check.
    """

    # Called in place of `act` if the actor stops first.
    discard: "Callable[[], object] | None" = None
    # Set if this wraps an ordinary message that a dead letter caused; see `Reaction`.
    reaction: "Reaction | None" = None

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
PoisonPill = Control(lambda cell, name: cell.actor.perdure_poisoned(), "PoisonPill")
# Makes the actor fail with `ActorKilled`, which by default stops it.
Kill = Control(_kill, "Kill")


class Terminated:
    """A watched actor has stopped."""

    def __init__(self, ref: "ActorRef") -> None:
        self.ref = ref


class Failure:
    """What an actor receives when a future that was piped to it, or its coroutine, fails."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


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
