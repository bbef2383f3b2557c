"""Event-sourced actors, with Apache Pekko's semantics."""

# First, since imports that nest deeply overflow a board's stack.
import perdure.codec  # noqa: F401
from perdure._lazy import load, refuse_star_import

# Type checkers and editors find the same names in __init__.pyi.
_EXPORTS = (
    "*errors CorruptSnapshot EventsDeleted JournalError JournalFull PersistenceError "
    "SequenceMismatch SnapshotError WriteRejected ",
    "*values MAX_SEQUENCE_NR PersistentRepr Recovery Snapshot SnapshotMetadata "
    "SnapshotSelectionCriteria ",
    "stores Journal SnapshotStore check_write decode_snapshot ",
    "memory InMemoryJournal InMemorySnapshotStore ",
    "*protocol Confirmed DeleteMessagesFailure DeleteMessagesSuccess DeleteMessagesTo "
    "DeleteSnapshot DeleteSnapshotFailure DeleteSnapshots DeleteSnapshotsFailure "
    "DeleteSnapshotsSuccess DeleteSnapshotSuccess Forwarded GetHighestSequenceNr "
    "HighestSequenceNr JournalMessage JournalResponse LoadSnapshot LoadSnapshotFailed "
    "LoadSnapshotResult LoopMessageSuccess RecoverySuccess ReplayedMessage "
    "ReplayMessages ReplayMessagesFailure SaveSnapshot SaveSnapshotFailure "
    "SaveSnapshotSuccess SnapshotMessage SnapshotResponse WriteMessageFailure "
    "WriteMessageRejected WriteMessages WriteMessagesFailed WriteMessagesSuccessful "
    "WriteMessageSuccess ",
    "*state AsyncHandlerInvocation PendingHandlerInvocation PersistentActorState "
    "PersistentEnvelope StashingHandlerInvocation ",
    "*lanes ",
    "*store_actors JournalActor SnapshotActor ",
    "*snapshot_schema ",
    "*recovery ",
    "*extension PersistenceExtension PersistenceExtensionId ",
    "*watermark ",
    "*retention Retention ",
    "*base PersistentActorBase ",
    "*persistent_actor Eventsourced PersistentActor ",
    "delivery AtLeastOnceDelivery MaxUnconfirmedMessagesExceeded UnconfirmedWarning ",
    "*reader ",
    "query CaughtUp follow persistence_ids ",
    "outbox DROP_OLDEST REFUSE_WRITES Outbox OutboxGap ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
