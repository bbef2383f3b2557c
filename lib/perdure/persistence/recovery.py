"""From a persistent actor's start to its first command: permit, snapshot, replay."""

from perdure.actor.messages import Control
from perdure.actor.ref import check_returned
from perdure.codec import CodecError
from perdure.persistence.errors import CorruptSnapshot, JournalError, PersistenceError
from perdure.persistence.eventsourced import Eventsourced
from perdure.persistence.journal_protocol import (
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
        self._queue.append(recoverer)
        if len(self._queue) <= self._limit:
            recoverer.prompt(_PERMIT)

    def release(self, recoverer: "Recoverer") -> None:
        place = self._queue.index(recoverer)
        del self._queue[place]
        if place < self._limit <= len(self._queue):
            self._queue[self._limit - 1].prompt(_PERMIT)


class Recoverer:
    """One recovery. It starts when it is made, and is let go when it ends."""

    def __init__(self, base: "PersistentActorBase") -> None:
        self._base = base
        self._actor: Any = base._actor
        self._system = base._cell._system
        self._settings = base._actor.recovery
        self._request: Any = None
        self._alarm: Any = None
        self._progress_ms = 0
        self._unreadable: list[Exception] = []
        base._extension._permits.request(self)

    def prompt(self, what: str) -> None:
        """Have `receive(what)` called in the actor's own turn."""
        self._base._cell._answer(Control(lambda cell, what: self.receive(what), what))

    def receive(self, message: "Any") -> None:
        base = self._base
        if base._recoverer is not self:
            return
        self._actor.sender = None
        try:
            if type(message) is RecoverySuccess:
                self._request = None
            elif message is _CHECK_PROGRESS:
                return self._check_progress()
            else:
                self._advance(message)
                self._progress_ms = self._system.toolbox.now_ms()
                return
        except Exception as error:
            self.close()
            return base._give_up("could not recover", error, "on_recovery_failure")
        self.close()
        base._complete_recovery(message.highest_sequence_nr)

    def close(self) -> None:
        base = self._base
        extension = base._extension
        if base._recoverer is not self:
            return
        base._recoverer = None
        extension._permits.release(self)
        if self._alarm is not None:
            self._system._scheduler.cancel(self._alarm)
        if type(self._request) is ReplayMessages:
            extension._journal._abandon(self._request)
        elif self._request is not None:
            extension._snapshots._abandon(self._request)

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
        elif kind is LoadSnapshotFailed:
            self._do_without(message.cause)
        else:
            raise message.cause

    def _load_snapshot(self, to_sequence_nr: int) -> None:
        base, criteria = self._base, self._settings.from_snapshot
        if criteria.min_sequence_nr > min(criteria.max_sequence_nr, to_sequence_nr):
            self._take_snapshot(None)
        else:
            request = LoadSnapshot(base._id, criteria, to_sequence_nr, base._cell)
            self._request = base._send(base.snapshot_actor_ref, request)

    def _take_snapshot(self, snapshot: "Snapshot | None") -> None:
        actor = self._actor
        if snapshot is None and self._unreadable and not actor.snapshot_is_optional:
            raise self._unreadable[0]
        if snapshot is None or not overrides(actor, "receive_snapshot"):
            return self._replay(whole=snapshot is not None or bool(self._unreadable))
        actor.last_sequence_nr = snapshot.metadata.sequence_nr
        check_returned(actor.receive_snapshot(snapshot))
        self._base._restore(snapshot.metadata)
        self._replay(whole=bool(self._unreadable))

    def _do_without(self, error: Exception) -> None:
        self._actor.on_snapshot_failure(error)
        self._unreadable.append(error)
        if not isinstance(error, CorruptSnapshot):
            self._unreadable[0] = error
        elif len(self._unreadable) <= _OLDER_SNAPSHOTS_TRIED:
            return self._load_snapshot(error.sequence_nr - 1)
        self._take_snapshot(None)

    def _replay(self, whole: bool) -> None:
        """`whole`: a snapshot was passed over, so deleted events would be missed."""
        base, settings = self._base, self._settings
        base._move_to(PersistentActorState.Recovering)
        first, last = base._applied_nr + 1, settings.to_sequence_nr
        request = ReplayMessages(
            base._id, first, last, settings.replay_max, base._cell, whole
        )
        self._request = base._send(base.journal_actor_ref, request)

    def _apply(self, event: "Any") -> None:
        number = self._actor.last_sequence_nr = event.sequence_nr
        try:
            payload = event.payload
        except CodecError as error:
            raise JournalError("event %d of %r: %s" % (number, self._base._id, error))
        self._base._applied_nr = number
        if (result := self._actor.receive_recover(payload)) is not None:
            check_returned(result)
        if event.metadata is not None:
            self._base._note_received(event.metadata)

    def _check_progress(self) -> None:
        limit_ms = self._base._extension._recovery_timeout_ms
        due_ms = self._progress_ms + limit_ms
        if self._system.toolbox.now_ms() >= due_ms:
            raise PersistenceError(
                "recovery of %r made no progress for %d ms" % (self._base._id, limit_ms)
            )
        self._alarm = self._system._scheduler.at(due_ms, self.prompt, _CHECK_PROGRESS)


def overrides(actor: Eventsourced, hook: str) -> bool:
    inherited = getattr(type(actor), hook) is getattr(Eventsourced, hook)
    return not inherited or hook in actor.__dict__
