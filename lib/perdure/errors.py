"""The errors of storage, shared by the flash log and by `perdure.persistence`."""


class PersistenceError(Exception):
    """The root of every persistence error."""


class JournalError(PersistenceError):
    """The journal broke, or the outcome of a write is unknown."""


class SequenceMismatch(JournalError):
    """A write does not follow what is stored. Nothing of it was stored."""


class WriteRejected(JournalError):
    """A write was certainly not stored, and the journal is still usable."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class JournalFull(WriteRejected):
    """There is no room. Deleting events or snapshots makes some."""


class SnapshotError(PersistenceError):
    """A snapshot could not be saved, loaded or deleted."""
