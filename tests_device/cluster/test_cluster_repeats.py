"""Nothing runs or arrives twice or out of turn, and what is remembered stays bounded."""

from perdure import Actor
from perdure.cluster import TOPIC_KIND, ClusterIdentity, RequestFailed
from perdure.cluster.backlog import Backlog
from perdure.testkit import Probe
from support.checks import raises
from support.clusters import logged, new_fleet, owned_by

AT_A = {"tally": lambda _: "a"}
TOPIC = owned_by("a", "ab", TOPIC_KIND)


def runs(fleet, message):
    return [what for _, what in fleet.seen].count(message)


def lose_replies(fleet, send_requests):
    """The requests of "b" run on "a", and no reply of theirs arrives."""
    fleet.network.cut("a", "b")
    futures = send_requests()
    fleet.run_for(500)
    fleet["a"].cluster.core.remote.drop("b")
    fleet.network.heal()
    return futures


def test_an_owner_that_stalls_for_long_does_not_run_the_queued_retry():
    fleet = new_fleet("ab", homes=AT_A)
    fleet.run_for(2000)
    fleet["b"].request("tally", "x", "hush")
    fleet.run_for(1650)
    fleet["a"].stall(36_000)
    fleet.run_for(45_000)
    assert runs(fleet, "hush") == 1
    fleet.check()
    fleet.run_for(10_000)
    assert fleet["a"].cluster.core.placement.dedup.callers == {}


def test_a_retry_held_up_by_a_relay_is_not_run_after_its_caller_s_reboots():
    for successor_leaves in False, True:
        fleet = new_fleet("ab", homes=AT_A)
        caller = fleet.add("c", kinds={}, homes={})
        fleet.settle()
        fleet.run_for(3000)
        caller.request("tally", owned_by("b", "ab"), "hush")
        fleet.run_for(100)
        core = fleet["a"].cluster.core
        (first,) = core.placement.dedup.callers.values()
        retry = [0, first.origin, first.number, "tally", owned_by("b", "ab")]
        caller.reboot()
        fleet.settle()
        if successor_leaves:
            fleet.wait(caller.cluster.shutdown())
            fleet.settle()
        core.receive(retry + [b"\x64hush", 3000, 1, "c", first.number], "b")
        fleet.run_for(6000)
        assert runs(fleet, "hush") == 1


def test_one_node_s_answered_requests_lock_no_other_out_and_do_not_run_again():
    fleet = new_fleet(homes=AT_A, max_requests=8)
    futures = lose_replies(
        fleet, lambda: [fleet["b"].request("tally", "x", 1, 60_000) for _ in range(8)]
    )
    assert fleet.wait(fleet["c"].request("tally", "x", 100)) == 108
    for future in futures:
        with raises(RequestFailed, "no longer knows whether it has run"):
            fleet.wait(future)
    assert fleet.wait(fleet["b"].request("tally", "x", 0)) == 108


def test_beyond_a_budget_of_bytes_an_owner_remembers_only_that_a_request_ran():
    class Large(Actor):
        def receive(self, number):
            ran.append(number)
            self.reply(bytes(2000))

    ran = []
    kinds = {"tally": lambda _: Large()}
    fleet = new_fleet("ab", kinds=kinds, homes=AT_A, max_requests=16)
    futures = lose_replies(
        fleet, lambda: [fleet["b"].request("tally", "x", n, 5000 + n) for n in range(5)]
    )
    callers = fleet["a"].cluster.core.placement.dedup.callers.values()
    assert sum([len(caller.answer[-1]) for caller in callers]) <= 4096 + 32 * 16
    for future in futures[:3]:
        with raises(RequestFailed, "it ran, but its reply was lost"):
            fleet.wait(future)
    assert [fleet.wait(future) for future in futures[3:]] == [bytes(2000)] * 2
    assert ran == list(range(5))


def test_requests_made_before_the_join_are_not_overtaken():
    fleet = new_fleet("ab", homes=AT_A)
    laptop, siren = fleet.add("laptop", client=True), ClusterIdentity("tally", "siren")
    laptop.request("tally", "x", "open")
    laptop.cluster.subscribe("t", siren)
    fleet.wait(laptop.started)
    laptop.request("tally", "x", "close")
    laptop.cluster.unsubscribe("t", siren)
    fleet.run_for(1000)
    fleet.wait(laptop.cluster.publish("t", "leak"))
    fleet.run_for(100)
    assert [what for _, what in fleet.seen] == ["start x", "open", "close"]


def test_a_client_without_homes_tries_another_relay():
    fleet = new_fleet(homes=AT_A)
    laptop = fleet.add("laptop", client=True, kinds={}, homes={})
    fleet.settle()
    fleet["b"].power_off(), fleet["c"].power_off()
    # After 1 s of silence, remoting probes a peer before it sends, so a request to a
    # dead one stays unsent and can be retried.
    fleet.run_for(1000)
    for relay in "bc":
        assert fleet.wait(laptop.request("tally", owned_by(relay), "where")) == "a"


def test_a_newly_activated_topic_repeats_nothing_to_a_subscriber_that_starts_again():
    def listen(node):
        probes.append(Probe(node.system))
        node.cluster.subscribe(TOPIC, probes[-1].ref)

    def restart(node):
        fleet.wait(node.cluster.shutdown())
        node.cluster.start_member()

    for again in restart, lambda node: node.reboot():
        probes = []
        fleet = new_fleet("a")
        node = fleet.add("b", setup=listen)
        fleet.run_for(1000)
        fleet.wait(fleet["a"].cluster.publish(TOPIC, "toggle"))
        fleet.run_for(100)
        again(node)
        fleet.run_for(5000)
        fleet.wait(fleet["a"].cluster.publish(TOPIC, "next"))
        fleet.run_for(100)
        assert [m for probe in probes for m in probe.messages] == ["toggle", "next"]


def test_a_newly_activated_topic_repeats_nothing_to_a_node_that_it_had_dropped():
    fleet = new_fleet("ab", gossip_interval_ms=100, heartbeat_expiry_ms=500)
    probe = Probe(fleet["b"].system)
    fleet.wait(fleet["b"].cluster.subscribe(TOPIC, probe.ref))
    fleet.run_for(100)
    fleet.wait(fleet["a"].cluster.publish(TOPIC, "toggle"))
    fleet.run_for(100)
    fleet.network.partition("a", "b")
    fleet.run_for(1000)
    fleet.wait(fleet["a"].cluster.publish(TOPIC, "missed"))
    fleet.network.heal()
    fleet.run_for(4000)
    assert probe.messages == ["toggle"]


def test_a_message_is_not_published_again_after_its_topic_s_host_reboots():
    fleet = new_fleet("abc")
    topic, probe = owned_by("a", "abc", TOPIC_KIND), Probe(fleet["c"].system)
    fleet.wait(fleet["c"].cluster.subscribe(topic, probe.ref))
    fleet.wait(fleet["b"].cluster.publish(topic, "first"))
    fleet.network.cut("a", "b")
    published = fleet["b"].cluster.publish(topic, "toggle")
    fleet.run_for(100)
    fleet["a"].reboot()
    fleet.network.heal()
    fleet.run_for(6000)
    assert probe.messages == ["first", "toggle"]
    with raises(RequestFailed, "it may have run"):
        published.poll()


def test_a_message_that_was_turned_away_is_published_at_the_next_attempt():
    fleet = new_fleet("ab")
    probe = Probe(fleet["b"].system)
    fleet.wait(fleet["b"].cluster.subscribe(TOPIC, probe.ref))
    fleet["a"].cluster.shutdown()  # "b" has not yet heard that "a" is leaving.
    fleet.wait(fleet["b"].cluster.publish(TOPIC, "toggle"))
    fleet.run_for(3000)
    assert probe.messages == ["toggle"]


def test_unsent_replies_are_bounded_in_bytes_and_the_rest_arrive():
    class Large(Actor):
        def receive(self, _):
            self.reply(bytes(4000))

    fleet = new_fleet("ab", kinds={"tally": lambda _: Large()}, homes=AT_A)
    backlog = fleet["a"].cluster.core.backlog
    backlog.room = 10_000
    futures = [fleet["b"].request("tally", "x", n, 900) for n in range(10)]
    fleet.run_until(lambda: backlog.size)
    assert (backlog.size, backlog.room) == (2, 10_000 - 2 * 4003)
    assert logged(fleet["a"], "dropped a message for 'b': 2 are waiting")
    assert [fleet.wait(future) for future in futures[:4]] == [bytes(4000)] * 4
    assert backlog.room == 10_000 and (backlog.size, backlog.queues) == (0, {})


def test_a_message_for_many_nodes_takes_the_backlog_s_room_once():
    fleet = new_fleet("abcdefg")
    topic = owned_by("a", "abcdefg", TOPIC_KIND)
    probes = [Probe(node.system) for node in fleet.nodes]
    for node, probe in zip(fleet.nodes, probes):
        fleet.wait(node.cluster.subscribe(topic, probe.ref))
    fleet["a"].cluster.core.backlog.room = 4608
    fleet.wait(fleet["a"].cluster.publish(topic, bytes(4000)))
    fleet.run_for(1000)
    assert [probe.messages for probe in probes] == [[bytes(4000)]] * 7


def test_dead_subscribers_do_not_take_the_backlog_from_live_ones():
    room, Backlog.room = Backlog.room, 10_240  # As on a heap of 160 KiB.
    try:
        for dead, size in ("cd", 200), ("cd", 1000), ("c", 4000):
            fleet = new_fleet("abcd", homes=AT_A)
            topic = owned_by("a", "abcd", TOPIC_KIND)
            probes = [Probe(node.system) for node in fleet.nodes]
            for node, probe in zip(fleet.nodes, probes):
                fleet.wait(node.cluster.subscribe(topic, probe.ref))
            for name in dead:
                fleet[name].power_off()
            for _ in range(13):
                for _ in range(4):
                    fleet["a"].cluster.publish(topic, bytes(size))
                    fleet.run_for(250)
                echo = fleet["b"].request("tally", "x", ["echo", bytes(4000)], 200)
                assert fleet.wait(echo) == bytes(4000)
                assert probes[1].take() == [bytes(size)] * 4
                probes[0].take()
            fleet.run_for(20_000)
            fleet.check()
    finally:
        Backlog.room = room


def test_messages_queued_for_a_silent_peer_arrive_in_order_when_it_answers():
    fleet = new_fleet("ab", homes=AT_A)
    fleet.wait(fleet["b"].request("tally", "x", 0))
    fleet["a"].stall(1200)
    futures = []
    for number in range(10):
        futures.append(fleet["b"].request("tally", "x", ["echo", number, bytes(900)]))
        fleet.run_for(100)
    assert fleet["b"].cluster.core.remote.links["a"].queued < 3000
    assert [fleet.wait(future) for future in futures] == list(range(10))
    assert [what[1] for _, what in fleet.seen[2:]] == list(range(10))


def test_long_identities_or_one_too_many_break_no_other_subscription():
    for count, width in (65, 2), (50, 80):
        fleet = new_fleet("ab")
        cluster, probe = fleet["b"].cluster, Probe(fleet["b"].system)
        for number in range(count):
            name = "x" * (width - 2) + "%02d" % number
            cluster.subscribe(TOPIC, ClusterIdentity("tally", name))
        cluster.subscribe(TOPIC, probe.ref)
        fleet.run_for(1000)
        fleet["a"].reboot()
        fleet.run_for(1000)
        fleet.wait(cluster.publish(TOPIC, "leak"))
        fleet.run_for(1000)
        assert probe.messages == ["leak"] and runs(fleet, "leak") == min(count, 64)


def test_a_topic_refuses_what_it_does_not_know_and_keeps_its_subscribers():
    fleet = new_fleet("ab")
    cluster, probe = fleet["b"].cluster, Probe(fleet["b"].system)
    fleet.wait(cluster.subscribe(TOPIC, probe.ref))
    for message in ["publish_batch", [1, 2]], ["mature"], [], 7:
        with raises(RequestFailed, "do not know the verb"):
            fleet.wait(cluster.request(TOPIC_KIND, TOPIC, message))
    fleet.wait(cluster.publish(TOPIC, bytes(4087)))
    fleet.run_for(100)
    assert probe.messages == [bytes(4087)]
    with raises(RequestFailed, "too large"):
        cluster.publish(TOPIC, bytes(4088)).poll()
