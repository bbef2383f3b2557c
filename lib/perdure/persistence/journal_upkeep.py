"""The requests to a `JournalActor` that neither write nor replay.

Each brings the actor's part with it, in `_serve`.
"""

from perdure.persistence.errors import JournalError
from perdure.persistence.journal_protocol import (
    JournalMessage,
    JournalResponse,
    _Highest,
)
from perdure.persistence.values import MAX_SEQUENCE_NR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    from perdure.actor.ref import ActorRef
    from perdure.persistence.persistent_actor import PersistentActor

    Steps = Generator[Any, Any, JournalResponse]


class DeleteMessagesTo(JournalMessage):
    def __init__(
        self, persistence_id: str, to_sequence_nr: int, sender: "ActorRef"
    ) -> None:
        self.persistence_id = persistence_id
        self.to_sequence_nr = to_sequence_nr
        self.sender = sender

    def _serve(self) -> "Steps":
        yield "delete_messages_to", self.persistence_id, self.to_sequence_nr
        return DeleteMessagesSuccess(self.to_sequence_nr)

    def _refusal(self, error: Exception) -> JournalResponse:
        return DeleteMessagesFailure(error, self.to_sequence_nr)


class GetHighestSequenceNr(JournalMessage):
    """`from_sequence_nr` is a hint in Pekko's protocol. No journal here needs it."""

    def __init__(
        self, persistence_id: str, from_sequence_nr: int, sender: "ActorRef"
    ) -> None:
        self.persistence_id = persistence_id
        self.from_sequence_nr = from_sequence_nr
        self.sender = sender

    def _serve(self) -> "Steps":
        return HighestSequenceNr((yield "highest_sequence_nr", self.persistence_id))


class HighestSequenceNr(_Highest):
    """Answers `GetHighestSequenceNr`."""


class DeleteMessagesSuccess(JournalResponse):
    _is_command = True

    def __init__(self, to_sequence_nr: int) -> None:
        self.to_sequence_nr = to_sequence_nr


class DeleteMessagesFailure(JournalResponse):
    _is_command = True

    def __init__(self, cause: Exception, to_sequence_nr: int) -> None:
        self.cause = cause
        self.to_sequence_nr = to_sequence_nr


def delete_messages(actor: "PersistentActor", to_sequence_nr: int) -> None:
    name, last = actor.persistence_id, actor.last_sequence_nr
    base = actor._perdure_base
    if to_sequence_nr <= last or to_sequence_nr == MAX_SEQUENCE_NR:
        request = DeleteMessagesTo(name, to_sequence_nr, actor.ref)
        if base._retainer and actor.snapshot_fields is not None:
            base._retainer.delete_once_covered(request)
        else:
            base.journal_actor_ref.tell_unbounded(request)
    else:
        error = JournalError(
            "cannot delete to %d: the last event of %r is %d"
            % (to_sequence_nr, name, last)
        )
        actor.ref.tell_unbounded(DeleteMessagesFailure(error, to_sequence_nr))
