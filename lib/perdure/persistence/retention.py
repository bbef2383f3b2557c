"""Taking snapshots and releasing old events, so that an actor can run for years."""

from perdure import codec
from perdure.actor.cell import PAUSED
from perdure.actor.messages import Control
from perdure.future import ready
from perdure.persistence import errand, snapshot_schema
from perdure.persistence.claims import Claims
from perdure.persistence.errors import PersistenceError, SnapshotError
from perdure.persistence.snapshot_changes import DeleteSnapshots, save
from perdure.persistence.values import MAX_SEQUENCE_NR, SnapshotSelectionCriteria

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    from perdure.actor.cell import Cell
    from perdure.future import Future
    from perdure.persistence.base import PersistentActorBase
    from perdure.persistence.errand import Errand
    from perdure.persistence.journal_upkeep import DeleteMessagesTo

_MAX_KEPT = 16
# Each holds a copy of the state, so a slow store makes later snapshots wait.
_MAX_SAVING = 3

# Without a `Retention`, a snapshot is due after so many events or bytes of them,
_AUTO_EVENTS = 100
_AUTO_BYTES = 8192
# once they take five times its size, which bounds its share of the wear and the room.
# Where that is over so many bytes, three times will do, to keep replays short.
_AUTO_LONG_REPLAY = 49_152
# What a store adds to an event, roughly.
_EVENT_OVERHEAD = 16
# With less room than this beside two snapshots, one is taken early.
_LOW_ROOM = 4096
# With more, the size of the state does not matter yet.
_AMPLE_ROOM = 81_920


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

    @staticmethod
    def _start(base: "PersistentActorBase") -> "Retainer | None":
        actor, path = base._actor, base._cell.path
        retention = actor.retention
        if retention is not None and not isinstance(retention, Retention):
            raise TypeError("retention must be a Retention, not %r" % (retention,))
        snapshot_schema.check_settings(actor)
        recovery = actor.recovery
        caps = recovery.to_sequence_nr, recovery.replay_max
        latest = recovery.from_snapshot == SnapshotSelectionCriteria.latest()
        if caps == (0, 0) or latest and min(caps) == MAX_SEQUENCE_NR:
            return Retainer(base, retention)
        if retention is None:
            return None  # It only looks at an earlier state, and takes no snapshots.
        raise PersistenceError(
            "%s recovers part of its history, and retention would delete the rest"
            % path
        )


class Retainer:
    """Takes one incarnation's snapshots, and tells its `Claims` what they cover.

    Without a `Retention` it paces itself, and events go only when room is needed.
    """

    _every = 0
    _keep_count = 2
    may_delete = True
    # The numbers of the newest snapshot that was begun, and of the newest that was
    # taken early because the journal was nearly full.
    _attempted_nr = _early_nr = 0
    _size = 0  # Of that snapshot, in bytes.
    _look_at_room = 0  # When so many bytes of events follow it.
    _settled_nr = -1  # The last event after which a snapshot could be taken.
    _recovered_nr = 0
    _last_save: "Future[None]" = ready(None)

    def __init__(
        self, base: "PersistentActorBase", retention: "Retention | None"
    ) -> None:
        self._base = base
        if retention is not None:
            self._every = retention.snapshot_every
            self._keep_count = retention.keep_snapshots
            self.may_delete = retention.delete_events
        self._kept: list[int] = []  # The numbers of durable snapshots, oldest first.
        self._saving: list[int] = []
        claims = Claims.join(base._extension, base._id, self)
        try:
            self._claims = claims
            claims.adopt(self)
        except MemoryError:
            claims.leave(self)
            raise

    def close(self) -> None:
        self._claims.leave(self)

    def restore(self, sequence_nr: int, notes: "dict[str, Any]") -> None:
        self._attempted_nr = sequence_nr
        self._early_nr = notes.get("early", 0)
        self._size = notes.get("size", 0)
        self._kept = (notes.get("kept", []) + [sequence_nr])[-self._keep_count :]

    def tidy(self) -> None:
        """After recovery, make up for what earlier incarnations had no time for."""
        base = self._base
        self._settled_nr = self._recovered_nr = base._applied_nr
        self._cover()
        errand.run(self._delete(), base._cell, "delete old events")
        # Before any command, but not on the deep stack of the recovery.
        base._cell.tell_urgent(Control(self._catch_up, None))

    def _catch_up(self, cell: "Cell", _: None) -> None:
        if not self._base._recovered:
            return
        if not self._every and self._is_due():
            self._snapshot()
        elif self._room_is_short():
            self._snapshot(early=True)

    def after_event(self) -> None:
        base = self._base
        self._settled_nr = number = base._applied_nr
        if self._every:
            due = number // self._every > self._attempted_nr // self._every
        else:
            # An actor that stores a few events and sleeps leaves it to its next start.
            few = _AUTO_EVENTS // 4 if base._event_bytes < _AUTO_BYTES else 4
            due = number - self._recovered_nr >= few and self._is_due()
        if due:
            self._snapshot()
        elif self._uncovered_bytes() >= self._look_at_room and self._room_is_short():
            self._snapshot(early=True)

    def cover_more(self, own_write: bool) -> "Generator[Any, Any, bool]":
        """Part of the journal actor's job when the journal is full: have a snapshot
        cover more events. False if none can, or it is not worth it for another id."""
        base, before = self._base, self._claims.covered_to
        cell = base._cell
        if cell._state & PAUSED or not self._would_free_events():
            return False
        yield self._last_save
        if self._claims.covered_to == before:
            # In the actor's turn, after the handlers of its earlier writes.
            cell.tell_urgent(Control(self._give_way, own_write))
            yield cell.caught_up(urgent=True)
            yield self._last_save
        return self._claims.covered_to > before

    def _give_way(self, cell: "Cell", own_write: bool) -> None:
        base, kept = self._base, self._kept
        if not base._recovered:
            return
        if len(kept) > 1:
            if own_write or kept[-1] - kept[0] > 2 * _AUTO_EVENTS:
                self._kept, self._early_nr = kept[-1:], kept[-1]
                self._cover()
                steps = self._delete_snapshots()
                self._last_save = errand.run(steps, cell, "delete spare snapshots")
        elif self._settled_nr == base._applied_nr > self._claims.covered_to:
            if own_write or self._uncovered_bytes() > self._size + _LOW_ROOM:
                self._snapshot(early=True)

    def delete_once_covered(self, request: "DeleteMessagesTo") -> None:
        """Serve `delete_messages`, without losing the state that the events hold."""
        # A defer, since the caller may be a handler that has yet to apply its event.
        self._base._defer(request, self._cover_and_delete, False)

    def _cover_and_delete(self, request: "DeleteMessagesTo") -> None:
        base = self._base
        last = min(request.to_sequence_nr, base._applied_nr)

        def steps() -> "Errand":
            yield from self._last_save
            if last > max(self._kept or [0]):
                error = SnapshotError("no snapshot of %r covers them" % base._id)
                base._cell.tell_unbounded(request._refusal(error))
            else:
                request.to_sequence_nr = last
                base.journal_actor_ref.tell_unbounded(request)

        if last > max(self._kept + self._saving + [0]):
            self._snapshot()
        errand.run(steps(), base._cell, "delete events")

    def _uncovered_bytes(self) -> int:
        base = self._base
        count = base._applied_nr - self._attempted_nr
        # Rejected events are counted too, but call for no snapshot by themselves.
        return base._event_bytes + count * _EVENT_OVERHEAD if count > 0 else 0

    def _is_due(self) -> bool:
        base, size = self._base, self._size
        count = base._applied_nr - self._attempted_nr
        if count < _AUTO_EVENTS and base._event_bytes < _AUTO_BYTES:
            return False
        return self._uncovered_bytes() > min(5 * size, max(3 * size, _AUTO_LONG_REPLAY))

    def _would_free_events(self) -> bool:
        return self._base._recovered and not self._claims.is_held()

    def _room_is_short(self) -> bool:
        """Whether to take a snapshot early, while it still fits."""
        base, uncovered = self._base, self._uncovered_bytes()
        journal = base._extension._journal._store
        room = journal.room(base._id) if hasattr(journal, "room") else None
        if room is None:
            self._look_at_room = uncovered + _AMPLE_ROOM
            return False
        self._look_at_room = uncovered + max(room // 16, 128)
        if uncovered < 1024 or self._saving or not self._would_free_events():
            return False
        if room < _AMPLE_ROOM and not self._size:
            try:
                self._size = len(codec.encode(base._actor.snapshot_state()))
            except codec.CodecError:
                pass  # The snapshot will fail, and say so.
        each = uncovered // (base._applied_nr - self._attempted_nr)
        held = each * (base._applied_nr - self._claims.covered_to)
        held += len(self._kept) * self._size
        # At about 70% full, which is before a store warns that it is filling.
        low = max(2 * self._size + _LOW_ROOM, held * 2 // 5)
        return room < low and uncovered > self._size + 1024

    def _snapshot(self, early: bool = False) -> None:
        """`early`: room is short, so one snapshot is worth more than spare ones."""
        base, actor = self._base, self._base._actor
        if base._state_in_doubt:
            return self._rebuild_state()
        if len(self._saving) == _MAX_SAVING:
            return
        number = self._attempted_nr = base._applied_nr
        base._event_bytes = self._look_at_room = 0
        keep = 1 if early else self._keep_count
        if early:
            self._early_nr = number
        notes = actor._perdure_notes()
        # Each snapshot lists those kept before it, for the next boot to carry on from.
        kept = (self._kept + self._saving + [number])[-keep:]
        notes["kept"] = kept[:-1]
        if self._every and self._early_nr >= kept[0]:
            notes["early"] = self._early_nr
        answer = errand.Answer()
        try:
            self._size = save(base, number, actor.snapshot_state(), notes, answer)
        except Exception as error:
            answer.future.set_exception(error)
        steps = self._once_saved(answer, number, keep)
        # Noted last: if the heap runs out first, nothing would take it off again.
        self._last_save = errand.run(steps, base._cell, "save a snapshot")
        self._saving.append(number)

    def _rebuild_state(self) -> None:
        """A handler raised and the actor was resumed. A snapshot of that state would
        lose the handler's event for good, so the state is recovered first."""
        base = self._base
        if not base._pending:
            error = PersistenceError("a persist handler raised, and it was resumed")
            base._cell.system.log(base._cell, "restarts before its snapshot", error)
            base._cell.system.supervisor.restart(base._cell, error)

    def _once_saved(self, answer: errand.Answer, number: int, keep: int) -> "Errand":
        cell = self._base._cell
        try:
            yield from answer.future
        except Exception as error:
            cell.tell_urgent(Control(_report_failure, error))
            return
        finally:
            if number in self._saving:
                self._saving.remove(number)
        self._kept = (self._kept + [number])[-keep:]
        self._cover()
        # By itself, since a write that waits for this snapshot holds up the journal.
        errand.run(self._delete(), cell, "delete old events")

    def _cover(self) -> None:
        oldest = self._kept[0] if self._kept else 0
        on_schedule = len(self._kept) == self._keep_count and oldest > self._early_nr
        unwanted = self._every and self.may_delete and on_schedule
        self._claims.cover(self, oldest, oldest if unwanted else 0)

    def _delete(self) -> "Errand":
        yield from self._delete_snapshots()
        # An incarnation that has ended leaves this to its successor, whose recovery
        # may be reading those very events.
        if self._base._recovered:
            yield from self._claims.trim()

    def _delete_snapshots(self) -> "Errand":
        base, kept = self._base, self._kept
        if len(kept) == self._keep_count or kept and kept[0] <= self._early_nr:
            older = SnapshotSelectionCriteria(kept[0] - 1)
            request = DeleteSnapshots(base._id, older, errand.Answer())
            yield from errand.call(base.snapshot_actor_ref, request)


def _report_failure(cell: "Cell", error: Exception) -> None:
    cell.run_hook("on_snapshot_failure", error)
