"""Taking snapshots and deleting old events, so that an actor can run for years."""

from perdure.actor.lifecycle import run_hook
from perdure.actor.messages import Control
from perdure.persistence import errand
from perdure.persistence.claims import Claims
from perdure.persistence.errors import PersistenceError
from perdure.persistence.recovery import overrides
from perdure.persistence.snapshot_changes import DeleteSnapshots, save
from perdure.persistence.values import MAX_SEQUENCE_NR, SnapshotSelectionCriteria

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.persistence.base import PersistentActorBase
    from perdure.persistence.errand import Errand

_MAX_KEPT = 16
# Each holds a copy of the state, so a slow store makes later snapshots wait.
_MAX_SAVING = 3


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

    def _start(self, base: "PersistentActorBase") -> "Retainer":
        for hook in "snapshot_state", "receive_snapshot":
            if not overrides(base._actor, hook):
                raise PersistenceError(
                    "%s declares retention, so it needs %s()" % (base._cell.path, hook)
                )
        recovery = base._actor.recovery
        caps = recovery.to_sequence_nr, recovery.replay_max
        latest = recovery.from_snapshot == SnapshotSelectionCriteria.latest()
        if caps != (0, 0) and not (latest and min(caps) == MAX_SEQUENCE_NR):
            raise PersistenceError(
                "%s recovers part of its history, and retention would delete the rest"
                % base._cell.path
            )
        return Retainer(base, self)


class Retainer:
    """Carries out one incarnation's `Retention`."""

    def __init__(self, base: "PersistentActorBase", retention: Retention) -> None:
        self._base = base
        self._retention = retention
        self._claims = Claims.join(base._extension, base._id)
        self._claims.covered_to = 0
        self._kept: list[int] = []  # The numbers of durable snapshots, oldest first.
        self._saving: list[int] = []
        self._attempted_nr = 0

    def close(self) -> None:
        self._claims.leave()

    def restore(self, sequence_nr: int, notes: "dict[str, Any]") -> None:
        self._attempted_nr = sequence_nr
        self._kept = notes.get("kept", [])
        self._keep(sequence_nr, self._retention.keep_snapshots)

    def tidy(self) -> None:
        """Delete what an incarnation that ended right after its snapshot left."""
        if len(self._kept) == self._retention.keep_snapshots:
            errand.run(self._delete(), self._base._cell, "delete old events")

    def after_event(self) -> None:
        every = self._retention.snapshot_every
        if self._base._applied_nr // every > self._attempted_nr // every:
            self._snapshot(self._retention.keep_snapshots)

    def make_room(self) -> None:
        """The journal is full: one snapshot, now, is worth more than spare ones."""
        if self._saving or not self._retention.delete_events:
            return
        if self._kept and self._kept[-1] >= self._base._stored_nr:
            self._keep(self._kept.pop(), 1)
            errand.run(self._delete(), self._base._cell, "delete old events")
        else:
            self._snapshot(1)

    def _snapshot(self, keep: int) -> None:
        if len(self._saving) == _MAX_SAVING:
            return
        base, actor = self._base, self._base._actor
        number = self._attempted_nr = base._applied_nr
        notes = actor._perdure_notes()
        # Each snapshot lists those kept before it, for the next boot to carry on from.
        notes["kept"] = (self._kept + self._saving + [number])[-keep:-1]
        answer = errand.Answer()
        save(base, number, actor.snapshot_state(), notes, answer)
        self._saving.append(number)
        steps = self._once_saved(answer, number, keep)
        errand.run(steps, base._cell, "delete old events")

    def _once_saved(self, answer: errand.Answer, number: int, keep: int) -> "Errand":
        try:
            yield from answer.future
        except Exception as error:
            self._base._cell._answer(Control(_report_failure, error))
            return
        finally:
            self._saving.remove(number)
        self._keep(number, keep)
        if len(self._kept) == keep:
            yield from self._delete()

    def _keep(self, number: int, count: int) -> None:
        self._kept = (self._kept + [number])[-count:]
        if len(self._kept) == count and self._retention.delete_events:
            self._claims.covered_to = self._kept[0]

    def _delete(self) -> "Errand":
        base = self._base
        older = SnapshotSelectionCriteria(self._kept[0] - 1)
        request = DeleteSnapshots(base._id, older, errand.Answer())
        yield from errand.call(base.snapshot_actor_ref, request)
        # An incarnation that has ended leaves this to its successor, whose recovery
        # may be reading those very events.
        if base._recovered and self._retention.delete_events:
            yield from self._claims.trim()


def _report_failure(cell: "Any", error: Exception) -> None:
    run_hook(cell, "on_snapshot_failure", error)
