"""What can go wrong between an actor and its storage.

Those that the flash log raises too are defined below this package, in `perdure.errors`.
"""

from perdure.errors import JournalError as JournalError
from perdure.errors import JournalFull as JournalFull
from perdure.errors import PersistenceError as PersistenceError
from perdure.errors import SequenceMismatch as SequenceMismatch
from perdure.errors import SnapshotError as SnapshotError
from perdure.errors import WriteRejected as WriteRejected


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


def value_taken(persistence_id: str) -> PersistenceError:
    return PersistenceError(
        "%r is the name of a counter, dict or log, so no actor can have it as its "
        "persistence_id" % persistence_id
    )
