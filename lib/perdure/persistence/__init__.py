"""Event-sourced actors, with Apache Pekko's semantics."""

from perdure._lazy import load, refuse_star_import

# Type checkers and editors find the same names in __init__.pyi.
_EXPORTS = (
    "*errors CorruptSnapshot EventsDeleted JournalError JournalFull PersistenceError "
    "SequenceMismatch SnapshotError WriteRejected ",
    "*values MAX_SEQUENCE_NR PersistentRepr Recovery Snapshot SnapshotMetadata "
    "SnapshotSelectionCriteria ",
    "stores Journal SnapshotStore check_write decode_snapshot ",
    "memory InMemoryJournal InMemorySnapshotStore ",
    "*journal_protocol JournalMessage JournalResponse "
    "LoopMessageSuccess RecoverySuccess ReplayedMessage ReplayMessages "
    "ReplayMessagesFailure WriteMessageFailure WriteMessageRejected WriteMessages "
    "WriteMessagesFailed WriteMessagesSuccessful WriteMessageSuccess ",
    "*snapshot_protocol LoadSnapshot LoadSnapshotFailed LoadSnapshotResult "
    "SnapshotMessage SnapshotResponse ",
    "*store_actor ",
    "*journal_actor JournalActor ",
    "*snapshot_actor SnapshotActor ",
    "envelopes AsyncHandlerInvocation PendingHandlerInvocation PersistentEnvelope "
    "StashingHandlerInvocation ",
    "*state PersistentActorState ",
    "*eventsourced Eventsourced ",
    "*snapshot_schema ",
    "*recovery ",
    "*extension PersistenceExtension PersistenceExtensionId ",
    "*base PersistentActorBase ",
    "*journal_upkeep DeleteMessagesFailure DeleteMessagesSuccess DeleteMessagesTo "
    "GetHighestSequenceNr HighestSequenceNr ",
    "*snapshot_changes DeleteSnapshot DeleteSnapshotFailure DeleteSnapshots "
    "DeleteSnapshotsFailure DeleteSnapshotsSuccess DeleteSnapshotSuccess "
    "SaveSnapshot SaveSnapshotFailure SaveSnapshotSuccess ",
    "*forwarding Confirmed Forwarded ",
    "*persistent_actor PersistentActor ",
    "delivery AtLeastOnceDelivery MaxUnconfirmedMessagesExceeded UnconfirmedWarning ",
    "*errand ",
    "*claims ",
    "retention Retention ",
    "*reader ",
    "query CaughtUp follow persistence_ids ",
    "outbox DROP_OLDEST REFUSE_WRITES Outbox OutboxGap ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
