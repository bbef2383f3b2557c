"""Event-sourced actors, with Apache Pekko's semantics."""

from perdure._lazy import load

_EXPORTS = (
    "errors CorruptSnapshot JournalError JournalFull PersistenceError "
    "SequenceMismatch SnapshotError WriteRejected ",
    "memory InMemoryJournal InMemorySnapshotStore ",
    "stores Journal SnapshotStore ",
    "values MAX_SEQUENCE_NR PersistentRepr Recovery Snapshot SnapshotMetadata "
    "SnapshotSelectionCriteria ",
)


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
