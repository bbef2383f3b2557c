"""Snapshots keep recovery short and the journal small: by declaration, and by hand."""

from perdure import ActorSystem
from perdure.persistence import (
    DeleteMessagesSuccess,
    DeleteSnapshotsSuccess,
    InMemoryJournal,
    InMemorySnapshotStore,
    PersistenceExtensionId,
    PersistentActor,
    Retention,
    SaveSnapshotSuccess,
    Snapshot,
    SnapshotSelectionCriteria,
)

# Very often, so that five events show it.
SNAPSHOT_EVERY = 3


class Declared(PersistentActor):
    """Perdure takes the snapshots, and deletes the old ones and the old events."""

    persistence_id = "declared"
    snapshot_fields = ("total",)
    retention = Retention(SNAPSHOT_EVERY)  # Without this, Perdure chooses when.
    total = 0

    def receive_command(self, command: object) -> None:
        if type(command) is int and command > 0:
            self.persist(command, self.add)
        else:
            self.unhandled(command)

    def add(self, amount: int) -> None:
        self.total += amount

    def receive_recover(self, amount: int) -> None:
        self.add(amount)
        print(self.persistence_id, "replays", amount, "and has", self.total)


class ByHand(PersistentActor):
    persistence_id = "by hand"
    total = 0

    def receive_command(self, command: object) -> None:
        if type(command) is int and command > 0:
            self.persist(command, self.add)
        elif isinstance(command, SaveSnapshotSuccess):
            # Delete only now: until the snapshot is durable, recovery needs the events.
            covered = command.metadata.sequence_nr
            self.delete_messages(covered)
            self.delete_snapshots(SnapshotSelectionCriteria(covered - 1))
        elif not isinstance(command, (DeleteMessagesSuccess, DeleteSnapshotsSuccess)):
            self.unhandled(command)  # After a failure, the next snapshot tries again.

    def add(self, amount: int) -> None:
        self.total += amount
        if self.last_sequence_nr % SNAPSHOT_EVERY == 0:
            self.save_snapshot(self.total)

    def receive_snapshot(self, snapshot: Snapshot) -> None:
        self.total = snapshot.data
        print(self.persistence_id, "starts from", self.total)

    def receive_recover(self, amount: int) -> None:
        self.total += amount
        print(self.persistence_id, "replays", amount, "and has", self.total)


system = ActorSystem()
system.register_extension(
    PersistenceExtensionId(InMemoryJournal(), InMemorySnapshotStore())
)

for kind in Declared, ByHand:
    counter = system.spawn(kind)
    for amount in 1, 2, 3, 4, 5:
        counter.tell(amount)
    system.run_until_idle()

    system.stop(counter)
    system.spawn(kind)
    system.run_until_idle()
