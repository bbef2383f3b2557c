from struct import unpack_from

from perdure import codec
from perdure.cluster import GossipUpdate
from support.checks import raises
from support.clusters import listen, new_fleet


def datagrams_of(node):
    """Returns a list that gets (address, digest entries, items, bytes) for each
    datagram that `node` sends."""
    remote, sent = node.cluster.core.remote, []
    send = remote.send_datagram

    def noting(address, data):
        count, stride = unpack_from("BB", data, 6)
        tail = data[8 + count * stride :]
        sent.append((address, count, codec.decode(tail) if tail else [], len(data)))
        send(address, data)

    remote.send_datagram = noting
    return sent


def keys_sent(sent, address):
    items = [item for to, _, items, _ in sent if to == address for item in items]
    return [item[4] for item in items if item[0] == 2]


def test_each_second_a_member_sends_its_digest_to_three_random_peers():
    fleet = new_fleet("abcdefgh")
    fleet.run_for(10_000)
    sent = datagrams_of(fleet["a"])
    reached = set()
    for _ in range(12):
        fleet.run_for(1000)
        assert len({each[0] for each in sent}) == len(sent) == 3
        assert [each[1:] for each in sent] == [(8, [], 8 + 8 * 12)] * 3
        reached.update([each[0] for each in sent])
        del sent[:]
    assert reached == set("bcdefgh")


def test_heartbeats_bypass_the_ordered_channel():
    fleet = new_fleet()
    fleet.run_for(20_000)
    links = fleet["a"].cluster.core.remote.links.values()
    assert [(link.sequence, link.expected) for link in links] == [(0, 0), (0, 0)]


def test_state_that_does_not_fit_one_datagram_follows_in_later_rounds():
    fleet = new_fleet()
    for node in fleet.nodes:
        for key in "12345678":
            node.cluster.set_state(key, (node.name + key) * 60)
    fleet.run_for(5000)
    sent = datagrams_of(fleet["a"])
    late = fleet.add("late", seeds=["a"])
    fleet.run_for(100)
    assert 1000 < max([each[3] for each in sent]) <= 1150
    assert sum([len(late.cluster.get_state(key)) for key in "12345678"]) < 24
    fleet.run_for(3000)
    for key in "12345678":
        assert late.cluster.get_state(key) == {n: (n + key) * 60 for n in "abc"}


def test_each_member_writes_its_own_keys_and_a_read_gives_everybody_s():
    fleet = new_fleet()
    probe = listen(fleet["c"].system, GossipUpdate)
    fleet["a"].cluster.set_state("level", 1)
    fleet["a"].cluster.set_state("level", (2, "cm"))
    fleet["b"].cluster.set_state("level", 3)
    fleet["b"].cluster.set_state("pump", None)
    fleet.run_for(2000)
    fleet["b"].cluster.set_state("level", 3)
    fleet.run_for(2000)
    for node in fleet.nodes:
        assert node.cluster.get_state("level") == {"a": (2, "cm"), "b": 3}
    assert sorted([(each.member, each.key, each.value) for each in probe.messages]) == [
        ("a", "level", (2, "cm")),
        ("b", "level", 3),
        ("b", "pump", None),
    ]


def test_a_value_never_goes_back_however_frames_are_mixed_up():
    fleet = new_fleet("abcd", seed=3)
    network = fleet.network
    network.loss, network.duplication, network.delay_ms = 0.2, 0.3, (1, 2500)
    probe = listen(fleet["d"].system, GossipUpdate)
    for number in range(60):
        fleet["a"].cluster.set_state("xy"[number % 2], number)
        fleet.run_for(300)
    fleet.run_for(15_000)
    for key, last in ("x", 58), ("y", 59):
        values = [each.value for each in probe.messages if each.key == key]
        assert len(values) > 3 and values == sorted(set(values)) and values[-1] == last


def test_keys_and_values_are_bounded():
    cluster = new_fleet("a")["a"].cluster
    for key in "", "$topology", "k" * 33, 7:
        with raises(ValueError, "a key is text"):
            cluster.set_state(key, 1)
    with raises(ValueError, "up to 128"):
        cluster.set_state("k", bytes(127))
    for key in "123456781":
        cluster.set_state(key, 1)
    with raises(ValueError, "has 8 keys"):
        cluster.set_state("9", 1)


def test_a_peer_gets_an_entry_until_it_acknowledges_it_and_then_no_more():
    fleet = new_fleet("ab")
    fleet["a"].cluster.set_state("old", 1)
    fleet.run_for(4000)
    sent = datagrams_of(fleet["a"])
    fleet["a"].cluster.set_state("new", 2)
    fleet.network.cut("a", "b")
    fleet.run_for(4000)
    assert keys_sent(sent, "b") == ["new"] * 4
    fleet.network.heal()
    fleet.run_for(2000)
    del sent[:]
    fleet.run_for(4000)
    assert keys_sent(sent, "b") == [] and fleet["b"].cluster.get_state("new") == {
        "a": 2
    }


def test_a_departed_member_s_state_is_pruned_and_returns_with_it():
    fleet = new_fleet()
    for node in fleet.nodes:
        node.cluster.set_state("k", node.name)
    fleet.run_for(2000)
    fleet["b"].cluster.shutdown()
    fleet.network.partition("a", "c")
    fleet.run_for(12_000)
    peers = fleet["a"].cluster.core.gossiper.peers.values()
    assert {peer.name: bool(peer.state) for peer in peers} == {"a": True, "c": False}
    assert fleet["a"].cluster.get_state("k") == {"a": "a"}
    fleet.network.heal()
    fleet.run_for(4000)
    assert fleet["a"].cluster.get_state("k") == {"a": "a", "c": "c"}


def test_consensus_holds_when_all_report_one_hash_and_resets_when_they_differ():
    fleet = new_fleet()
    fleet.run_for(3000)
    (first,) = {node.cluster.consensus() for node in fleet.nodes}
    assert first == fleet["a"].cluster.core.member_list.topology_hash
    fleet["c"].stall(4000)
    fleet.add("d")
    fleet.run_for(3000)
    assert fleet["a"].cluster.members() == ["a", "b", "c", "d"]
    assert fleet["a"].cluster.consensus() is None
    fleet.run_for(4000)
    (second,) = {node.cluster.consensus() for node in fleet.nodes}
    assert second not in (None, first)
