"""The main.py of `make bench-member`. The peers make requests of all three kinds."""

import os

import perdure
from perdure import persistence
from perdure.persistence import PersistentActor, Snapshot


class Meter(PersistentActor):
    if "no-retention" not in os.listdir():
        retention = persistence.Retention(snapshot_every=200)
    litres = 0

    def __init__(self, name: str) -> None:
        self.persistence_id = name

    def receive_command(self, litres: int) -> None:
        self.persist(litres, self.on_stored)

    def on_stored(self, litres: int) -> None:
        self.receive_recover(litres)
        self.reply(self.litres)

    def receive_recover(self, litres: int) -> None:
        self.litres += litres

    def snapshot_state(self) -> int:
        return self.litres

    def receive_snapshot(self, snapshot: Snapshot) -> None:
        self.litres = snapshot.data


class Echo(perdure.Actor):
    def __init__(self, identity: str) -> None:
        pass

    def receive(self, message: object) -> None:
        self.reply(message)


class Relay(Echo):
    """Makes a request of its own, to whichever peer has that identity."""

    def receive(self, identity: object) -> None:
        assert self.sender
        self.system.pipe(
            self.system.cluster.request("peer-echo", identity, identity), self.sender
        )


perdure.boot(
    {"meter": Meter, "echo": Echo, "relay": Relay}, {"meter": lambda _: "board"}
).run_forever()
