"""From a persistent actor's start to its first command: permit, claim, snapshot, replay."""

from perdure import codec
from perdure.actor.messages import Control
from perdure.actor.ref import check_returned
from perdure.future import keepable
from perdure.persistence import protocol
from perdure.persistence.errors import (
    CorruptSnapshot,
    EventsDeleted,
    JournalError,
    PersistenceError,
    value_taken,
)
from perdure.persistence.lanes import Reply
from perdure.persistence.snapshot_schema import OutdatedSnapshot, notes_of
from perdure.persistence.state import PersistentActorState
from perdure.persistence.values import MAX_SEQUENCE_NR, SnapshotSelectionCriteria

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.scheduler import Alarm
    from perdure.persistence.base import PersistentActorBase
    from perdure.persistence.values import PersistentRepr, Snapshot

_OLDER_SNAPSHOTS_TRIED = 3
_PERMIT = "permit"
_CHECK_PROGRESS = "check progress"


class RecoveryPermits:
    """Limits how many actors recover at once, so that a reboot cannot exhaust the heap."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._queue: list[Recoverer] = []  # The first `limit` hold the permits.

    def request(self, recoverer: "Recoverer") -> None:
        # In both methods the queue changes last, in case the heap runs out.
        if len(self._queue) < self._limit:
            recoverer.tell(_PERMIT)
        self._queue.append(recoverer)

    def release(self, recoverer: "Recoverer") -> None:
        place = self._queue.index(recoverer)
        if place < self._limit < len(self._queue):
            self._queue[self._limit].tell(_PERMIT)
        del self._queue[place]


class Recoverer:
    """One recovery. It starts when it is made, and is dropped when it ends."""

    _event_nr = 0  # Of the event being applied.
    # A shared journal's `deleted_to` at the moment when the id was claimed.
    _deleted_to_at_claim = MAX_SEQUENCE_NR
    # A snapshot that waits while the events after it are read for their versions.
    _inspected: "Snapshot | None" = None
    # Why the snapshot was passed over, if it does not fit the class.
    _outdated: "Exception | None" = None

    def __init__(self, base: "PersistentActorBase") -> None:
        self._base = base
        self._actor: Any = base._actor
        self._system = base._cell.system
        self._settings = base._actor.recovery
        self._read: protocol.StoreRequest | None = None  # The pending read, if any.
        self._alarm: Alarm | None = None
        self._progress_ms = 0
        self._unreadable: list[Exception] = []  # The errors of loading snapshots.
        base._extension._permits.request(self)

    def tell(self, message: str) -> None:
        """Have `receive(message)` called in the actor's own turn."""
        control = Control(lambda cell, message: self.receive(message), message)
        self._base._cell.tell_urgent(control)

    def receive(self, message: "Any") -> None:
        """Take a store actor's response, or what `tell` has sent."""
        base = self._base
        if base._recoverer is not self:
            return
        self._actor.sender = None
        try:
            if message is _CHECK_PROGRESS:
                return self._check_progress()
            self._system.starting_actor = base._cell
            if not self._advance(message):
                self._progress_ms = self._system.toolbox.now_ms()
                return
        except Exception as error:
            error = keepable(error)
            self.close()
            what, cause = self._explain(error)
            return base._stop_for_failure(what, cause, "on_recovery_failure")
        finally:
            self._system.starting_actor = None
        self._read = None
        self.close()
        if self._outdated:
            self._system.log(
                base._cell,
                "replayed every event, in place of a snapshot",
                self._outdated,
            )
        base._complete_recovery(message.highest_sequence_nr)

    def close(self) -> None:
        base = self._base
        extension = base._extension
        if base._recoverer is not self:
            return
        self._system.scheduler.cancel(self._alarm)
        if type(self._read) is protocol.LoadSnapshot:
            extension._snapshots._abandon(self._read)
        elif self._read is not None:
            extension._journal._abandon(self._read)
        # Last, so that all of this is repeated if the heap runs out.
        extension._permits.release(self)
        base._recoverer = None

    def _advance(self, message: "Any") -> bool:
        """Take the step that `message` allows. True once every event is applied."""
        base, kind = self._base, type(message)
        if kind is protocol.ReplayedMessage:
            self._apply(message.persistent)
        elif message is _PERMIT:
            self._start()
        elif kind is protocol.JobResult:  # The id is claimed.
            self._deleted_to_at_claim = message.value
            base._writer_prefix = base._extension._writer_prefix
            self._load_snapshot(self._settings.to_sequence_nr)
        elif kind is protocol.LoadSnapshotResult:
            self._restore(message.snapshot)
        elif kind is protocol.LoadSnapshotFailed:
            self._try_older_snapshot(message.cause)
        elif message.cause is not None:
            raise message.cause
        elif self._inspected is None:  # RecoverySuccess, or HighestSequenceNr.
            return True
        else:
            self._restore(self._inspected)
        return False

    def _start(self) -> None:
        base = self._base
        base._move_to(PersistentActorState.RecoveryStarted)
        self._progress_ms = self._system.toolbox.now_ms()
        self._check_progress()
        if self._system.journal.shared:
            # Earlier writers are fenced off first, so that none can add events after the
            # replay.
            name, writer_uuid = base._id, base._writer_uuid
            base._send(
                protocol.journal_call(
                    name, base._cell, "claim_writer", name, writer_uuid
                )
            )
        else:
            self._load_snapshot(self._settings.to_sequence_nr)

    def _load_snapshot(self, to_sequence_nr: int) -> None:
        base, criteria = self._base, self._settings.from_snapshot
        if self._needs_only_notes() and not self._unreadable:
            criteria, to_sequence_nr = SnapshotSelectionCriteria(), MAX_SEQUENCE_NR
        if criteria.min_sequence_nr > min(criteria.max_sequence_nr, to_sequence_nr):
            self._restore(None)
        else:
            self._read = base._send(
                protocol.LoadSnapshot(base._id, criteria, to_sequence_nr, base._cell)
            )

    def _needs_only_notes(self) -> bool:
        """True for `Recovery.none()` with retention, which must know what it has kept."""
        return self._base._retainer is not None and not self._settings.to_sequence_nr

    def _try_older_snapshot(self, error: Exception) -> None:
        self._actor.on_snapshot_failure(error)
        self._unreadable.append(error)
        if not isinstance(error, CorruptSnapshot):
            self._unreadable[0] = error
        elif len(self._unreadable) <= _OLDER_SNAPSHOTS_TRIED:
            return self._load_snapshot(error.sequence_nr - 1)
        self._restore(None)

    def _restore(self, snapshot: "Snapshot | None") -> None:
        """Apply the snapshot if it fits the actor, and go on to the events."""
        actor, base = self._actor, self._base
        if self._needs_only_notes():
            if snapshot and base._retainer:
                notes = notes_of(snapshot)
                number = notes.get("applied", snapshot.metadata.sequence_nr)
                base._retainer.restore(number, notes)
            return self._replay(whole=False)
        if snapshot is None:
            if self._unreadable and not actor.snapshot_is_optional:
                raise self._unreadable[0]
            # Retention deletes only what a snapshot covers. So if events are missing,
            # that snapshot has been lost.
            retained = base._retainer is not None and not actor.snapshot_is_optional
            return self._replay(whole=retained or bool(self._unreadable))
        fields = actor.snapshot_fields
        if fields is None and not actor._perdure_overrides("receive_snapshot"):
            # An earlier version of the class may have marked its events as expendable.
            name = base._id
            base._send(protocol.journal_call(name, Reply(), "mark_expendable", name, 0))
            return self._replay(whole=True)
        first = base._schema.first_event_to_inspect(snapshot)
        if first and self._inspected is None:
            self._inspected = snapshot
            return self._request_events(first, False)
        self._inspected = None
        try:
            base._schema.upgrade(snapshot)
        except OutdatedSnapshot as error:
            # Retention's snapshots follow from the events. One saved by hand may not.
            if not ("kept" in notes_of(snapshot) or actor.snapshot_is_optional):
                raise
            self._outdated = error
            return self._replay(whole=True)
        actor.last_sequence_nr = snapshot.metadata.sequence_nr
        if fields is None:
            check_returned(actor.receive_snapshot(snapshot))
        else:
            for name in fields:
                setattr(actor, name, snapshot.data[name])
        base._restore_notes(snapshot.metadata.sequence_nr, notes_of(snapshot))
        self._replay(whole=bool(self._unreadable) or fields is not None)

    def _replay(self, whole: bool) -> None:
        """With `whole`, missing events fail the recovery rather than being skipped."""
        base = self._base
        base._move_to(PersistentActorState.Recovering)
        # Events deleted since the claim were deleted by the old writer, for a snapshot
        # that came too late for this recovery. Skipping them would lose state.
        whole = whole or self._deleted_to_at_claim <= base._applied_nr
        self._request_events(base._applied_nr + 1, whole)

    def _request_events(self, first: int, whole: bool) -> None:
        base, settings = self._base, self._settings
        last = settings.to_sequence_nr
        self._read = base._send(
            protocol.ReplayMessages(
                base._id, first, last, settings.replay_max, base._cell, whole
            )
            if last
            else protocol.GetHighestSequenceNr(base._id, 0, base._cell)
        )

    def _apply(self, event: "PersistentRepr") -> None:
        base, number = self._base, event.sequence_nr
        if event.writer_uuid.startswith("$"):
            raise value_taken(base._id)
        self._event_nr = number
        try:
            data = event.encoded_payload()
            payload = codec.decode(data, base._schema.rebuild)
        except codec.CodecError as error:
            raise JournalError("event %d of %r: %s" % (number, base._id, error))
        if self._inspected is None:
            base._event_bytes += len(data)
            base._applied_nr = self._actor.last_sequence_nr = number
            if (result := self._actor.receive_recover(payload)) is not None:
                check_returned(result)
            if event.metadata is not None:
                base._note_received(event.metadata)
        self._event_nr = 0

    def _explain(self, error: Exception) -> "tuple[str, Exception]":
        """What to log for a failed recovery, and the error to report."""
        what = "could not recover"
        if self._outdated and isinstance(error, EventsDeleted):
            error = self._outdated
        elif self._event_nr and not isinstance(error, MemoryError):
            what += (
                " at event %d (if no change of the code can apply it, `perdure repair "
                "--skip %s:%d` leaves it out)"
                % (self._event_nr, self._base._id, self._event_nr)
            )
        return what, error

    def _check_progress(self) -> None:
        limit_ms = self._base._extension._recovery_timeout_ms
        due_ms = self._progress_ms + limit_ms
        if self._system.toolbox.now_ms() >= due_ms:
            raise PersistenceError(
                "recovery of %r made no progress for %d ms" % (self._base._id, limit_ms)
            )
        self._alarm = self._system.scheduler.at(due_ms, self.tell, _CHECK_PROGRESS)
