"""Taking snapshots and releasing old events, so that an actor can run for years."""

from perdure import codec
from perdure.actor.messages import Control
from perdure.future import ready
from perdure.persistence.errors import PersistenceError, SnapshotError
from perdure.persistence.lanes import Reply, ask_store
from perdure.persistence.protocol import DeleteSnapshots
from perdure.persistence.values import MAX_SEQUENCE_NR, SnapshotSelectionCriteria
from perdure.persistence.watermark import Watermark

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    from perdure.actor.cell import Cell
    from perdure.future import Future
    from perdure.persistence.base import PersistentActorBase
    from perdure.persistence.extension import Task
    from perdure.persistence.protocol import DeleteMessagesTo
    from perdure.persistence.snapshot_schema import Notes

_MAX_KEPT = 16
# Each snapshot being saved holds a copy of the state, so further ones are put off.
_MAX_SAVING = 3

# Without a `Retention`, a snapshot is due after this many events or bytes of events,
# provided that they take five times its size. That bounds the snapshots' share of flash
# wear and space.
_AUTO_EVENTS = 100
_AUTO_BYTES = 8192
# Beyond this many bytes three times its size is enough, which keeps replays short.
_LONG_REPLAY_BYTES = 49_152
# What a store adds to an event, roughly.
_EVENT_OVERHEAD_BYTES = 16
# A snapshot is taken early if the journal has less room than two snapshots and this.
_LOW_ROOM_BYTES = 4096
# With more room than this, the size of the state is not worth measuring.
_AMPLE_ROOM_BYTES = 81_920


class Retention:
    """Snapshot at every multiple of `snapshot_every` events and keep the newest
    `keep_snapshots`. With `delete_events`, delete the events that the oldest of those
    covers, unless a reader or an outbox still needs them."""

    def __init__(
        self, snapshot_every: int, keep_snapshots: int = 2, delete_events: bool = True
    ) -> None:
        if type(snapshot_every) is not int or snapshot_every < 1:
            raise ValueError("snapshot_every must be 1 or more")
        if type(keep_snapshots) is not int or not 1 <= keep_snapshots <= _MAX_KEPT:
            raise ValueError("keep_snapshots must be from 1 to %d" % _MAX_KEPT)
        self.snapshot_every = snapshot_every
        self.keep_snapshots = keep_snapshots
        self.delete_events = delete_events


def retainer_for(base: "PersistentActorBase") -> "Retainer | None":
    """Check the settings of an actor with `retention` or `snapshot_fields`."""
    retention, recovery = base._actor.retention, base._actor.recovery
    if retention is not None and not isinstance(retention, Retention):
        raise TypeError("retention must be a Retention, not %r" % (retention,))
    base._schema.prepare()
    caps = recovery.to_sequence_nr, recovery.replay_max
    latest = recovery.from_snapshot == SnapshotSelectionCriteria.latest()
    if caps == (0, 0) or latest and min(caps) == MAX_SEQUENCE_NR:
        return Retainer(base, retention)
    if retention is None:
        return None  # It only looks at an earlier state, and takes no snapshots.
    raise PersistenceError(
        "%s recovers part of its history, and retention would delete the rest"
        % base._cell.path
    )


class Retainer:
    """Takes one incarnation's snapshots, and tells its `Watermark` what they cover.

    Without a `Retention` it chooses when to take snapshots, and events are deleted only
    when space is short.
    """

    _snapshot_every = 0
    _keep_count = 2
    may_delete = True
    # The numbers of the newest snapshot that was begun, and of the newest that was
    # taken early because the journal was nearly full.
    _attempted_nr = _early_nr = 0
    _snapshot_bytes = 0  # The size of the newest snapshot.
    # The journal is next asked for its room once the uncovered events take this much.
    _next_room_check_bytes = 0
    # The last event that ended an atomic write, so that a snapshot may follow it.
    _settled_nr = -1
    _recovered_nr = 0
    _last_save: "Future[None]" = ready(None)

    def __init__(
        self, base: "PersistentActorBase", retention: "Retention | None"
    ) -> None:
        self._base = base
        if retention is not None:
            self._snapshot_every = retention.snapshot_every
            self._keep_count = retention.keep_snapshots
            self.may_delete = retention.delete_events
        self._kept: list[int] = []  # The numbers of durable snapshots, oldest first.
        self._saving: list[int] = []
        watermark = Watermark.join(base._extension, base._id, self)
        try:
            self._watermark = watermark
            watermark.set_retainer(self)
        except MemoryError:
            watermark.leave(self)
            raise

    def close(self) -> None:
        self._watermark.leave(self)

    def restore(self, sequence_nr: int, notes: "Notes") -> None:
        self._attempted_nr = sequence_nr
        self._early_nr = notes.get("early", 0)
        self._snapshot_bytes = notes.get("size", 0)
        self._kept = (notes.get("kept", []) + [sequence_nr])[-self._keep_count :]

    def after_recovery(self) -> None:
        """Do the deletions and the snapshot that earlier incarnations left undone."""
        base = self._base
        self._settled_nr = self._recovered_nr = base._applied_nr
        self._update_watermark()
        self._run(self._delete_old(), "delete old events")
        # Before any command, but not on the deep stack of the recovery.
        base._cell.tell_urgent(Control(self._snapshot_if_overdue, None))

    def _snapshot_if_overdue(self, cell: "Cell", _: None) -> None:
        if not self._base._recovered:
            return
        if not self._snapshot_every and self._is_due():
            self._snapshot()
        elif self._room_is_short():
            self._snapshot(early=True)

    def after_event(self) -> None:
        base, every = self._base, self._snapshot_every
        self._settled_nr = number = base._applied_nr
        if every:
            due = number // every > self._attempted_nr // every
        else:
            # An actor that stores only a few events in each boot takes its snapshot at
            # the next start instead.
            few = _AUTO_EVENTS // 4 if base._event_bytes < _AUTO_BYTES else 4
            due = number - self._recovered_nr >= few and self._is_due()
        if due:
            self._snapshot()
        elif self._uncovered_bytes() >= self._next_room_check_bytes:
            if self._room_is_short():
                self._snapshot(early=True)

    def cover_more(self, own_write: bool) -> "Generator[Any, Any, bool]":
        """Part of the journal actor's job when the journal is full: have a snapshot
        cover more events. False if none can, or it is not worth it for another id."""
        cell, before = self._base._cell, self._watermark.covered_to
        if cell.is_paused() or not self._would_free_events():
            return False
        yield self._last_save
        if self._watermark.covered_to == before:
            # In the actor's turn, after the handlers of its earlier writes.
            cell.tell_urgent(Control(self._release_events, own_write))
            yield cell.caught_up(True)
            yield self._last_save
        return self._watermark.covered_to > before

    def _release_events(self, cell: "Cell", own_write: bool) -> None:
        """Drop all snapshots but the newest, or if there is only that, take a new one."""
        base, kept = self._base, self._kept
        if not base._recovered:
            return
        if len(kept) > 1:
            if own_write or kept[-1] - kept[0] > 2 * _AUTO_EVENTS:
                self._kept, self._early_nr = kept[-1:], kept[-1]
                self._update_watermark()
                task = self._delete_snapshots()
                self._last_save = self._run(task, "delete spare snapshots")
        elif self._settled_nr == base._applied_nr > self._watermark.covered_to:
            worthwhile_bytes = self._snapshot_bytes + _LOW_ROOM_BYTES
            if own_write or self._uncovered_bytes() > worthwhile_bytes:
                self._snapshot(early=True)

    def delete_once_covered(self, request: "DeleteMessagesTo") -> None:
        """Serve `delete_messages`, once a snapshot has the state that the events hold."""
        base = self._base
        last = min(request.to_sequence_nr, base._applied_nr)

        def delete() -> "Task":
            yield from self._last_save
            if last > max(self._kept or [0]):
                error = SnapshotError("no snapshot of %r covers them" % base._id)
                base._cell.tell_unbounded(request._failure(error))
            else:
                request.to_sequence_nr = last
                base._send(request)

        if last > max(self._kept + self._saving + [0]):
            self._snapshot()
        self._run(delete(), "delete events")

    def _run(self, task: "Task", what: str) -> "Future[None]":
        return self._base._extension._run_task(task, self._base._cell, what)

    def _uncovered_bytes(self) -> int:
        """About how much room the events since the newest snapshot take."""
        base = self._base
        count = base._applied_nr - self._attempted_nr
        # `_event_bytes` includes rejected events, which alone call for no snapshot.
        return base._event_bytes + count * _EVENT_OVERHEAD_BYTES if count > 0 else 0

    def _is_due(self) -> bool:
        base, size = self._base, self._snapshot_bytes
        count = base._applied_nr - self._attempted_nr
        if count < _AUTO_EVENTS and base._event_bytes < _AUTO_BYTES:
            return False
        enough_bytes = min(5 * size, max(3 * size, _LONG_REPLAY_BYTES))
        return self._uncovered_bytes() > enough_bytes

    def _would_free_events(self) -> bool:
        return self._base._recovered and not self._watermark.is_protected()

    def _room_is_short(self) -> bool:
        """Whether to take a snapshot early, while it still fits."""
        base, uncovered = self._base, self._uncovered_bytes()
        room: int | None = base._cell.system.journal.room(base._id)
        if room is None:
            self._next_room_check_bytes = uncovered + _AMPLE_ROOM_BYTES
            return False
        self._next_room_check_bytes = uncovered + max(room // 16, 128)
        if uncovered < 1024 or self._saving or not self._would_free_events():
            return False
        if room < _AMPLE_ROOM_BYTES and not self._snapshot_bytes:
            try:
                self._snapshot_bytes = len(codec.encode(base._actor.snapshot_state()))
            except codec.CodecError:
                pass  # The snapshot will fail, and report it.
        size = self._snapshot_bytes
        per_event = uncovered // (base._applied_nr - self._attempted_nr)
        used = per_event * (base._applied_nr - self._watermark.covered_to)
        used += len(self._kept) * size
        # At about 70% full, which is before a store warns that it is filling.
        low = max(2 * size + _LOW_ROOM_BYTES, used * 2 // 5)
        return room < low and uncovered > size + 1024

    def _snapshot(self, early: bool = False) -> None:
        """With `early`, room is short, and no older snapshot is kept beside this one."""
        base, actor = self._base, self._base._actor
        if base._state_in_doubt:
            return self._restart_actor()
        if len(self._saving) == _MAX_SAVING:
            return
        number = self._attempted_nr = base._applied_nr
        base._event_bytes = self._next_room_check_bytes = 0
        keep = 1 if early else self._keep_count
        if early:
            self._early_nr = number
        notes = actor._perdure_notes()
        kept = (self._kept + self._saving + [number])[-keep:]
        notes["kept"] = kept[:-1]
        if self._snapshot_every and self._early_nr >= kept[0]:
            notes["early"] = self._early_nr
        reply = Reply()
        try:
            state = actor.snapshot_state()
            self._snapshot_bytes = base._save_snapshot(number, state, notes, reply)
        except Exception as error:
            reply.future.set_exception(error)
        task = self._once_saved(reply.future, number, keep)
        self._last_save = self._run(task, "save a snapshot")
        # Last: if the heap ran out before the task was started, nothing would remove it.
        self._saving.append(number)

    def _restart_actor(self) -> None:
        """A handler raised and the actor was resumed. A snapshot of that state would
        lose the handler's event for good, so the state is recovered first."""
        cell = self._base._cell
        if not self._base.pending_invocations:
            error = PersistenceError("a persist handler raised, and it was resumed")
            cell.system.log(cell, "restarts before its snapshot", error)
            cell.system.supervisor.restart(cell, error)

    def _once_saved(self, saving: "Future[Any]", number: int, keep: int) -> "Task":
        try:
            yield from saving
        except Exception as error:
            self._base._cell.tell_urgent(Control(_report_failure, error))
            return
        finally:
            if number in self._saving:
                self._saving.remove(number)
        self._kept = (self._kept + [number])[-keep:]
        self._update_watermark()
        # A separate task: a write that waits for this snapshot blocks the id's lane, and
        # deleting needs that lane.
        self._run(self._delete_old(), "delete old events")

    def _update_watermark(self) -> None:
        oldest = self._kept[0] if self._kept else 0
        on_schedule = len(self._kept) == self._keep_count and oldest > self._early_nr
        unwanted = self._snapshot_every and self.may_delete and on_schedule
        self._watermark.set_covered(self, oldest, oldest if unwanted else 0)

    def _delete_old(self) -> "Task":
        yield from self._delete_snapshots()
        # An incarnation that has ended leaves the events to its successor, whose
        # recovery may be reading them.
        if self._base._recovered:
            yield from self._watermark.trim()

    def _delete_snapshots(self) -> "Task":
        base, kept = self._base, self._kept
        if len(kept) == self._keep_count or kept and kept[0] <= self._early_nr:
            older = SnapshotSelectionCriteria(kept[0] - 1)
            request = DeleteSnapshots(base._id, older, Reply())
            yield from ask_store(base.snapshot_actor_ref, request)


def _report_failure(cell: "Cell", error: Exception) -> None:
    cell.run_hook("on_snapshot_failure", error)
