"""Event-sourced actors, with Apache Pekko's semantics."""

from perdure._lazy import load

# Type checkers and editors find the same names in __init__.pyi.
_EXPORTS = (
    "base PersistentActorBase ",
    "delivery AtLeastOnceDelivery MaxUnconfirmedMessagesExceeded UnconfirmedWarning ",
    "errors CorruptSnapshot EventsDeleted JournalError JournalFull PersistenceError "
    "SequenceMismatch SnapshotError WriteRejected ",
    "eventsourced Eventsourced ",
    "extension PersistenceExtension PersistenceExtensionId ",
    "forwarding Confirmed Forwarded ",
    "journal_actor JournalActor ",
    "journal_protocol DeleteMessagesFailure DeleteMessagesSuccess DeleteMessagesTo "
    "GetHighestSequenceNr HighestSequenceNr JournalMessage JournalResponse "
    "LoopMessageSuccess RecoverySuccess ReplayedMessage ReplayMessages "
    "ReplayMessagesFailure WriteMessageFailure WriteMessageRejected WriteMessages "
    "WriteMessagesFailed WriteMessagesSuccessful WriteMessageSuccess ",
    "memory InMemoryJournal InMemorySnapshotStore ",
    "outbox DROP_OLDEST REFUSE_WRITES Outbox OutboxGap ",
    "persistent_actor PersistentActor ",
    "query CaughtUp follow persistence_ids ",
    "retention Retention ",
    "snapshot_actor SnapshotActor ",
    "snapshot_protocol DeleteSnapshot DeleteSnapshotFailure DeleteSnapshots "
    "DeleteSnapshotsFailure DeleteSnapshotsSuccess DeleteSnapshotSuccess "
    "LoadSnapshot LoadSnapshotFailed LoadSnapshotResult SaveSnapshot "
    "SaveSnapshotFailure SaveSnapshotSuccess SnapshotMessage SnapshotResponse ",
    "state AsyncHandlerInvocation PendingHandlerInvocation PersistentActorState "
    "PersistentEnvelope StashingHandlerInvocation ",
    "stores Journal SnapshotStore check_write decode_snapshot ",
    "values MAX_SEQUENCE_NR PersistentRepr Recovery Snapshot SnapshotMetadata "
    "SnapshotSelectionCriteria ",
)


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
