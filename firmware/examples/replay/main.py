"""Persist and replay: a new actor rebuilds its state from its predecessor's events.

The stores are in memory, so each run starts afresh. `perdure.boot()` would give a
system whose stores are on flash.
"""

from perdure import ActorSystem
from perdure.persistence import (
    InMemoryJournal,
    InMemorySnapshotStore,
    PersistenceExtensionId,
    PersistentActor,
)


class Tank(PersistentActor):
    persistence_id = "tank"
    snapshot_fields = ("litres",)
    litres = 0

    def receive_command(self, change: object) -> None:
        # A command may be refused. An event has happened, so it cannot be.
        if type(change) is int and self.litres + change >= 0:
            self.persist(change, self.on_stored)
        else:
            print("refused", change)

    def on_stored(self, change: int) -> None:
        self.litres += change
        print("stored", change, "as event", self.last_sequence_nr)

    def receive_recover(self, change: int) -> None:
        self.litres += change
        print("replayed", change, "while", self.base.state)

    def on_recovery_completed(self) -> None:
        print("the tank holds", self.litres)


system = ActorSystem()
# This starts a JournalActor and a SnapshotActor. Only they ever call the stores.
system.register_extension(
    PersistenceExtensionId(InMemoryJournal(), InMemorySnapshotStore())
)

tank = system.spawn(Tank)
for change in 50, -80, -20:
    tank.tell(change)
system.run_until_idle()

system.stop(tank)
system.spawn(Tank)
system.run_until_idle()
