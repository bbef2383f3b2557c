"""What can go wrong between an actor and its storage."""


class PersistenceError(Exception):
    """The root of every persistence error."""


class JournalError(PersistenceError):
    """The journal broke, or the outcome of a write is unknown."""


class SequenceMismatch(JournalError):
    """A write does not follow what is stored. Nothing of it was stored."""


class WriteRejected(JournalError):
    """A write was certainly not stored, and the journal is otherwise well."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class JournalFull(WriteRejected):
    """There is no room. Deleting events or snapshots makes some."""


class SnapshotError(PersistenceError):
    """A snapshot could not be saved, loaded or deleted."""


class CorruptSnapshot(SnapshotError):
    """One snapshot is damaged. Its number lets recovery try the one before."""

    def __init__(self, persistence_id: str, sequence_nr: int, reason: str) -> None:
        super().__init__(
            "snapshot %d of %r is damaged: %s" % (sequence_nr, persistence_id, reason)
        )
        self.persistence_id = persistence_id
        self.sequence_nr = sequence_nr


class EventsDeleted(JournalError):
    """A replay needs events that were deleted."""

    def __init__(self, persistence_id: str, needed: int, deleted_to: int) -> None:
        super().__init__(
            "%r needs its events from %d on, but those up to %d were deleted"
            % (persistence_id, needed, deleted_to)
        )
        self.deleted_to = deleted_to
