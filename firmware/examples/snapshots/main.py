"""Snapshots keep recovery short and the journal small: by hand, and by declaration."""

from perdure import ActorSystem
from perdure.persistence import (
    InMemoryJournal,
    InMemorySnapshotStore,
    PersistenceExtensionId,
    PersistentActor,
    Retention,
    SaveSnapshotSuccess,
    Snapshot,
)


class Counter(PersistentActor):
    total = 0

    def receive_command(self, command: object) -> None:
        if isinstance(command, int):
            self.persist(command, self.add)

    def add(self, amount: int) -> None:
        self.total += amount

    def receive_snapshot(self, snapshot: Snapshot) -> None:
        self.total = snapshot.data
        print(self.persistence_id, "starts from", self.total)

    def receive_recover(self, amount: int) -> None:
        self.add(amount)
        print(self.persistence_id, "replays", amount, "and has", self.total)


class ByHand(Counter):
    persistence_id = "by hand"

    def receive_command(self, command: object) -> None:
        if isinstance(command, SaveSnapshotSuccess):
            # Not before now: until the snapshot is durable, the events are all there is.
            self.delete_messages(command.metadata.sequence_nr)
        elif command == "snapshot":
            self.save_snapshot(self.total)
        else:
            super().receive_command(command)


class Declared(Counter):
    """Perdure takes the snapshots, and deletes the old ones and the old events."""

    persistence_id = "declared"
    retention = Retention(snapshot_every=2)

    def snapshot_state(self) -> int:
        return self.total


system = ActorSystem()
system.register_extension(
    PersistenceExtensionId(InMemoryJournal(), InMemorySnapshotStore())
)

for kind in ByHand, Declared:
    counter = system.spawn(kind)
    for command in 1, 2, 3, "snapshot", 4, 5:
        counter.tell(command)
    system.run_until_idle()

    system.stop(counter)
    system.spawn(kind)
    system.run_until_idle()
