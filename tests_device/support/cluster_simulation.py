"""One seed's run of a fleet under every fault, and what must hold afterwards.

micropython tests_device/support/cluster_simulation.py FIRST_SEED LAST_SEED
"""

import sys
from binascii import crc32

from perdure import PENDING, Actor
from perdure.cluster import ClusterError
from perdure.persistence import InMemoryJournal, InMemorySnapshotStore, PersistentActor
from perdure.testkit import Fleet, Probe


class Ledger(PersistentActor):
    """Stores what it is sent and replies with its number. None asks for all of it."""

    def __init__(self, identity):
        self.persistence_id = identity
        self.events = []

    def receive_recover(self, event):
        self.events.append(event)

    def receive_command(self, command):
        if command is None:
            self.reply(self.events)
        else:
            self.persist(command, self.stored)

    def stored(self, event):
        self.events.append(event)
        self.reply(len(self.events))


def shared_stores():
    journal = InMemoryJournal()
    journal.shared = True
    return journal, InMemorySnapshotStore()


class Echo(Actor):
    def __init__(self, runs):
        self.runs = runs

    def receive(self, message):
        self.runs.append(message)
        self.reply(message)


def simulate(seed):
    """Returns a checksum of every frame sent, and how many requests were answered."""
    runs, requests, probes, checksum = [], [], {}, [0]

    def listen(node):
        probes[node.name] = Probe(node.system)
        node.cluster.subscribe("news", probes[node.name].ref)

    def work(node):
        number = len(requests)
        choice = fleet.below(8)
        if choice == 0:
            node.cluster.publish("news", (fleet.now_ms, node.name))
            return
        if choice < 3:
            kind, identity = "ledger", names[fleet.below(len(names))]
        else:
            kind, identity = "echo", str(fleet.below(10))
        future = node.request(kind, identity, number)
        requests.append((kind, identity, number, future))

    def tap(source, destination, frame):
        checksum[0] = crc32(frame, checksum[0])

    names = list("abcdef"[: 3 + seed % 4])
    # Ledgers live on their homes' flash, or roam on one journal that all share.
    where = {"homes": {"ledger": lambda identity: identity}, "flash_blocks": 8}
    if seed % 3 == 2:
        where = {"stores": shared_stores()}
    kinds = {"echo": lambda identity: Echo(runs), "ledger": Ledger}
    fleet = Fleet(names, seed, kinds=kinds, setup=listen, **where)
    if seed % 2:
        fleet.add("laptop", client=True, kinds={}, homes={}, flash_blocks=0)
    fleet.network.tap = tap
    fleet.shake(40_000, work)
    fleet.check()

    assert len(set(runs)) == len(runs), "an echo ran twice"
    ledgers = {}
    for number, name in enumerate(names):
        node = fleet.nodes[(number + 1) % len(fleet.nodes)]
        ledgers[name] = fleet.wait(node.request("ledger", name, None))
        if "stores" in where:
            # Without a lock, an activation may not know of a rival's events yet.
            replay = where["stores"][0].replay_messages(name, 1, 1000, 1000)
            stored = [event.payload for event in replay.poll()]
            assert stored[: len(ledgers[name])] == ledgers[name], "a journal forked"
            ledgers[name] = stored
    stored = [event for name in names for event in ledgers[name]]
    assert len(set(stored)) == len(stored), "an event is stored twice"
    answered = 0
    for kind, identity, number, future in requests:
        try:
            reply = future.poll()
        except ClusterError as error:
            assert error.may_have_run or number not in stored + runs, error
            continue
        if reply is not PENDING:  # Its caller lost power.
            answered += 1
            if kind == "ledger":
                assert ledgers[identity][reply - 1] == number, "an event is lost"
            else:
                assert reply == number, "a reply went to the wrong request"

    fleet.wait(fleet.nodes[-1].cluster.publish("news", "all clear"))
    fleet.run_for(100)
    for name, probe in probes.items():
        assert probe.messages[-1:] == ["all clear"], name + " is not subscribed"
    return checksum[0], answered


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        print(seed, *simulate(seed))
