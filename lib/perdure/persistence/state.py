"""A persistent actor's phases, and the handler invocations that it has pending."""

from perdure import codec
from perdure.persistence.errors import PersistenceError
from perdure.persistence.values import encoded_event

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.ref import ActorRef
    from perdure.persistence.values import PersistentRepr


class PersistentActorState:
    """The phases, in their order. The last two alternate."""

    WaitingRecoveryPermit = "WaitingRecoveryPermit"
    RecoveryStarted = "RecoveryStarted"
    Recovering = "Recovering"
    ProcessingCommands = "ProcessingCommands"
    PersistingEvents = "PersistingEvents"

    @staticmethod
    def transition(current: str, wanted: str) -> str:
        """Return `wanted`, or raise if it cannot follow `current`."""
        if _NEXT_STATE.get(current) != wanted:
            raise PersistenceError("cannot go from %s to %s" % (current, wanted))
        return wanted


_NEXT_STATE = {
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

    def to_repr(
        self,
        persistence_id: str,
        writer_uuid: str = "",
        class_versions: "dict[str, int] | None" = None,
        **fields: "Any",
    ) -> "PersistentRepr":
        """The event as it is now: later changes to it are not stored.

        The version of each registered class in it is added to `class_versions`.
        """
        data = codec.encode(self.event, None, class_versions)
        event = encoded_event(persistence_id, self.sequence_nr, data, writer_uuid)
        return event.replace(**fields) if fields else event


class PendingHandlerInvocation(PersistentEnvelope):
    """An envelope in a persistent actor's queue of handlers."""

    # Why the event is not stored. `on_persist_rejected` then replaces the handler.
    _rejection: "Exception | None" = None
    # Whether it is stored atomically with the one before it.
    _continues_write = False


class StashingHandlerInvocation(PendingHandlerInvocation):
    """From `persist`, `persist_all` or `defer`."""


class AsyncHandlerInvocation(PendingHandlerInvocation):
    """From their `_async` forms."""

    stashing = False
