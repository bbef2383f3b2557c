"""Who still needs one persistence id's events, and deleting those that nobody does."""

from perdure.future import Future
from perdure.persistence.errand import Answer, call
from perdure.persistence.errors import JournalFull, PersistenceError
from perdure.persistence.journal_protocol import JournalMessage, JournalResponse
from perdure.persistence.snapshot_changes import SaveSnapshot
from perdure.persistence.snapshot_protocol import LoadSnapshot
from perdure.persistence.values import (
    MAX_SEQUENCE_NR,
    SnapshotMetadata,
    SnapshotSelectionCriteria,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    from perdure.persistence.errand import Errand
    from perdure.persistence.extension import PersistenceExtension
    from perdure.persistence.journal_protocol import WriteMessages
    from perdure.persistence.reader import Reader
    from perdure.persistence.retention import Retainer

    # An outbox's name -> its offset, whether it lets events be dropped, and perhaps
    # its origin.
    Offsets = dict[str, tuple[Any, ...]]

# The outboxes' offsets are a snapshot under this prefix and the id. A snapshot, since
# there is room for a small one when the journal is full; one for all, so that it also
# protects the events of an outbox that has not started yet.
OFFSETS_PREFIX = "$outboxes:"
LONGEST_ID = 255 - len(OFFSETS_PREFIX)
# At a time, for a write that found the journal full.
_MAX_DROPPED = 128


class Claims:
    """Exists for as long as the id has a running actor with retention, or a reader."""

    retainer: "Retainer | None" = None
    # Up to here, the actor's own snapshots stand in for its events,
    covered_to = 0
    # and up to here its `Retention` wants them deleted, even if there is room.
    _unwanted_to = 0
    _may_delete = True
    # Until a recovery has completed, the mark of an earlier boot stays as it is, unless
    # a new outbox needs the events below it.
    _covered_is_known = _outbox_is_new = False
    _mark: "int | None" = None  # What the journal was last told is expendable.

    def __init__(self, extension: "PersistenceExtension", persistence_id: str) -> None:
        self._extension = extension
        self._id = persistence_id
        self._users: list[object] = []
        self._deleted_to = 0
        self.readers: list[Reader] = []
        self.offsets: Offsets = {}
        self._saved: Offsets | None = None

    @staticmethod
    def join(
        extension: "PersistenceExtension", persistence_id: str, user: object
    ) -> "Claims":
        table = extension._journal._claims
        claims = table.get(persistence_id) or Claims(extension, persistence_id)
        claims._users.append(user)
        table[persistence_id] = claims
        return claims

    def leave(self, user: object) -> None:
        """Allocates nothing, and is harmless if repeated."""
        if self.retainer is user:
            self.retainer = None
        if user in self._users:
            self._users.remove(user)
            if not self._users:
                del self._extension._journal._claims[self._id]

    def adopt(self, retainer: "Retainer") -> None:
        """An incarnation is about to recover, perhaps from an older snapshot."""
        self.retainer, self._may_delete = retainer, retainer.may_delete
        self.covered_to = self._unwanted_to = 0
        self._covered_is_known = False

    def cover(self, retainer: "Retainer", covered_to: int, unwanted_to: int) -> None:
        if self.retainer is retainer:
            self.covered_to, self._unwanted_to = covered_to, unwanted_to
            self._covered_is_known = True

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
        saving = call(self._extension.snapshot_actor, request)
        steps = self._once_saved(saving, offsets)
        self._users.append(saving)
        return steps

    def _once_saved(self, saving: "Future[Any]", offsets: "Offsets") -> "Errand":
        failure = None
        try:
            try:
                yield from saving
            except Exception as error:
                failure = error
            held_after = self._held_after()
            # Even unsaved, these were delivered; deleting may be what makes room.
            self._saved = offsets
            self._outbox_is_new = self._held_after() < held_after
            yield from self.trim()
        finally:
            self._outbox_is_new = False
            self.leave(saving)
        if failure is not None:
            raise failure

    def trim(self) -> "Errand":
        """Delete the events that nobody needs, and mark those that may make way."""
        yield from self.load()
        unneeded, mark = self._limits()
        if unneeded > self._deleted_to or mark != self._mark:
            yield from call(self._extension.journal_actor, _Trim(self))

    def is_held(self) -> bool:
        """Whether the very events that a new snapshot would free have to stay."""
        return self._held_after() <= self.covered_to

    def make_room(
        self, rejection: Exception, write: "WriteMessages"
    ) -> "Generator[Any, Any, bool]":
        """Part of the journal actor's job: give up a few of the oldest events for a
        rejected write of any id. False if none can go, or room is not what it lacks."""
        if not isinstance(rejection, JournalFull):
            return False
        try:
            if self._saved is None:
                yield Future(self.load())
            if (yield from self._delete_oldest()):
                return True
            own_write = write.persistence_id == self._id
            if self.retainer and (yield from self.retainer.cover_more(own_write)):
                return (yield from self._delete_oldest())
        except PersistenceError as error:
            system = self._extension._system
            what = "could not make room in %r" % self._id
            system.log(self._extension.journal_actor, what, error)
        return False

    def _delete_oldest(self) -> "Generator[Any, Any, bool]":
        if self._limits()[1] != self._mark:
            # A journal that heeds the mark knows best how many must go.
            yield from self._apply_limits()
            return True
        limit = min(self.covered_to, self._held_after())
        before = yield "deleted_to", self._id
        if before >= limit:
            return False
        step = max(1, min((limit - before) // 16, _MAX_DROPPED))
        yield "delete_messages_to", self._id, before + step
        return bool((yield "deleted_to", self._id) > before)

    def _apply_limits(self) -> "Generator[Any, Any, None]":
        unneeded, mark = self._limits()
        if mark != self._mark:
            self._mark = None
            # A store need not extend `Journal`.
            if hasattr(self._extension._journal._store, "mark_expendable"):
                yield "mark_expendable", self._id, mark
            self._mark = mark
        if unneeded > self._deleted_to:
            yield "delete_messages_to", self._id, unneeded
            self._deleted_to = unneeded

    def _limits(self) -> "tuple[int, int | None]":
        """Up to where events go now, and up to where they go when room is needed."""
        offsets = [entry[0] for entry in (self._saved or {}).values()]
        unwanted = min(offsets + [self._unwanted_to])
        unneeded = min([reader._offset for reader in self.readers] + [unwanted])
        # A backlog that may be dropped is not marked: mere history must go before it.
        expendable = min(offsets + [self.covered_to, self._held_after()])
        if not (self._covered_is_known or self._outbox_is_new):
            return unneeded, self._mark
        # Where deleting keeps pace, a mark would only cost a write for each snapshot.
        return unneeded, expendable if expendable > unwanted else 0

    def _held_after(self) -> int:
        """The events after this number stay, even if writes are refused for it."""
        saved = (self._saved or {}).values()
        # `delete_events=False` gives way only to an outbox set to `DROP_OLDEST`.
        if not (self._may_delete or any(entry[1] for entry in saved)):
            return 0
        offsets: list[int] = [entry[0] for entry in saved if not entry[1]]
        return min(offsets + [MAX_SEQUENCE_NR])


class _Trim(JournalMessage):
    """Takes its limits when it is served, since a reader may start while it waits."""

    def __init__(self, claims: Claims) -> None:
        self.persistence_id = claims._id
        self.sender = Answer()
        self._claims = claims

    def _serve(self) -> "Generator[Any, Any, JournalResponse]":
        yield from self._claims._apply_limits()
        return JournalResponse()
