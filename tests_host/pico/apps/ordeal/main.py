"""Takes the library down its deepest paths at the first boot, and recovers later."""

import os

import perdure
from perdure.device import flash_store
from perdure.persistence import PersistentActor, Retention

EVENTS = 40
# `run_until_idle` does not wait for a write whose next step is a millisecond away.
recoveries = []


class Hoarder(PersistentActor):
    """Its large events come and go, and soon fill every block."""

    persistence_id = "hoarder"
    retention = Retention(snapshot_every=8, keep_snapshots=1)
    total = 0

    def receive_command(self, command):
        if command == "fail":
            raise ValueError("on purpose")
        self.persist({"n": command, "more": [bytes(1800)]}, self.receive_recover)

    def receive_recover(self, event):
        self.total += event["n"]

    def snapshot_state(self):
        return self.total

    def receive_snapshot(self, snapshot):
        self.total = snapshot.data

    def on_recovery_completed(self):
        print("hoarder recovered", self.total)
        recoveries.append(self.persistence_id)


class Keeper(PersistentActor):
    """Its small events stay, so that no block is freed unless they are moved."""

    persistence_id = "keeper"
    total = 0

    def receive_command(self, command):
        self.persist(command, self.receive_recover)

    def receive_recover(self, event):
        self.total += event

    def on_recovery_completed(self):
        print("keeper recovered", self.total)
        recoveries.append(self.persistence_id)


system = perdure.boot(journal_kib=64)
hoarder, keeper = system.spawn(Hoarder, "hoarder"), system.spawn(Keeper, "keeper")
while len(recoveries) < 2:
    system.run_for(10)
if "perdure-crashes.jsonl" not in os.listdir():
    for number in range(1, EVENTS + 1):
        hoarder.tell(number)
        if number % 2:
            keeper.tell(number)
        system.run_until_idle()
    hoarder.tell("fail")
    while len(recoveries) < 3:
        system.run_for(10)
    # Each block has held events of the keeper, so only compaction can have freed it.
    print("has compacted:", sum(flash_store().usage().erase_counts) > 16)
print("done")
