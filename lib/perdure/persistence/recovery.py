"""From a persistent actor's start to its first command: permit, snapshot, replay."""

from perdure import codec
from perdure.actor.messages import Control
from perdure.actor.ref import ActorRef, check_returned
from perdure.future import keepable
from perdure.persistence import snapshot_schema
from perdure.persistence.errors import (
    CorruptSnapshot,
    EventsDeleted,
    JournalError,
    PersistenceError,
)
from perdure.persistence.eventsourced import overrides
from perdure.persistence.journal_protocol import (
    JournalMessage,
    RecoverySuccess,
    ReplayedMessage,
    ReplayMessages,
)
from perdure.persistence.snapshot_protocol import (
    LoadSnapshot,
    LoadSnapshotFailed,
    LoadSnapshotResult,
)
from perdure.persistence.state import PersistentActorState
from perdure.persistence.values import MAX_SEQUENCE_NR, SnapshotSelectionCriteria

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.persistence.base import PersistentActorBase
    from perdure.persistence.values import Snapshot

_OLDER_SNAPSHOTS_TRIED = 3
_PERMIT = "permit"
_CHECK_PROGRESS = "check progress"


class RecoveryPermits:
    """Limits how many actors recover at once, lest a reboot exhaust the heap."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._queue: list[Recoverer] = []  # The first `limit` hold the permits.

    def request(self, recoverer: "Recoverer") -> None:
        # In both methods the queue changes last, in case the heap runs out.
        if len(self._queue) < self._limit:
            recoverer.prompt(_PERMIT)
        self._queue.append(recoverer)

    def release(self, recoverer: "Recoverer") -> None:
        place = self._queue.index(recoverer)
        if place < self._limit < len(self._queue):
            self._queue[self._limit].prompt(_PERMIT)
        del self._queue[place]


class Recoverer:
    """One recovery. It starts when it is made, and is let go when it ends."""

    _event_nr = 0  # Of the event being applied.
    # A snapshot that waits while the events after it are read for their versions.
    _inspected: "Snapshot | None" = None
    # Why the snapshot was passed over, if it does not fit the class.
    _outdated: "Exception | None" = None

    def __init__(self, base: "PersistentActorBase") -> None:
        self._base = base
        self._actor: Any = base._actor
        self._system = base._cell.system
        self._settings = base._actor.recovery
        self._request: Any = None
        self._alarm: Any = None
        self._progress_ms = 0
        self._unreadable: list[Exception] = []
        base._extension._permits.request(self)

    def prompt(self, what: str) -> None:
        """Have `receive(what)` called in the actor's own turn."""
        self._base._cell.tell_urgent(
            Control(lambda cell, what: self.receive(what), what)
        )

    def receive(self, message: "Any") -> None:
        base = self._base
        if base._recoverer is not self:
            return
        self._actor.sender = None
        try:
            if type(message) is RecoverySuccess and self._inspected is None:
                self._request = None
            elif message is _CHECK_PROGRESS:
                return self._check_progress()
            else:
                self._advance(message)
                self._progress_ms = self._system.toolbox.now_ms()
                return
        except Exception as error:
            error = keepable(error)
            self.close()
            what, cause = self._explain(error)
            return base._give_up(what, cause, "on_recovery_failure")
        self.close()
        if self._outdated:
            what = "replayed every event, in place of a snapshot"
            self._system.log(base._cell, what, self._outdated)
        base._complete_recovery(message.highest_sequence_nr)

    def close(self) -> None:
        base = self._base
        extension = base._extension
        if base._recoverer is not self:
            return
        if self._alarm is not None:
            self._system.scheduler.cancel(self._alarm)
        if type(self._request) is ReplayMessages:
            extension._journal._abandon(self._request)
        elif self._request is not None:
            extension._snapshots._abandon(self._request)
        # Last, so that this is repeated if the heap runs out.
        extension._permits.release(self)
        base._recoverer = None

    def _advance(self, message: "Any") -> None:
        kind = type(message)
        if kind is ReplayedMessage:
            self._apply(message.persistent)
        elif message is _PERMIT:
            self._base._move_to(PersistentActorState.RecoveryStarted)
            self._progress_ms = self._system.toolbox.now_ms()
            self._check_progress()
            self._load_snapshot(self._settings.to_sequence_nr)
        elif kind is LoadSnapshotResult:
            self._take_snapshot(message.snapshot)
        elif kind is RecoverySuccess:
            self._take_snapshot(self._inspected)
        elif kind is LoadSnapshotFailed:
            self._do_without(message.cause)
        else:
            raise message.cause

    def _load_snapshot(self, to_sequence_nr: int) -> None:
        base, criteria = self._base, self._settings.from_snapshot
        if self._starts_empty() and not self._unreadable:
            criteria, to_sequence_nr = SnapshotSelectionCriteria(), MAX_SEQUENCE_NR
        if criteria.min_sequence_nr > min(criteria.max_sequence_nr, to_sequence_nr):
            self._take_snapshot(None)
        else:
            request = LoadSnapshot(base._id, criteria, to_sequence_nr, base._cell)
            self._request = base._send(base.snapshot_actor_ref, request)

    def _starts_empty(self) -> bool:
        """`Recovery.none()`, where retention still needs to know what it has kept."""
        return self._base._retainer is not None and not self._settings.to_sequence_nr

    def _take_snapshot(self, snapshot: "Snapshot | None") -> None:
        actor, base = self._actor, self._base
        if self._starts_empty():
            if snapshot and base._retainer:
                notes = snapshot_schema.notes_of(snapshot)
                number = notes.get("applied", snapshot.metadata.sequence_nr)
                base._retainer.restore(number, notes)
            return self._replay(whole=False)
        if snapshot is None:
            if self._unreadable and not actor.snapshot_is_optional:
                raise self._unreadable[0]
            # Retention deletes only what a snapshot covers, so that one has been lost.
            lost = base._retainer is not None and not actor.snapshot_is_optional
            return self._replay(whole=lost or bool(self._unreadable))
        if actor.snapshot_fields is None and not overrides(actor, "receive_snapshot"):
            self._withdraw_mark()
            return self._replay(whole=True)
        first = snapshot_schema.first_event_to_inspect(actor, snapshot)
        if first and self._inspected is None:
            self._inspected = snapshot
            return self._request_events(first, False)
        self._inspected = None
        try:
            snapshot_schema.upgrade(base, snapshot)
        except snapshot_schema.OutdatedSnapshot as error:
            return self._rebuild_instead_of(snapshot, error)
        actor.last_sequence_nr = snapshot.metadata.sequence_nr
        if actor.snapshot_fields is None:
            check_returned(actor.receive_snapshot(snapshot))
        else:
            for name in actor.snapshot_fields:
                setattr(actor, name, snapshot.data[name])
        base._restore(snapshot.metadata)
        self._replay(whole=bool(self._unreadable) or actor.snapshot_fields is not None)

    def _rebuild_instead_of(self, snapshot: "Snapshot", error: Exception) -> None:
        """Replay every event, in place of a snapshot that no longer fits the class."""
        # One that the actor saved by itself may hold more than its events do.
        derived = "kept" in snapshot_schema.notes_of(snapshot)
        if not (derived or self._actor.snapshot_is_optional):
            raise error
        self._outdated = error
        self._replay(whole=True)

    def _withdraw_mark(self) -> None:
        """An earlier version of the class may have left its events expendable."""
        base = self._base
        if hasattr(base._extension._journal._store, "mark_expendable"):
            request = JournalMessage()
            request.persistence_id = base._id
            request.call = "mark_expendable", base._id, 0
            nobody: Any = ActorRef()
            nobody.tell_urgent = lambda outcome: None
            request.sender = nobody
            base.journal_actor_ref.tell_unbounded(request)

    def _do_without(self, error: Exception) -> None:
        self._actor.on_snapshot_failure(error)
        self._unreadable.append(error)
        if not isinstance(error, CorruptSnapshot):
            self._unreadable[0] = error
        elif len(self._unreadable) <= _OLDER_SNAPSHOTS_TRIED:
            return self._load_snapshot(error.sequence_nr - 1)
        self._take_snapshot(None)

    def _replay(self, whole: bool) -> None:
        """`whole`: fail if events are missing, rather than replay the rest."""
        self._base._move_to(PersistentActorState.Recovering)
        self._request_events(self._base._applied_nr + 1, whole)

    def _request_events(self, first: int, whole: bool) -> None:
        base, settings = self._base, self._settings
        last = settings.to_sequence_nr
        request = ReplayMessages(
            base._id, first, last, settings.replay_max, base._cell, whole
        )
        self._request = base._send(base.journal_actor_ref, request)

    def _apply(self, event: "Any") -> None:
        base, number = self._base, event.sequence_nr
        self._event_nr = number
        try:
            data = event.encoded_payload()
            payload = codec.decode(data, self._rebuild_object)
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

    def _rebuild_object(self, name: str, version: int, fields: "Any") -> object:
        self._base._event_classes.setdefault(name, version)
        return codec.rebuild(name, version, fields)

    def _explain(self, error: Exception) -> "tuple[str, Exception]":
        what = "could not recover"
        if self._outdated and isinstance(error, EventsDeleted):
            error = self._outdated
        elif self._event_nr and not isinstance(error, MemoryError):
            where = self._base._id, self._event_nr
            what += (
                " at event %d (if no change of the code can apply it, `perdure repair "
                "--skip %s:%d` leaves it out)" % (where[1:] + where)
            )
        return what, error

    def _check_progress(self) -> None:
        limit_ms = self._base._extension._recovery_timeout_ms
        due_ms = self._progress_ms + limit_ms
        if self._system.toolbox.now_ms() >= due_ms:
            raise PersistenceError(
                "recovery of %r made no progress for %d ms" % (self._base._id, limit_ms)
            )
        self._alarm = self._system.scheduler.at(due_ms, self.prompt, _CHECK_PROGRESS)
