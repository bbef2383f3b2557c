"""A member with no persistence, which leaves room for its code in a 160 KB heap."""

import json

from perdure import Actor, ActorSystem
from perdure.cluster import ClusterExtensionConfig, ClusterExtensionId, SeedProvider
from perdure.remote import RemoteExtensionId, UdpTransport


def read(name):
    with open(name) as file:
        return json.load(file)


class Tally(Actor):
    def __init__(self, field):
        pass

    def receive(self, message):
        self.reply({"on": settings["node_name"]})


settings = read("perdure.json")
own, key = settings["cluster"], read("perdure.secrets.json")["cluster"]["key"]
system = ActorSystem()
transport = UdpTransport(own["host"], own["port"])
system.register_extension(RemoteExtensionId(transport, key.encode()))
config = ClusterExtensionConfig(
    own["name"],
    settings["node_name"],
    {"tally": Tally},
    gossip_interval_ms=own["gossip_interval_ms"],
    heartbeat_expiry_ms=own["heartbeat_expiry_ms"],
)
cluster = system.register_extension(
    ClusterExtensionId(config, SeedProvider(own["seeds"]))
)
cluster.start_member()
system.run_forever()
