from perdure import PENDING, Terminated
from perdure.cluster import TOPIC_KIND, Topology
from perdure.remote import RemoteExtensionId
from perdure.testkit import Probe
from support.clusters import ask, hosts, listen, logged, new_fleet, owned_by


def views(fleet):
    return ["".join(node.cluster.members()) for node in fleet.nodes if node.powered]


def id_of(fleet, name):
    return fleet[name].cluster.member(name).id


def test_a_member_has_a_name_an_id_an_address_and_kinds():
    fleet = new_fleet("ab")
    fleet.add("north", address="10.0.0.7:4001")
    fleet.settle()
    north = fleet["a"].cluster.member("north")
    assert (north.name, north.address) == ("north", "10.0.0.7:4001")
    assert north.id == id_of(fleet, "north") and north.id[:6] == "north#"
    assert north.kinds == [TOPIC_KIND, "tally"]
    assert fleet["a"].cluster.member("south") is None


def test_a_newcomer_tells_every_member_at_once():
    fleet = new_fleet("abcdef")
    fleet.add("g")
    assert fleet.run_until(fleet.agrees) < 50


def test_a_member_s_own_host_name_among_the_seeds_is_left_out():
    def with_names(node):
        node.transport.resolve = lambda address: address.split(".")[0]

    fleet = new_fleet("a", settle=False, seeds=["a.local"], setup=with_names)
    assert fleet["a"].started.poll() is None
    fleet.run_for(5000)
    assert fleet["a"].toolbox.logged == []


def test_a_reboot_supersedes_the_old_id_at_once_whatever_the_address():
    fleet = new_fleet("abcde")
    identity = owned_by("e", "abcde")
    fleet.run_for(20_000)  # So the old boot's clock and heartbeat are far ahead.
    for address in "e", "elsewhere", "e", "e":
        old_id = id_of(fleet, "e")
        fleet["e"].power_off()
        fleet["e"].address = address
        fleet["e"].power_on()
        assert fleet.settle() <= 100
        assert id_of(fleet, "e") != old_id
        assert all([old_id in node.cluster.blocked_members() for node in fleet.nodes])
        assert ask(fleet, "c", identity, "where") == "e"


def test_a_member_whose_address_changes_keeps_its_id_and_activations():
    fleet = new_fleet()
    identity = owned_by("c")
    ask(fleet, "a", identity, 1)
    probe = listen(fleet["a"].system, Topology)
    transport = fleet["c"].transport
    transport.close()
    transport.address = "leased anew"
    transport.open(fleet["c"].system)
    fleet.run_for(3000)
    assert ask(fleet, "a", identity, 1) == 2 and probe.messages == []


def test_of_two_members_with_one_name_the_older_leaves_and_says_why():
    fleet = new_fleet()
    older = fleet["c"]
    newer = fleet.add("c", address="twin")
    fleet.run_for(5000)
    assert older.cluster.members() == []
    assert logged(older, "another member has the name 'c'")
    assert fleet["a"].cluster.member("c").id == newer.cluster.member("c").id


def test_blocked_ids_are_gossiped_and_never_come_back():
    fleet = new_fleet("abcd")
    old_id = id_of(fleet, "d")
    fleet.network.cut("d", "c")
    fleet["c"].stall(8000)
    fleet.wait(fleet["d"].cluster.shutdown())
    fleet.run_for(50)
    probe = listen(fleet["a"].system, Topology)
    assert views(fleet) == ["abc", "abc", "abcd", ""]
    fleet.run_for(8100)  # The stalled member wakes, and gossips of the one that left.
    assert views(fleet) == ["abc", "abc", "abc", ""] and probe.messages == []
    assert fleet["c"].cluster.blocked_members() == [old_id]


def test_an_id_that_was_silent_is_blocked_when_its_successor_comes():
    fleet = new_fleet()
    old_id = id_of(fleet, "c")
    fleet["c"].power_off()
    fleet.settle()
    assert fleet["a"].cluster.blocked_members() == []
    fleet["c"].power_on()
    fleet.run_for(1000)
    assert [node.cluster.blocked_members() for node in fleet.nodes] == [[old_id]] * 3


def test_the_block_list_is_bounded():
    fleet = new_fleet("ab")
    ids = []
    for _ in range(36):
        ids.append(id_of(fleet, "b"))
        fleet["b"].reboot()
        fleet.settle()
    assert fleet["a"].cluster.blocked_members() == ids[-32:]
    assert len(fleet["a"].cluster.core.gossiper.peers) == 2


def remote_ref(fleet, asker, owner):
    """A probe on `owner`, and a ref to it on `asker`."""
    probe = Probe(fleet[owner].system)
    fleet[owner].cluster.core.remote.expose("probe", probe.ref)
    return fleet[asker].cluster.core.remote.ref(owner, "probe")


def test_removing_an_old_id_leaves_its_successor_at_the_same_address():
    fleet = new_fleet()
    fleet["c"].reboot()
    fleet.settle()
    watcher = Probe(fleet["a"].system)
    watcher.watch(remote_ref(fleet, "a", "c"))
    topologies = listen(fleet["a"].system, Topology)
    fleet.run_for(30_000)
    assert watcher.messages == topologies.messages == [] and views(fleet) == ["abc"] * 3


def test_a_member_that_leaves_is_terminated_for_those_who_watch_its_actors():
    fleet = new_fleet()
    watcher = Probe(fleet["a"].system)
    watcher.watch(remote_ref(fleet, "a", "c"))
    fleet.run_for(100)
    fleet["c"].cluster.shutdown()
    fleet.run_for(1100)
    assert [type(message) for message in watcher.messages] == [Terminated]


def test_ten_seconds_of_silence_remove_a_member_and_a_heartbeat_restores_it():
    fleet = new_fleet()
    fleet.run_until(lambda: fleet.now_ms >= 2001)  # Just after a round's heartbeats.
    old_id = id_of(fleet, "c")
    fleet.network.partition("c", ["a", "b"])
    fleet.run_for(10_000)
    assert views(fleet) == ["abc"] * 3
    fleet.run_for(1100)
    assert views(fleet) == ["ab", "ab", "c"]
    assert fleet["a"].cluster.blocked_members() == []
    fleet.network.heal()
    assert fleet.settle() <= 2000 and fleet["a"].cluster.member("c").id == old_id


def test_a_member_that_was_stalled_removes_no_peer():
    fleet = new_fleet()
    probe = listen(fleet["c"].system, Topology)
    # So no heartbeats are queued for it during the stall.
    fleet["c"].transport.queue_size = 0
    fleet["c"].stall(60_000)
    fleet.run_for(60_500)
    fleet["c"].transport.queue_size = 16
    fleet.check()
    assert probe.messages == []


def test_a_cut_off_or_deaf_member_disturbs_nobody_else():
    for fault in "partition", "cut":
        fleet = new_fleet("abcd")
        for number in range(16):
            ask(fleet, "a", str(number), 1)
        before = [fleet[name].activations() for name in "abc"]
        del fleet.seen[:]
        getattr(fleet.network, fault)(["a", "b", "c"], "d")
        fleet.run_for(40_000)
        assert views(fleet)[3] == "d" and all(["abc" in v for v in views(fleet)[:3]])
        fleet.network.heal()
        fleet.settle()
        assert [fleet[name].activations() for name in "abc"] == before
        assert fleet.seen == [] and fleet["a"].cluster.blocked_members() == []


def test_a_member_that_leaves_is_blocked_without_waiting():
    fleet = new_fleet()
    old_id = id_of(fleet, "b")
    fleet["b"].cluster.shutdown()
    fleet.run_for(5)
    assert views(fleet) == ["ac", "", "ac"]
    assert fleet["c"].cluster.blocked_members() == [old_id]


def test_a_forced_shutdown_sends_no_notice():
    fleet = new_fleet()
    fleet["b"].cluster.shutdown(graceful=False)
    fleet.run_for(8000)
    assert views(fleet) == ["abc", "", "abc"]
    fleet.settle()
    assert fleet["c"].cluster.blocked_members() == []


def test_boards_start_in_any_order_and_any_seed_may_be_down():
    for order in "abcd", "dcba", "cadb":
        fleet = new_fleet("", seeds=["gone", "a", "b"])
        for name in order:
            fleet.add(name)
            fleet.run_for(4000)
        fleet.settle(10_000)
        assert views(fleet) == ["abcd"] * 4


def test_an_unreachable_seed_is_named_and_the_member_starts_alone():
    fleet = new_fleet("a", settle=False, seeds=["a", "10.0.0.9:4001"])
    early = fleet["a"].request("tally", "x", 1)
    fleet.run_for(2900)
    assert fleet["a"].started.poll() is PENDING and early.poll() is PENDING
    assert fleet.wait(early) == 1 and fleet["a"].started.poll() is None
    fleet.run_for(30_000)
    assert len(logged(fleet["a"], "no answer from the seeds ['10.0.0.9:4001']")) == 1


def test_a_seed_that_turns_out_to_be_the_member_itself_is_not_waited_for():
    def listen_everywhere(node):
        node.system.extension(RemoteExtensionId).address = "0.0.0.0"

    fleet = new_fleet("a", settle=False, setup=listen_everywhere)
    fleet.wait(fleet["a"].started, 250)
    fleet.add("b")
    fleet.run_for(5000)
    assert fleet["b"].cluster.member("a").address == "a"
    assert views(fleet) == ["ab", "ab"] and fleet["a"].toolbox.logged == []


def test_the_join_timeout_starts_only_once_the_link_is_no_longer_pending():
    def slow_wifi(node):
        node.cluster.core.provider.is_link_pending = (
            lambda: node.toolbox.now_ms() < 8000
        )

    fleet = new_fleet("a", settle=False, seeds=["gone"], setup=slow_wifi)
    fleet.wait(fleet["a"].started)
    assert fleet.now_ms == 11_000


def test_a_client_waits_for_its_seed_for_as_long_as_it_takes():
    fleet = new_fleet("", seeds=["a"])
    laptop = fleet.add("laptop", client=True)
    fleet.run_for(20_000)
    assert laptop.started.poll() is PENDING and logged(laptop, "seeds ['a']")
    fleet.add("a")
    fleet.wait(laptop.started, 2000)
    assert laptop.cluster.members() == ["a"]


def test_a_partition_heals_even_when_every_seed_is_gone():
    fleet = new_fleet("abcdef")
    fleet["a"].power_off(), fleet["b"].power_off()
    fleet.network.partition(["c", "d"], ["e", "f"])
    fleet.run_for(120_000)
    assert views(fleet) == ["cd", "cd", "ef", "ef"]
    identity = owned_by("e", "cdef")
    assert ask(fleet, "c", identity, 1) == ask(fleet, "f", identity, 1) == 1
    assert len(hosts(fleet, identity)) == 2
    fleet.network.heal()
    fleet.settle(15_000)
    assert hosts(fleet, identity) == ["e"]


def test_a_member_of_another_cluster_is_not_heard():
    fleet = new_fleet("ab")

    def rename(node):
        node.cluster.core.config.cluster_name = "another"

    fleet.add("c", setup=rename)
    fleet.run_for(5000)
    assert views(fleet) == ["ab", "ab", "c"]
    assert logged(fleet["c"], "same key and cluster name")
