"""The messages of persistence: requests to the store actors, their responses, and what
passes between an outbox and its destination."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Generator

    from perdure.actor.ref import ActorRef
    from perdure.persistence.values import (
        PersistentRepr,
        Snapshot,
        SnapshotMetadata,
        SnapshotSelectionCriteria,
    )


class StoreRequest:
    """A request to either store actor."""

    persistence_id: str
    sender: "ActorRef"
    # Echoed in each response, so that a restarted actor can ignore responses to its
    # earlier instance.
    instance_id = 0
    # Set on a read whose response is no longer wanted.
    _abandoned = False
    # If set, a deletion or a snapshot fails unless the id is unclaimed, or is claimed
    # by a writer whose `writer_uuid` starts with this.
    _writer_prefix = ""

    def _failure(self, cause: Exception) -> "StoreResponse":
        """The response that says that this request has failed."""
        raise NotImplementedError


class StoreResponse:
    """A response from either store actor."""

    instance_id = 0
    # Whether a persistent actor's `receive_command` gets it, in its turn.
    _is_command = False
    # What went wrong, in the responses that report a failure.
    cause: "Any" = None


class JournalMessage(StoreRequest):
    """A request to the `JournalActor`."""

    def _failure(self, cause: Exception) -> StoreResponse:
        return ReplayMessagesFailure(cause)


class JournalResponse(StoreResponse):
    """A response from the `JournalActor`."""


class _HighestResponse(JournalResponse):
    def __init__(self, highest_sequence_nr: int) -> None:
        self.highest_sequence_nr = highest_sequence_nr


class _EventResponse(JournalResponse):
    def __init__(
        self, persistent: "PersistentRepr", cause: "Exception | None" = None
    ) -> None:
        self.persistent = persistent
        if cause is not None:
            self.cause = cause


class WriteMessages(JournalMessage):
    """Each entry of `messages` is a list of `PersistentRepr` to be stored atomically,
    or any other value, which is not stored but echoed in its turn."""

    # How many handlers wait for this request. If it is set and all is stored, the
    # responses for the entries are left out: a message costs a board more than a handler.
    _handler_count = 0
    # The journal actor's progress, from which it goes on if it runs out of heap: None
    # or the rejection for each write so far, the error that failed the remaining ones,
    # and how many responses it has sent.
    _outcomes: "list[Exception | None] | None" = None
    _error: "Exception | None" = None
    _responses_sent = 0

    def __init__(
        self,
        persistence_id: str,
        messages: "list[Any]",
        sender: "ActorRef",
        instance_id: int = 0,
        after: "int | None" = None,
    ) -> None:
        self.persistence_id = persistence_id
        self.messages = messages
        self.sender = sender
        self.instance_id = instance_id
        self.after = after


class WriteMessagesSuccessful(_HighestResponse):
    """Comes before the responses for the entries. Its number is the next `after`."""

    # The request's `_handler_count`, if no responses for the entries follow.
    _handler_count = 0


class WriteMessagesFailed(JournalResponse):
    """Comes before the responses for the entries."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class WriteMessageSuccess(_EventResponse):
    """The event is stored."""


class WriteMessageRejected(_EventResponse):
    """The event is certainly not stored."""


class WriteMessageFailure(_EventResponse):
    """The event may or may not be stored."""


class LoopMessageSuccess(JournalResponse):
    """Echoes an entry that is not a list of events."""

    def __init__(self, message: object) -> None:
        self.message = message


class ReplayMessages(JournalMessage):
    """With `whole`, fails with `EventsDeleted` rather than pass over deleted events."""

    # The next number and how many events may follow, from which the journal actor goes
    # on if it runs out of heap.
    _resume_at: "tuple[int, int] | None" = None

    def __init__(
        self,
        persistence_id: str,
        from_sequence_nr: int,
        to_sequence_nr: int,
        max: int,
        sender: "ActorRef",
        whole: bool = False,
    ) -> None:
        self.persistence_id = persistence_id
        self.from_sequence_nr = from_sequence_nr
        self.to_sequence_nr = to_sequence_nr
        self.max = max
        self.sender = sender
        self.whole = whole


class ReplayedMessage(_EventResponse):
    """One event of a replay."""


class RecoverySuccess(_HighestResponse):
    """Ends a replay. The number is the journal's highest, whatever was asked for."""


class ReplayMessagesFailure(JournalResponse):
    """Ends a replay, or answers a `GetHighestSequenceNr` or `RunJob` that failed."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class GetHighestSequenceNr(JournalMessage):
    """`from_sequence_nr` is a hint in Pekko's protocol. No journal here needs it."""

    def __init__(
        self, persistence_id: str, from_sequence_nr: int, sender: "ActorRef"
    ) -> None:
        self.persistence_id = persistence_id
        self.from_sequence_nr = from_sequence_nr
        self.sender = sender


class HighestSequenceNr(_HighestResponse):
    """Answers `GetHighestSequenceNr`."""


class DeleteMessagesTo(JournalMessage):
    def __init__(
        self, persistence_id: str, to_sequence_nr: int, sender: "ActorRef"
    ) -> None:
        self.persistence_id = persistence_id
        self.to_sequence_nr = to_sequence_nr
        self.sender = sender

    def _failure(self, cause: Exception) -> StoreResponse:
        return DeleteMessagesFailure(cause, self.to_sequence_nr)


class DeleteMessagesSuccess(JournalResponse):
    _is_command = True

    def __init__(self, to_sequence_nr: int) -> None:
        self.to_sequence_nr = to_sequence_nr


class DeleteMessagesFailure(JournalResponse):
    _is_command = True

    def __init__(self, cause: Exception, to_sequence_nr: int) -> None:
        self.cause = cause
        self.to_sequence_nr = to_sequence_nr


class RunJob(JournalMessage):
    """Has the journal actor run the generator `job()` in turn with the id's other
    requests. It yields calls of the journal, as `StoreActor` describes."""

    def __init__(
        self,
        persistence_id: str,
        job: "Callable[[], Generator[Any, Any, Any]]",
        sender: "ActorRef",
    ) -> None:
        self.persistence_id = persistence_id
        self.job = job
        self.sender = sender


class JobResult(JournalResponse):
    """Answers `RunJob` with what the job returned."""

    def __init__(self, value: "Any") -> None:
        self.value = value


def journal_call(persistence_id: str, sender: "ActorRef", *call: object) -> RunJob:
    """The request for a single call: the name of a method, then its arguments."""

    def job() -> "Generator[Any, Any, Any]":
        return (yield call)

    return RunJob(persistence_id, job, sender)


class SnapshotMessage(StoreRequest):
    """A request to the `SnapshotActor`."""


class SnapshotResponse(StoreResponse):
    """A response from the `SnapshotActor`."""


class _MetadataResponse(SnapshotResponse):
    _is_command = True

    def __init__(
        self, metadata: "SnapshotMetadata", cause: "Exception | None" = None
    ) -> None:
        self.metadata = metadata
        self.cause = cause


class _CriteriaResponse(SnapshotResponse):
    _is_command = True

    def __init__(
        self, criteria: "SnapshotSelectionCriteria", cause: "Exception | None" = None
    ) -> None:
        self.criteria = criteria
        self.cause = cause


class LoadSnapshot(SnapshotMessage):
    def __init__(
        self,
        persistence_id: str,
        criteria: "SnapshotSelectionCriteria",
        to_sequence_nr: int,
        sender: "ActorRef",
    ) -> None:
        self.persistence_id = persistence_id
        self.criteria = criteria
        self.to_sequence_nr = to_sequence_nr
        self.sender = sender

    def _failure(self, cause: Exception) -> StoreResponse:
        return LoadSnapshotFailed(cause)


class LoadSnapshotResult(SnapshotResponse):
    def __init__(self, snapshot: "Snapshot | None", to_sequence_nr: int) -> None:
        self.snapshot = snapshot
        self.to_sequence_nr = to_sequence_nr


class LoadSnapshotFailed(SnapshotResponse):
    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class SaveSnapshot(SnapshotMessage):
    """The snapshot actor sets the timestamp."""

    def __init__(
        self, metadata: "SnapshotMetadata", data: object, sender: "ActorRef"
    ) -> None:
        self.persistence_id = metadata.persistence_id
        self.metadata = metadata
        self.data = data
        self.sender = sender

    def _failure(self, cause: Exception) -> StoreResponse:
        return SaveSnapshotFailure(self.metadata, cause)


class SaveSnapshotSuccess(_MetadataResponse):
    pass


class SaveSnapshotFailure(_MetadataResponse):
    pass


class DeleteSnapshot(SnapshotMessage):
    def __init__(self, metadata: "SnapshotMetadata", sender: "ActorRef") -> None:
        self.persistence_id = metadata.persistence_id
        self.metadata = metadata
        self.sender = sender

    def _failure(self, cause: Exception) -> StoreResponse:
        return DeleteSnapshotFailure(self.metadata, cause)


class DeleteSnapshotSuccess(_MetadataResponse):
    pass


class DeleteSnapshotFailure(_MetadataResponse):
    pass


class DeleteSnapshots(SnapshotMessage):
    def __init__(
        self,
        persistence_id: str,
        criteria: "SnapshotSelectionCriteria",
        sender: "ActorRef",
    ) -> None:
        self.persistence_id = persistence_id
        self.criteria = criteria
        self.sender = sender

    def _failure(self, cause: Exception) -> StoreResponse:
        return DeleteSnapshotsFailure(self.criteria, cause)


class DeleteSnapshotsSuccess(_CriteriaResponse):
    pass


class DeleteSnapshotsFailure(_CriteriaResponse):
    pass


class Forwarded:
    """One event from an outbox. It is resent until answered with `Confirmed`."""

    # Distinguishes the sender's journal from others under the same source, if known.
    origin = ""
    # For an entry of a counter, dict or log: when it was stored, if that is known.
    time_ms: "int | None" = None

    def __init__(self, source: str, sequence_nr: int, payload: "Any") -> None:
        self.source = source
        self.sequence_nr = sequence_nr
        self.payload = payload

    def confirmation(self) -> "Confirmed":
        """The reply that lets the outbox go on to its next event."""
        return Confirmed(self.sequence_nr)


class Confirmed:
    """Tells an outbox that the event with this number is safe with its destination."""

    def __init__(self, sequence_nr: int) -> None:
        self.sequence_nr = sequence_nr
