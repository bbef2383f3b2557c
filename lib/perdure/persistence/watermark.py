"""The retention watermark: how far one id's events may be deleted, and deleting them.

Events are needed by the actor until a snapshot covers them, by running readers until
those have read them, and by outboxes, running or not, until those have sent them.
"""

from collections import namedtuple

from perdure.future import Future
from perdure.persistence.errors import JournalFull, PersistenceError
from perdure.persistence.lanes import Reply, ask_store
from perdure.persistence.protocol import LoadSnapshot, RunJob, SaveSnapshot
from perdure.persistence.values import (
    MAX_SEQUENCE_NR,
    OFFSETS_PREFIX,
    SnapshotMetadata,
    SnapshotSelectionCriteria,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    from perdure.persistence.extension import PersistenceExtension, Task
    from perdure.persistence.reader import Reader
    from perdure.persistence.retention import Retainer

MAX_OUTBOX_ID_BYTES = 255 - len(OFFSETS_PREFIX)
# How many events are deleted at a time, for a write that found the journal full.
_MAX_DROPPED = 128

# The last event that an outbox has forwarded, whether it is set to `DROP_OLDEST`, and its
# `Forwarded.origin` or None. It is stored as a tuple, perhaps without the origin.
OutboxOffset = namedtuple("OutboxOffset", ("sequence_nr", "may_drop", "origin"))


class Watermark:
    """One id's watermark. It exists while the id has an actor with retention, or a
    reader."""

    retainer: "Retainer | None" = None
    # The actor's snapshots cover its events up to here.
    covered_to = 0
    # Its `Retention` wants them deleted up to here, even if there is room.
    _unwanted_to = 0
    _may_delete = True
    # The last number given to the journal's `mark_expendable`, if any.
    _expendable_to: "int | None" = None
    # Until a recovery has completed, an earlier boot's `mark_expendable` stays in force,
    # unless a new outbox needs the events below it.
    _covered_is_known = _outbox_is_new = False

    def __init__(self, extension: "PersistenceExtension", persistence_id: str) -> None:
        self._extension = extension
        self._id = persistence_id
        self._users: list[object] = []
        self._deleted_to = 0
        self.readers: list[Reader] = []
        # By the outbox's name: as they are now, and as last saved (None until loaded).
        self.offsets: dict[str, OutboxOffset] = {}
        self._saved: dict[str, OutboxOffset] | None = None

    @staticmethod
    def join(
        extension: "PersistenceExtension", persistence_id: str, user: object
    ) -> "Watermark":
        """The id's watermark, which is kept until each `user` has left."""
        table = extension._journal._watermarks
        watermark = table.get(persistence_id) or Watermark(extension, persistence_id)
        watermark._users.append(user)
        table[persistence_id] = watermark
        return watermark

    def leave(self, user: "Any") -> None:
        """Allocates nothing, and is harmless if repeated."""
        if self.retainer is user:
            self.retainer = None
        if user in self.readers:
            self.readers.remove(user)
        if user in self._users:
            self._users.remove(user)
            if not self._users:
                del self._extension._journal._watermarks[self._id]

    def set_retainer(self, retainer: "Retainer") -> None:
        """An incarnation is about to recover, perhaps from an older snapshot."""
        self.retainer, self._may_delete = retainer, retainer.may_delete
        self.covered_to = self._unwanted_to = 0
        self._covered_is_known = False

    def set_covered(
        self, retainer: "Retainer", covered_to: int, unwanted_to: int
    ) -> None:
        if self.retainer is retainer:
            self.covered_to, self._unwanted_to = covered_to, unwanted_to
            self._covered_is_known = True

    def notify_readers(self) -> None:
        for reader in self.readers:
            reader._on_write()

    def load_offsets(self) -> "Task":
        """Read the saved offsets, unless that has been done."""
        stored: dict[str, Any] = {}
        if self._saved is None and len(self._id.encode()) <= MAX_OUTBOX_ID_BYTES:
            latest = SnapshotSelectionCriteria.latest()
            request = LoadSnapshot(OFFSETS_PREFIX + self._id, latest, 1, Reply())
            result = yield from ask_store(self._extension.snapshot_actor, request)
            if result.snapshot:
                stored = result.snapshot.data
        if self._saved is None:
            saved = {}
            for name in stored:
                saved[name] = OutboxOffset(*(tuple(stored[name]) + (None,))[:3])
            self.offsets, self._saved = dict(saved), saved

    def save_offsets(self) -> "Task":
        """Store `offsets` now. The task waits for that, and deletes what it frees."""
        offsets = dict(self.offsets)
        metadata = SnapshotMetadata(OFFSETS_PREFIX + self._id, 1)
        data = {name: tuple(offset) for name, offset in offsets.items()}
        request = SaveSnapshot(metadata, data, Reply())
        saving = ask_store(self._extension.snapshot_actor, request)
        task = self._once_offsets_saved(saving, offsets)
        self._users.append(saving)
        return task

    def _once_offsets_saved(
        self, saving: "Future[Any]", offsets: "dict[str, OutboxOffset]"
    ) -> "Task":
        failure = None
        try:
            try:
                yield from saving
            except Exception as error:
                failure = error
            protected_after = self._protected_after()
            # Even if saving failed: these events were sent, and deleting them may be
            # what makes room.
            self._saved = offsets
            self._outbox_is_new = self._protected_after() < protected_after
            yield from self.trim()
        finally:
            self._outbox_is_new = False
            self.leave(saving)
        if failure is not None:
            raise failure

    def trim(self) -> "Task":
        """Delete the events that nobody needs, and mark those that are expendable."""
        yield from self.load_offsets()
        unneeded_to, expendable_to = self._limits()
        if unneeded_to > self._deleted_to or expendable_to != self._expendable_to:
            # The job works the limits out again, since a reader may start while it waits.
            request = RunJob(self._id, self._apply_limits, Reply())
            yield from ask_store(self._extension.journal_actor, request)

    def is_protected(self) -> bool:
        """Whether the events that a new snapshot would cover have to stay anyway."""
        return self._protected_after() <= self.covered_to

    def make_room(
        self, rejection: Exception, for_id: str
    ) -> "Generator[Any, Any, bool]":
        """Part of the journal actor's job: give up a few of the oldest events, for a
        rejected write of `for_id`. False if none can be deleted, or the rejection is not
        `JournalFull`."""
        if not isinstance(rejection, JournalFull):
            return False
        try:
            if self._saved is None:
                yield Future(self.load_offsets())
            if (yield from self._delete_oldest()):
                return True
            retainer = self.retainer
            if retainer and (yield from retainer.cover_more(for_id == self._id)):
                return (yield from self._delete_oldest())
        except PersistenceError as error:
            what = "could not make room in %r" % self._id
            self._extension._system.log(self._extension.journal_actor, what, error)
        return False

    def _delete_oldest(self) -> "Generator[Any, Any, bool]":
        _, expendable_to = self._limits()
        if expendable_to != self._expendable_to:
            # A journal that implements `mark_expendable` deletes just as many as it needs.
            yield from self._apply_limits()
            return True
        limit = min(self.covered_to, self._protected_after())
        before = yield "deleted_to", self._id
        if before >= limit:
            return False
        step = max(1, min((limit - before) // 16, _MAX_DROPPED))
        yield "delete_messages_to", self._id, before + step
        return bool((yield "deleted_to", self._id) > before)

    def _apply_limits(self) -> "Generator[Any, Any, None]":
        unneeded_to, expendable_to = self._limits()
        if expendable_to != self._expendable_to:
            self._expendable_to = None  # Unknown, if the call fails.
            yield "mark_expendable", self._id, expendable_to
            self._expendable_to = expendable_to
        if unneeded_to > self._deleted_to:
            yield "delete_messages_to", self._id, unneeded_to
            self._deleted_to = unneeded_to

    def _limits(self) -> "tuple[int, int | None]":
        """The last event to delete now, and the last that may be evicted when space is
        short."""
        sent = [offset.sequence_nr for offset in (self._saved or {}).values()]
        unwanted_to = min(sent + [self._unwanted_to])
        unneeded_to = min([reader.offset for reader in self.readers] + [unwanted_to])
        if not (self._covered_is_known or self._outbox_is_new):
            return unneeded_to, self._expendable_to
        # A backlog is not expendable even with `DROP_OLDEST`, so that the journal first
        # deletes the events that no outbox needs.
        expendable_to = min(sent + [self.covered_to, self._protected_after()])
        # If retention deletes them anyway, a mark would only cost a write per snapshot.
        return unneeded_to, expendable_to if expendable_to > unwanted_to else 0

    def _protected_after(self) -> int:
        """The events after this number stay, even if writes are then refused."""
        lowest, may_delete = MAX_SEQUENCE_NR, self._may_delete
        for offset in (self._saved or {}).values():
            if offset.may_drop:
                may_delete = True  # `DROP_OLDEST` overrides `delete_events=False`.
            else:
                lowest = min(lowest, offset.sequence_nr)
        return lowest if may_delete else 0
