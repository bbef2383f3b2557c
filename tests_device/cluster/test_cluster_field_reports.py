"""Faults that other projects have reported. Two more are among the cluster's tests of
locks and of persistence."""

import errno

from perdure.cluster import TOPIC_KIND, Topology
from perdure.testkit import Probe
from support.clusters import ask, hosts, listen, new_fleet, owned_by


def test_protoactor_go_799_a_join_amid_requests_leaves_one_activation_each():
    fleet = new_fleet()
    futures = []
    for step in range(240):
        if step in (40, 41, 120):
            fleet.add("new%d" % step)
        node = fleet.nodes[step % len(fleet.nodes)]
        futures.append(node.request("tally", str(fleet.below(20)), "where"))
        fleet.run_for(15)
    assert len({fleet.wait(future) for future in futures}) > 3
    fleet.settle()
    for identity in map(str, range(20)):
        assert hosts(fleet, identity) in ([], [ask(fleet, "a", identity, "where")])
    fleet.check()


def test_protoactor_go_1133_members_rejoin_after_an_outage_beyond_every_timeout():
    fleet = new_fleet(idle_timeout_ms=60_000)
    ids = [node.cluster.member(node.name).id for node in fleet.nodes]
    ask(fleet, "a", owned_by("c"), 1)
    fleet.network.loss = 1
    fleet.run_for(180_000)
    assert [node.cluster.members() for node in fleet.nodes] == [["a"], ["b"], ["c"]]
    fleet.network.loss = 0
    assert fleet.settle() <= 2000
    assert [fleet["a"].cluster.member(name).id for name in "abc"] == ids
    assert ask(fleet, "a", owned_by("c"), "where") == "c"


def test_protoactor_dotnet_2112_subscribers_receive_again_after_the_topic_s_reboot():
    fleet = new_fleet()
    topic = owned_by("b", kind=TOPIC_KIND)
    nodes = fleet["c"], fleet.add("laptop", client=True)
    probes = [Probe(node.system) for node in nodes]
    for node, probe in zip(nodes, probes):
        fleet.wait(node.cluster.subscribe(topic, probe.ref))
    for number in range(3):
        fleet["b"].reboot()
        fleet.run_for(100)
        fleet.wait(fleet["a"].cluster.publish(topic, number))
        fleet.run_for(3000)
    assert [probe.messages for probe in probes] == [[0, 1, 2]] * 2


def test_micropython_12842_enomem_from_a_send_is_only_a_lost_frame():
    fleet = new_fleet()
    send = fleet["a"].transport.send

    def flaky(address, frame):
        if not fleet.below(3):
            raise OSError(errno.ENOMEM)
        send(address, frame)

    fleet["a"].transport.send = flaky
    probe = listen(fleet["b"].system, Topology)
    totals = [ask(fleet, "a", owned_by("b"), 1, timeout_ms=9000) for _ in range(20)]
    fleet.run_for(30_000)
    assert totals == list(range(1, 21)) and probe.messages == []
    assert fleet["a"].cluster.core.remote.dropped["unsent"] > 10


def test_micropython_18797_actors_run_while_a_seed_s_name_cannot_be_looked_up():
    names = {}

    def with_names(node):
        node.transport.resolve = lambda at: names.get(at) if "." in at else at

    fleet = new_fleet("a")
    node = fleet.add("b", seeds=["hub.local"], setup=with_names)
    assert fleet.wait(node.request("tally", "x", 1)) == 1
    fleet.run_for(30_000)
    assert node.cluster.members() == ["b"] and node.transport.frames_sent == 0
    names["hub.local"] = "a"
    assert fleet.settle() <= 2000


def test_micropython_17236_erases_that_stall_the_chip_lose_no_member():
    fleet = new_fleet()
    probes = [listen(node.system, Topology) for node in fleet.nodes]
    for node in fleet.nodes:
        node.transport.queue_size = 1
    for _ in range(150):
        for node in fleet.nodes:
            node.stall(45 + fleet.below(356))
        fleet.run_for(401)
    assert [probe.messages for probe in probes] == [[], [], []]
