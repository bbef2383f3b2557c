"""The kinds that the tests of fleets run."""

from perdure import Actor
from perdure.persistence import PersistentActor


class Where(Actor):
    def __init__(self, identity):
        self.identity = identity
        self.heard = []

    def receive(self, message):
        self.heard.append(message)
        name = self.system.cluster.core.config.member_name
        self.reply([name, self.identity, len(self.heard)])


class Tank(PersistentActor):
    litres = 0

    def __init__(self, identity):
        self.persistence_id = "tank:" + identity

    def receive_command(self, litres):
        self.persist(litres, self.on_stored)

    def on_stored(self, litres):
        self.receive_recover(litres)
        self.reply([self.system.cluster.core.config.member_name, self.litres])

    def receive_recover(self, litres):
        self.litres += litres


KINDS = {"where": Where, "tank": Tank, "valve": Where}
HOMES = {"valve": lambda identity: identity}
