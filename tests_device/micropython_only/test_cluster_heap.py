import gc
import sys

from perdure import Actor
from perdure.testkit import Probe
from support.clusters import new_fleet

# Objects are twice the size on the 64-bit unix port.
SCALE = 2 if sys.maxsize > 2**32 else 1


class Echo(Actor):
    def __init__(self, identity):
        pass

    def receive(self, message):
        self.reply(message)


def test_requests_for_ever_new_identities_and_restarts_leak_nothing():
    def run(rounds):
        for _ in range(rounds):
            fleet["c"].reboot()
            fleet.settle()
            fleet["c"].cluster.subscribe("news", Probe(fleet["c"].system).ref)
            for name in "abc" * 5:
                fleet.wait(fleet[name].request("echo", str(fleet.below(1 << 20)), 1))
            fleet.wait(fleet["a"].cluster.publish("news", 1))
        fleet.run_for(70_000)
        for node in fleet.nodes:
            del node.toolbox.logged[:]
        gc.collect()
        return gc.mem_alloc()

    fleet = new_fleet(kinds={"echo": Echo}, idle_timeout_ms=1000)
    settled = run(40)
    assert run(40) - settled <= 1024 * SCALE
