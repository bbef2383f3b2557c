from perdure import Actor
from perdure.cluster import (
    TOPIC_KIND,
    ClusterError,
    ClusterIdentity,
    PubSubError,
    RequestFailed,
)
from perdure.crypto import Keyring
from perdure.testkit import Probe
from perdure.testkit.node import _KEY
from support.checks import raises
from support.clusters import Solo, hosts, logged, new_fleet, owned_by

ON_A = owned_by("a", kind=TOPIC_KIND)


def subscribed(fleet, name, topic=ON_A):
    probe = Probe(fleet[name].system)
    fleet.wait(fleet[name].cluster.subscribe(topic, probe.ref))
    return probe


def publish(fleet, message, topic=ON_A, name="b"):
    fleet.wait(fleet[name].cluster.publish(topic, message))
    fleet.run_for(100)


def topic_actor(fleet):
    return fleet["a"].system.find("/user/virtual/%s:%s" % (TOPIC_KIND, ON_A)).actor


def test_every_subscriber_gets_each_message_once_and_in_order():
    fleet = new_fleet()
    fleet.add("laptop", client=True)
    probes = [subscribed(fleet, name) for name in ("a", "b", "b", "laptop")]
    other = subscribed(fleet, "c", "another topic")
    fleet.wait(fleet["b"].cluster.subscribe(ON_A, probes[1].ref))
    for number in range(5):
        fleet["laptop"].cluster.publish(ON_A, (number,))
    fleet.run_for(100)
    assert [p.messages for p in probes] == [[(n,) for n in range(5)]] * 4
    assert other.messages == [] and hosts(fleet, ON_A, TOPIC_KIND) == ["a"]


def test_unsubscribing_removes_only_that_subscriber():
    fleet = new_fleet()
    first, second = subscribed(fleet, "c"), subscribed(fleet, "c")
    for probe, message in (first, 1), (first, 2), (second, 3):
        fleet.wait(fleet["c"].cluster.unsubscribe(ON_A, probe.ref))
        publish(fleet, message)
    assert (first.messages, second.messages) == ([], [1, 2])
    fleet.run_for(12_000)
    assert topic_actor(fleet).nodes == {}


def test_a_cluster_identity_is_activated_by_a_message_and_counts_once():
    fleet = new_fleet()
    identity = owned_by("c")
    for name in "abb":
        subscriber = ClusterIdentity("tally", identity)
        fleet.wait(fleet[name].cluster.subscribe(ON_A, subscriber))
    publish(fleet, "leak")
    assert fleet.seen == [("c", "start " + identity), ("c", "leak")]
    for name in "ab":
        fleet.wait(fleet[name].cluster.unsubscribe(ON_A, subscriber))
    fleet.run_for(6000)
    publish(fleet, "flood")
    assert len(fleet.seen) == 2 and not logged(fleet["a"], "cluster")


def test_a_topic_without_subscribers_stops_after_its_idle_time():
    for idle_ms, expected in (8000, []), (None, ["a"]):
        fleet = new_fleet(topic_idle_timeout_ms=idle_ms, idle_timeout_ms=1000)
        probe = subscribed(fleet, "b")
        fleet.run_for(20_000)
        assert hosts(fleet, ON_A, TOPIC_KIND) == ["a"]
        fleet["b"].cluster.unsubscribe(ON_A, probe.ref)
        fleet.run_for(10_000)
        assert hosts(fleet, ON_A, TOPIC_KIND) == expected


def test_a_topic_with_a_subscriber_does_not_idle_between_its_renewals():
    fleet = new_fleet(topic_idle_timeout_ms=1000)
    probe = subscribed(fleet, "c")
    actor = topic_actor(fleet)
    for number in range(4):
        fleet.run_for(4000)
        publish(fleet, number)
    assert probe.messages == [0, 1, 2, 3] and topic_actor(fleet) is actor


def test_subscriptions_are_renewed_when_the_topic_moves():
    fleet = new_fleet()
    topic = owned_by("a", kind=TOPIC_KIND, then=("d", "abcd"))
    probe = subscribed(fleet, "c", topic)
    fleet["b"].cluster.subscribe(topic, ClusterIdentity("tally", "x"))
    for number, change in enumerate(
        (lambda: fleet.add("d"), lambda: fleet["d"].power_off())
    ):
        change()
        fleet.settle()
        fleet.run_for(100)
        publish(fleet, "after %d" % number, topic)
    assert hosts(fleet, topic, TOPIC_KIND) == ["a"]
    assert probe.messages == ["after 0", "after 1"]
    assert [what for _, what in fleet.seen if what[:5] == "after"] == probe.messages


def test_a_topic_that_has_moved_keeps_messages_for_subscribers_that_are_late():
    fleet = new_fleet()
    late = subscribed(fleet, "c")
    fleet["c"].stall(3000)
    fleet["a"].reboot()
    fleet.run_for(100)
    for number in range(40):
        fleet["b"].cluster.publish(ON_A, number)
    fleet.run_for(1000)
    new = subscribed(fleet, "b")
    fleet.run_for(10_000)
    assert late.messages == list(range(8, 40)) and new.messages == []
    assert topic_actor(fleet)._early is None


def test_a_subscription_made_before_the_start_takes_effect_with_it():
    solo = Solo()
    probe = Probe(solo.system)
    solo.cluster.subscribe("alarms", probe.ref)
    solo.cluster.start_member()
    solo.system.run_until_idle()
    solo.cluster.publish("alarms", "leak")
    assert probe.take() == ["leak"]


def test_a_message_travels_once_to_each_member_with_subscribers():
    fleet = new_fleet()
    probes = [subscribed(fleet, "c") for _ in range(3)]
    fleet.wait(
        fleet["b"].cluster.subscribe(ON_A, ClusterIdentity("tally", owned_by("c")))
    )
    carried = []
    unseal = Keyring(
        [_KEY], "frames", fleet["a"].cluster.core.config.cluster_name, 1200
    ).unseal

    def tap(source, destination, frame):
        if b"the leak" in bytes(unseal(frame)):
            carried.append((source, destination))

    fleet.network.tap = tap
    publish(fleet, "the leak", name="a")
    assert carried == [("a", "c")] and fleet.seen[-1] == ("c", "the leak")
    assert [probe.messages for probe in probes] == [["the leak"]] * 3


def test_publishing_is_acknowledged_before_delivery_and_nothing_is_redelivered():
    fleet = new_fleet()
    probe = subscribed(fleet, "c")
    fleet.network.partition("c", ["a", "b"])
    assert fleet.wait(fleet["b"].cluster.publish(ON_A, "missed"), 50) is None
    fleet.run_for(20_000)
    fleet.network.heal()
    fleet.settle()
    fleet.run_for(1000)
    publish(fleet, "heard")
    assert probe.messages == ["heard"]


def test_a_large_message_reaches_many_identities():
    fleet = new_fleet("ab")
    names = ["%0100d" % number for number in range(20)]
    for name in names:
        fleet.wait(fleet["a"].cluster.subscribe("t", ClusterIdentity("tally", name)))
    publish(fleet, "x" * 4000, "t")
    fleet.run_for(500)
    assert [what for _, what in fleet.seen].count("x" * 4000) == 20


def test_a_slow_subscriber_is_reported_to_the_topic_and_remains():
    fleet = new_fleet()
    slow, quick = subscribed(fleet, "c"), subscribed(fleet, "c")
    slow.ref.hold(True)
    publish(fleet, 1), publish(fleet, 2)
    fleet.run_for(4700)
    assert not logged(fleet["a"], "did not reach")
    fleet.run_for(200)
    (line,) = logged(fleet["a"], "did not reach")
    assert slow.ref.path + " on 'c': it is over 5000 ms behind" in line
    slow.ref.hold(False)
    publish(fleet, 3)
    assert slow.messages == quick.messages == [1, 2, 3]


def test_a_dead_subscriber_is_reported_and_unsubscribed():
    fleet = new_fleet()
    probe = subscribed(fleet, "c")
    fleet["c"].system.stop(probe.ref)
    publish(fleet, 1)
    assert logged(fleet["a"], "it has stopped, and is unsubscribed")
    assert topic_actor(fleet).nodes == fleet["c"].cluster.core.pub_sub.subscribers == {}


def test_a_departed_node_s_refs_are_unsubscribed_and_its_identities_remain():
    fleet = new_fleet()
    fleet.add("laptop", client=True)
    subscribed(fleet, "c"), subscribed(fleet, "laptop")
    identity = owned_by("c", then=("b", "ab"))
    fleet.wait(fleet["c"].cluster.subscribe(ON_A, ClusterIdentity("tally", identity)))
    fleet["c"].power_off(), fleet["laptop"].power_off()
    fleet.settle()
    publish(fleet, "leak")
    assert [node[0] for node in topic_actor(fleet).nodes.values()] == ["laptop"]
    assert fleet.seen[-1] == ("b", "leak")
    fleet.run_for(20_000)
    publish(fleet, "leak")
    assert topic_actor(fleet).nodes == {}


def test_an_identity_that_cannot_be_reached_is_reported_and_remains():
    fleet = new_fleet()
    fleet.wait(fleet["c"].cluster.subscribe(ON_A, ClusterIdentity("siren", "x")))
    publish(fleet, 1)
    fleet.run_for(5000)
    assert logged(fleet["a"], "did not reach 'siren' 'x'")
    assert topic_actor(fleet).identities == [("siren", "x")]


SIRENS = ["siren %d" % number for number in range(20)]


def with_sirens(names="abc", by="abc", sirens=SIRENS, **options):
    """`fleet.heard` has each identity that got a message, with the message."""
    heard = []

    class Siren(Actor):
        def __init__(self, identity):
            self.receive = lambda message: heard.append((identity, message))

    fleet = new_fleet(names, kinds={"siren": Siren}, **options)
    for number, siren in enumerate(sirens):
        cluster = fleet[by[number % len(by)]].cluster
        fleet.wait(cluster.subscribe(ON_A, ClusterIdentity("siren", siren)))
    fleet.heard = heard
    return fleet


def reached(fleet, name, topic=ON_A):
    del fleet.heard[:]
    fleet.wait(fleet[name].cluster.publish(topic, "leak"))
    fleet.run_for(1000)
    return sorted([identity for identity, _ in fleet.heard])


def leave(node):
    node.cluster.shutdown()


def end(node):
    node.system.shutdown()
    node.power_off()


def crash(node):
    node.power_off()


def reboot(node):
    node.reboot()


def test_every_virtual_subscriber_is_reached_after_any_one_member_goes():
    for go in leave, end, crash, reboot:
        for name in "abc":
            fleet = with_sirens()
            go(fleet[name])
            fleet.settle()
            publisher = "c" if name == "b" else "b"
            assert reached(fleet, publisher) == sorted(SIRENS), (go, name)


def test_a_message_that_is_published_as_a_member_leaves_reaches_every_identity():
    for name in "abc":
        for publisher in "abc".replace(name, ""):
            fleet = with_sirens()
            assert reached(fleet, publisher) == sorted(SIRENS)
            leave(fleet[name])
            assert reached(fleet, publisher) == sorted(SIRENS), (name, publisher)


def test_a_subscription_that_is_confirmed_outlasts_its_member_at_once():
    fleet = with_sirens(by="a")
    crash(fleet["a"])
    fleet.settle()
    assert reached(fleet, "b") == sorted(SIRENS)


def test_a_standby_that_has_crashed_only_delays_a_subscription():
    fleet = with_sirens("ab", sirens=[])
    crash(fleet["b"])
    subscribed = fleet["a"].cluster.subscribe(ON_A, ClusterIdentity("siren", "x"))
    assert fleet.wait(subscribed, 1100) is None


def test_messages_for_a_home_that_is_rebooting_arrive_in_order():
    fleet = with_sirens(sirens=["c"], homes={"siren": str})
    leave(fleet["c"])
    fleet.settle()
    for number in range(10):
        if number == 5:
            fleet["c"].reboot()
        fleet["a"].cluster.publish(ON_A, number)
        fleet.run_for(200)
    fleet.run_for(3000)
    assert fleet.heard == [("c", number) for number in range(10)]


def test_virtual_subscribers_outlast_every_member_that_was_there_at_first():
    fleet = with_sirens()
    for old, new in "ad", "be", "cf", "dg":
        fleet.add(new, seeds=["c", "f"])
        fleet.settle()
        fleet.run_for(1000)
        crash(fleet[old])
        fleet.settle()
        assert reached(fleet, new) == sorted(SIRENS), old
    copies = [node.cluster.core.topics().standby.copies for node in fleet.running()]
    assert sorted(map(len, copies)) == [0, 1, 1]


def test_identities_too_long_for_one_message_outlast_their_member():
    sirens = ["%0200d" % number for number in range(30)]
    fleet = with_sirens(by="a", sirens=sirens)
    fleet.run_for(6000)
    crash(fleet["a"])
    fleet.settle()
    assert reached(fleet, "b") == sirens


def test_more_topics_than_there_is_room_for_requests_outlast_their_member():
    fleet = with_sirens("ab", "a", sirens=[], max_requests=16)
    topics = ["t%d" % number for number in range(24)]
    for number, topic in enumerate(topics):
        if not number % 4:
            laptop = fleet.add("laptop %d" % number, client=True)
        fleet.wait(laptop.cluster.subscribe(topic, ClusterIdentity("siren", topic)))
        if number % 4 == 3:
            crash(laptop)
    crash(fleet["a"])
    fleet.settle()
    for topic in topics:
        fleet.wait(fleet["b"].cluster.publish(topic, "leak"))
    fleet.run_for(1000)
    assert sorted(fleet.heard) == sorted([(topic, "leak") for topic in topics])


def test_a_topic_whose_identities_nobody_renews_does_not_idle():
    fleet = with_sirens("ab", "b", topic_idle_timeout_ms=1000)
    crash(fleet["b"])
    fleet.run_for(60_000)
    assert hosts(fleet, ON_A, TOPIC_KIND) == ["a"]
    assert reached(fleet, "a") == sorted(SIRENS)


def test_any_node_can_unsubscribe_an_identity_and_subscribe_it_again():
    fleet = with_sirens(by="c", sirens=["x", "y"])
    fleet.wait(fleet["b"].cluster.unsubscribe(ON_A, ClusterIdentity("siren", "x")))
    fleet.run_for(40_000)
    assert reached(fleet, "b") == ["y"]
    fleet.wait(fleet["b"].cluster.unsubscribe(ON_A, ClusterIdentity("siren", "y")))
    fleet.wait(fleet["b"].cluster.subscribe(ON_A, ClusterIdentity("siren", "y")))
    crash(fleet["a"])
    fleet.settle()
    assert reached(fleet, "b") == ["y"]


def test_a_change_that_the_topics_member_missed_takes_effect_on_the_next():
    fleet = with_sirens(by="a", sirens=["x", "y"])
    crash(fleet["a"])
    cluster = fleet["c"].cluster
    cluster.subscribe(ON_A, ClusterIdentity("siren", "z"))
    with raises(ClusterError):
        fleet.wait(cluster.unsubscribe(ON_A, ClusterIdentity("siren", "x")))
    fleet.settle()
    fleet.run_for(6000)
    assert reached(fleet, "b") == ["y", "z"]
    assert cluster.core.pub_sub._unconfirmed == {}


def test_a_message_is_published_at_once_with_no_batching_producer():
    fleet = new_fleet("a")
    probe, start_ms = subscribed(fleet, "a"), fleet.now_ms
    fleet.wait(fleet["a"].cluster.publish(ON_A, [1, 2]))
    assert probe.messages == [[1, 2]] and fleet.now_ms == start_ms


def test_bad_subscriptions_and_messages_are_named():
    fleet = new_fleet("a", max_requests=8)
    cluster, probe = fleet["a"].cluster, Probe(fleet["a"].system)
    with raises(TypeError, "a ref or a ClusterIdentity"):
        cluster.subscribe("t", print)
    with raises(TypeError, "topic"):
        cluster.subscribe(probe.ref, "t")
    with raises(RequestFailed, "the topic 't' failed: the message is not serialisable"):
        cluster.publish("t", object()).poll()
    cluster.subscribe("t", probe.ref), cluster.subscribe("u", probe.ref)
    with raises(PubSubError, "2 topics"):
        cluster.subscribe("v", probe.ref)
    for number in range(64):
        fleet.wait(cluster.subscribe("t", ClusterIdentity("tally", str(number))))
    with raises(RequestFailed, "64 identities"):
        fleet.wait(cluster.subscribe("t", ClusterIdentity("tally", "one more")))
