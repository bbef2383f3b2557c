"""A persistent actor's phases, and the handlers that it has yet to call."""

from perdure import codec
from perdure.persistence.errors import PersistenceError
from perdure.persistence.values import PersistentRepr

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.ref import ActorRef
    from perdure.persistence.errors import WriteRejected


class PersistentActorState:
    WaitingRecoveryPermit = "WaitingRecoveryPermit"
    RecoveryStarted = "RecoveryStarted"
    Recovering = "Recovering"
    ProcessingCommands = "ProcessingCommands"
    PersistingEvents = "PersistingEvents"

    @staticmethod
    def transition(current: str, wanted: str) -> str:
        """Return `wanted`, or raise if it cannot follow `current`."""
        if _NEXT[current] != wanted:
            raise PersistenceError("cannot go from %s to %s" % (current, wanted))
        return wanted


_NEXT = {
    "WaitingRecoveryPermit": "RecoveryStarted",
    "RecoveryStarted": "Recovering",
    "Recovering": "ProcessingCommands",
    "ProcessingCommands": "PersistingEvents",
    "PersistingEvents": "ProcessingCommands",
}


class PersistentEnvelope:
    """An event on its way to the journal. A deferred one has the number 0."""

    # Whether commands wait for its handler.
    stashing = True
    # Set if it never reaches the journal, because it cannot be encoded.
    _rejection: "WriteRejected | None" = None
    # Whether more events of the same atomic write follow.
    _continued = False

    def __init__(
        self,
        event: object,
        sequence_nr: int,
        handler: "Callable[[Any], object]",
        sender: "ActorRef | None" = None,
    ) -> None:
        self.event = event
        self.sequence_nr = sequence_nr
        self.handler = handler
        self.sender = sender

    def to_repr(self, persistence_id: str, **fields: "Any") -> PersistentRepr:
        """The event as it is now: later changes to it are not stored."""
        data = codec.encode(self.event)
        return PersistentRepr.from_encoded(
            persistence_id, self.sequence_nr, data, **fields
        )


class PendingHandlerInvocation(PersistentEnvelope):
    """An envelope in an actor's queue of handlers."""


class StashingHandlerInvocation(PendingHandlerInvocation):
    """From `persist`, `persist_all` or `defer`."""


class AsyncHandlerInvocation(PendingHandlerInvocation):
    """From their `_async` forms."""

    stashing = False
