from perdure.cluster import (
    ClusterError,
    ClusterEvent,
    MemberList,
    MetricsDisabled,
    StartupMode,
)
from perdure.remote import BlockListProvider
from support.checks import raises
from support.clusters import HandProvider, Part, Solo, member, owned_by, raiser

B, C = member("b"), member("c")


def started(**settings):
    solo = Solo(**settings)
    solo.cluster.start_member()
    solo.events()
    return solo


def test_lifecycle_events_carry_address_mode_and_a_failure_s_reason():
    found = []
    for cues in (
        {},
        {"start_client": raiser(OSError("x"))},
        {"shutdown": lambda: 1 // 0},
    ):
        solo = Solo(HandProvider(**cues))
        try:
            solo.cluster.start_client()
            solo.cluster.shutdown()
        except ClusterError:
            pass
        found += solo.probe.take()
    assert [(type(event), hasattr(event, "reason")) for event in found] == [
        (ClusterEvent.Startup, False),
        (ClusterEvent.Shutdown, False),
        (ClusterEvent.StartupFailed, True),
        (ClusterEvent.Startup, False),
        (ClusterEvent.ShutdownFailed, True),
    ]
    assert {(each.address, each.mode) for each in found} == {("here", "client")}
    assert found[2].reason == "x" and "zero" in found[4].reason
    solo = Solo()
    solo.cluster.start_member()
    assert repr(solo.probe.take()[1]) == "Startup(address='here', mode='member')"
    assert (StartupMode.Member, StartupMode.Client) == ("member", "client")


def test_a_topology_has_a_64_bit_hash_and_who_joined_left_and_is_blocked():
    solo = started()
    solo.provider.show(B)
    solo.remote.block_list.block(B.id)
    solo.provider.show(C)
    first, second = solo.probe.take()
    assert (first.joined, first.left, first.blocked) == ([B.id], [], [])
    assert (second.joined, second.left, second.blocked) == ([C.id], [B.id], [B.id])
    assert first.topology_hash != second.topology_hash
    assert 2**32 < first.topology_hash < 2**64


def test_events_are_named_cluster_and_a_failure_to_publish_is_only_logged():
    solo = started()
    solo.provider.show(B)
    assert [event.name for event in solo.probe.take()] == ["cluster"]

    class Broken:
        publish = raiser(RuntimeError("no room"))

    solo = Solo(parts=(None, Broken()))
    assert solo.cluster.start_member().poll() is None and solo.ask("x", 1) == 1
    assert "could not publish Startup: RuntimeError" in solo.toolbox.logged[1]


def test_the_hash_depends_on_the_ids_and_not_on_their_order():
    def hash_of(*members):
        member_list = MemberList()
        member_list.update(list(members))
        return member_list.topology_hash

    assert hash_of(B, C) == hash_of(C, B) == hash_of(C, member("b", address="x"))
    assert len({hash_of(B, C), hash_of(B), hash_of(member("b", 2), C), hash_of()}) == 4
    member_list = MemberList()
    assert member_list.update([C, B]) == ([B.id, C.id], [])
    assert member_list.update([member("b", 2), C]) == (["b#00000002"], [B.id])


def test_a_repeated_topology_causes_no_event_and_no_metric_update():
    solo = started(metrics_enabled=True)
    updates = []
    solo.core.metrics.update_members = updates.append
    for _ in range(1000):
        solo.provider.show(B, C)
        solo.provider.show(C, B)
    assert solo.events() == ["Topology"] and updates == [3]


def test_a_repeated_topology_still_brings_a_new_address():
    solo = started()
    solo.provider.show(B)
    solo.provider.show(member("b", address="moved"))
    assert solo.events() == ["Topology"] and solo.cluster.member("b").address == "moved"


def test_the_event_finds_cache_and_members_updated_and_precedes_the_count():
    class Stream:
        def publish(self, event):
            cache = solo.core.pid_cache.entries
            counted = solo.cluster.metrics().members
            seen.append((dict(cache), solo.cluster.members(), counted))

    seen = []
    solo = Solo(parts=(None, Stream()), metrics_enabled=True)
    solo.cluster.start_member()
    solo.provider.show(B)
    key = "tally", owned_by("b", "ab")
    solo.core.identity_lookup.get(key)
    assert solo.core.pid_cache.entries == {key: "b"}
    solo.provider.show()
    assert seen[-1] == ({}, ["a"], 2) and solo.cluster.metrics().members == 1


def test_blocked_members_are_remoting_s_unless_another_list_is_given():
    solo = started()
    solo.remote.block_list.block(B.id)
    assert solo.cluster.blocked_members() == [B.id]
    own = BlockListProvider()
    own.block(C.id)
    solo = started(parts=(own,))
    solo.provider.show(B, C)
    assert solo.cluster.blocked_members() == [C.id]
    assert solo.cluster.members() == ["a", "b"]


def test_lookups_use_the_newest_membership():
    solo = started()
    key = "tally", owned_by("b", "ab", then=("c", "abc"))
    owners = []
    for others in (), (B,), (B, C), (B,), ():
        solo.provider.show(*others)
        owners.append(solo.core.identity_lookup.get(key))
    assert owners == ["a", "b", "c", "b", "a"]


def test_metrics_count_members_and_virtual_actors():
    solo = started(metrics_enabled=True)
    solo.ask("x", 1), solo.ask("y", 1), solo.ask("z", "stop")
    solo.provider.show(member("b", kinds=()))
    metrics = solo.cluster.metrics()
    assert (metrics.members, metrics.virtual_actors) == (2, 2)


def test_disabled_metrics_collect_nothing():
    solo = started()
    solo.ask("x", 1)
    with raises(MetricsDisabled, "metrics_enabled"):
        solo.cluster.metrics()
    assert solo.core.metrics is None


def test_start_times_are_measured_and_a_slow_one_is_logged():
    solo = Solo(metrics_enabled=True)
    solo.provider.gossiper = Part("gossip", [], lambda: solo.toolbox.advance(501))
    solo.core.pub_sub = Part("pub/sub", [], lambda: solo.toolbox.advance(500))
    solo.cluster.start_member()
    metrics = solo.cluster.metrics()
    assert (metrics.gossip_start_ms, metrics.pub_sub_start_ms) == (501, 500)
    assert solo.toolbox.logged == ["cluster: gossip took 501 ms to start"]


def test_a_provider_without_gossip_sends_nothing_and_shares_no_state():
    solo = started()
    solo.provider.show(B, C)
    solo.system.run_for(60_000)
    assert solo.transport.frames_sent == 0 and solo.cluster.members() == ["a", "b", "c"]
    with raises(ClusterError, "provider gossips"):
        solo.cluster.set_state("k", 1)
