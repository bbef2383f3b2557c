"""An event with its handler, by Pekko's names, for code that queues them itself.

A persistent actor keeps the same in tuples, which cost a board far less.
"""

from perdure import codec
from perdure.persistence.values import PersistentRepr

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.ref import ActorRef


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

    def to_repr(self, persistence_id: str, **fields: "Any") -> PersistentRepr:
        """The event as it is now: later changes to it are not stored."""
        data = codec.encode(self.event)
        return PersistentRepr.from_encoded(
            persistence_id, self.sequence_nr, data, **fields
        )


class PendingHandlerInvocation(PersistentEnvelope):
    """An envelope in a queue of handlers."""


class StashingHandlerInvocation(PendingHandlerInvocation):
    """From `persist`, `persist_all` or `defer`."""


class AsyncHandlerInvocation(PendingHandlerInvocation):
    """From their `_async` forms."""

    stashing = False
