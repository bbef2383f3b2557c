"""An outbox reaches another node as docs/cluster.md describes."""

from perdure import Actor, codec
from perdure.persistence import Confirmed, Forwarded, Outbox, PersistentActor
from perdure.testkit import Fleet


class Sum(PersistentActor):
    snapshot_fields = ("total",)
    total = 0

    def __init__(self, identity):
        self.persistence_id = identity

    def receive_recover(self, number):
        self.total += number

    def receive_command(self, command):
        if isinstance(command, Forwarded):
            self.persist_once(command, command.payload, self.receive_recover)
        elif command == "total?":
            self.reply(self.total)
        else:
            self.persist(command, self.receive_recover)


class Relay(Actor):
    def receive(self, forwarded):
        request = self.system.cluster.request("sum", "billing", forwarded)
        self.system.pipe(request, self.sender)


def test_each_event_takes_effect_once_through_a_partition_and_reboots():
    def start_meter():
        system = fleet["a"].system
        meter, relay = system.spawn(lambda: Sum("meter")), system.spawn(Relay)
        system.spawn(lambda: Outbox("meter", relay))
        return meter

    codec.register(Forwarded)
    codec.register(Confirmed)
    try:
        options = {"kinds": {"sum": Sum}, "homes": {"sum": lambda _: "b"}}
        fleet = Fleet(["a", "b"], **options)
        fleet.settle()
        meter = start_meter()
        meter.tell(1)
        fleet.run_for(1000)
        fleet.network.partition("a", "b")
        meter.tell(20)
        fleet.run_for(30_000)
        fleet["a"].reboot()
        fleet["b"].reboot()
        start_meter().tell(300)
        fleet.network.heal()
        fleet.run_for(60_000)
        assert fleet.wait(fleet["b"].request("sum", "billing", "total?")) == 321
    finally:
        codec.unregister(Forwarded)
        codec.unregister(Confirmed)
