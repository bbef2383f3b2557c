"""Who still needs one persistence id's events, and deleting those that nobody does."""

from perdure.persistence.errand import Answer, call
from perdure.persistence.errors import JournalFull
from perdure.persistence.journal_upkeep import DeleteMessagesTo
from perdure.persistence.snapshot_changes import SaveSnapshot
from perdure.persistence.snapshot_protocol import LoadSnapshot
from perdure.persistence.values import SnapshotMetadata, SnapshotSelectionCriteria

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    from perdure.future import Future
    from perdure.persistence.errand import Errand
    from perdure.persistence.extension import PersistenceExtension
    from perdure.persistence.reader import Reader

    # An outbox's name -> its offset, and whether it lets events be dropped.
    Offsets = dict[str, tuple[int, bool]]

# The outboxes' offsets are a snapshot under this prefix and the id. A snapshot, since
# there is room for a small one when the journal is full; one for all, so that it also
# protects the events of an outbox that has not started yet.
OFFSETS_PREFIX = "$outboxes:"
LONGEST_ID = 255 - len(OFFSETS_PREFIX)


class Claims:
    """Exists for as long as the id has a running actor with retention, or a reader."""

    def __init__(self, extension: "PersistenceExtension", persistence_id: str) -> None:
        self._extension = extension
        self._id = persistence_id
        self._users = 0
        self._deleted_to = 0
        # Up to here, the actor's own snapshots stand in for its events.
        self.covered_to = 0
        self.readers: list[Reader] = []
        self.offsets: Offsets = {}
        self._saved: Offsets | None = None

    @staticmethod
    def join(extension: "PersistenceExtension", persistence_id: str) -> "Claims":
        table = extension._journal._claims
        if persistence_id not in table:
            table[persistence_id] = Claims(extension, persistence_id)
        table[persistence_id]._users += 1
        return table[persistence_id]

    def leave(self) -> None:
        self._users -= 1
        if not self._users:
            del self._extension._journal._claims[self._id]

    def announce_write(self) -> None:
        for reader in self.readers:
            reader._hear_of_write()

    def load(self) -> "Errand":
        snapshot = None
        if self._saved is None and len(self._id.encode()) <= LONGEST_ID:
            latest = SnapshotSelectionCriteria.latest()
            request = LoadSnapshot(OFFSETS_PREFIX + self._id, latest, 1, Answer())
            snapshot = (
                yield from call(self._extension.snapshot_actor, request)
            ).snapshot
        if self._saved is None:
            self._saved = snapshot.data if snapshot else {}
            self.offsets = dict(self._saved)

    def save(self) -> "Errand":
        """Store `offsets` now. The errand waits for that, and deletes what it frees."""
        offsets = dict(self.offsets)
        metadata = SnapshotMetadata(OFFSETS_PREFIX + self._id, 1)
        request = SaveSnapshot(metadata, offsets, Answer())
        self._users += 1
        return self._once_saved(call(self._extension.snapshot_actor, request), offsets)

    def _once_saved(self, saving: "Future[Any]", offsets: "Offsets") -> "Errand":
        failure = None
        try:
            try:
                yield from saving
            except Exception as error:
                failure = error
            # Even unsaved, these were delivered; deleting may be what makes room.
            self._saved = offsets
            yield from self.trim()
        finally:
            self.leave()
        if failure is not None:
            raise failure

    def trim(self) -> "Errand":
        yield from self.load()
        limit = self._needed_after(False)
        if limit > self._deleted_to:
            request = DeleteMessagesTo(self._id, limit, Answer())
            yield from call(self._extension.journal_actor, request)
            self._deleted_to = limit

    def drop_oldest(self, rejection: Exception) -> "Generator[Any, Any, bool]":
        """Part of the journal actor's job: give up some events that only an outbox
        set to `DROP_OLDEST` still needs. False if there are none, or room is not
        what the rejected write lacks."""
        if not isinstance(rejection, JournalFull):
            return False
        limit = self._needed_after(True)
        if self._saved is None or limit <= self._needed_after(False):
            return False
        before = yield "deleted_to", self._id
        step = max(1, (limit - before) // 8)
        # Numbers can be missing, so a step that frees nothing is no reason to give up.
        if before < limit:
            yield "delete_messages_to", self._id, before + step
        return bool((yield "deleted_to", self._id) > before)

    def _needed_after(self, dropping: bool) -> int:
        needs = list((self._saved or {}).values())
        needs += [(reader._offset, reader._may_drop) for reader in self.readers]
        firm = [offset for offset, may_drop in needs if not (dropping and may_drop)]
        return min(firm + [self.covered_to])
