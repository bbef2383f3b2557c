"""What a persistent actor's author fills in."""

from perdure.actor.actor import Actor
from perdure.persistence.values import Recovery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.persistence.retention import Retention
    from perdure.persistence.values import Snapshot


class Eventsourced(Actor):
    """The settings and hooks of `PersistentActor`, which is the class to extend."""

    # Names this actor's events in the journal, for good. One actor has it at a time.
    persistence_id = ""
    recovery = Recovery()
    # The attributes that make up the state. Snapshots take and restore them by name.
    snapshot_fields: "tuple[str, ...] | None" = None
    # `snapshot_upgrades[n]` turns a snapshot's data of version n into that of n + 1.
    snapshot_version = 1
    snapshot_upgrades: "dict[int, Callable[[Any], Any]] | None" = None
    retention: "Retention | None" = None
    # Whether an unreadable snapshot may be made up for by replaying every event.
    snapshot_is_optional = False
    # The number of the event being handled, or else of the last one.
    last_sequence_nr = 0

    def receive_command(self, command: "Any") -> None:
        """Handle a message. Change state only in persist handlers."""
        self.unhandled(command)

    def receive_recover(self, event: "Any") -> None:
        """Apply a stored event during recovery."""
        raise NotImplementedError("%s lacks receive_recover" % type(self).__name__)

    def receive_snapshot(self, snapshot: "Snapshot") -> None:
        """Restore state from `snapshot.data`, if there are no `snapshot_fields`."""

    def snapshot_state(self) -> "Any":
        """The data for a snapshot that `retention` takes: by default, the fields."""
        if self.snapshot_fields is None:
            raise NotImplementedError("%s lacks snapshot_state" % type(self).__name__)
        return {name: getattr(self, name) for name in self.snapshot_fields}

    def on_recovery_completed(self) -> None:
        """Runs before the first command, and may persist."""

    def on_recovery_failure(self, error: Exception) -> None:
        """Recovery failed. That is logged, and the actor stops."""

    def on_persist_failure(self, error: Exception, event: "Any") -> None:
        """The event may or may not be stored. That is logged, and the actor stops."""

    def on_persist_rejected(self, error: Exception, event: "Any") -> None:
        """The event was not stored. Runs in place of its handler; the actor goes on."""
        what = "did not store event %d" % self.last_sequence_nr
        self.system.log(self.ref, what, error)

    def on_snapshot_failure(self, error: Exception) -> None:
        """A snapshot could not be saved or loaded."""
        self.system.log(self.ref, "had a snapshot fail", error)


def overrides(actor: Eventsourced, hook: str) -> bool:
    inherited = getattr(type(actor), hook) is getattr(Eventsourced, hook)
    return not inherited or hook in actor.__dict__
