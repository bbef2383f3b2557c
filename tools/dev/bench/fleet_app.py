"""The member of member_app.py on NATS, built by hand and with no snapshots."""

import gc
import json

from perdure import Actor, ActorSystem, nats
from perdure.cluster import ClusterExtensionConfig, ClusterExtensionId
from perdure.persistence import PersistenceExtensionId, PersistentActor
from perdure.remote import RemoteExtensionId

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_gc: "Any" = gc


class Meter(PersistentActor):
    litres = 0

    def __init__(self, name: str) -> None:
        self.persistence_id = name

    def receive_command(self, litres: int) -> None:
        self.persist(litres, self.receive_recover)
        self.defer(None, lambda _: self.reply(self.litres))

    def receive_recover(self, litres: int) -> None:
        self.litres += litres


class Echo(Actor):
    def __init__(self, identity: str) -> None:
        self.is_relay = identity == "relay"

    def receive(self, message: "Any") -> None:
        if self.is_relay and self.sender:
            system.pipe(cluster.request("peer-echo", message, message), self.sender)
        else:
            self.reply(message)


def read(name: str) -> "Any":
    with open(name) as file:
        return json.load(file)


system = ActorSystem()
client = nats.NatsClient(system, read("perdure.json")["nats"]["servers"])
system.register_extension(
    PersistenceExtensionId(nats.NatsJournal(client), nats.NatsSnapshotStore(client))
)
key = read("perdure.secrets.json")["cluster"]["key"].encode()
system.register_extension(RemoteExtensionId(nats.NatsTransport(client, "board"), key))
config = ClusterExtensionConfig(
    "farm",
    "board",
    {"meter": Meter, "echo": Echo, "relay": Echo},
    {"meter": lambda _: "board"},
    placement_lock=nats.NatsPlacementLock(client),
)
provider = nats.NatsProvider(client)
cluster = system.register_extension(ClusterExtensionId(config, provider))
cluster.start_member()
gc.collect()
_gc.threshold(_gc.mem_free() // 4)
system.run_forever()
