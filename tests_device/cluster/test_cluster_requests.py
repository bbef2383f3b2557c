from perdure import PENDING, Actor, codec
from perdure.cluster import (
    AttemptsExhausted,
    ClusterError,
    RequestFailed,
    RequestTimeout,
    identity_lookup,
)
from perdure.cluster.protocol import Request
from perdure.testkit import Probe
from support.checks import raises
from support.clusters import Tally, ask, logged, new_fleet, owned_by

ON_A, ON_B = owned_by("a", "ab"), owned_by("b", "ab")


def sends_of(fleet, name):
    """Returns a list that gets the time and number of each request sent by `name`."""
    core, sent = fleet[name].cluster.core, []
    send, start_ms = core.send, fleet.now_ms

    def noting(address, message, left_ms):
        if type(message) is Request:
            sent.append((fleet.now_ms - start_ms, message.number))
        send(address, message, left_ms)

    core.send = noting
    return sent


def time_to_fail(fleet, error, text, *request, **options):
    start_ms = fleet.now_ms
    with raises(error, text):
        ask(fleet, "a", *request, **options)
    return fleet.now_ms - start_ms


def test_an_identity_is_looked_up_once_and_then_found_in_the_cache():
    fleet = new_fleet("ab")
    lookups, real = [], identity_lookup.rendezvous
    identity_lookup.rendezvous = lambda *key: lookups.append(key[0]) or real(*key)
    try:
        assert [ask(fleet, "a", ON_A, 1) for _ in range(3)] == [1, 2, 3]
        time_to_fail(fleet, AttemptsExhausted, "", "x", 1, "unknown")
    finally:
        identity_lookup.rendezvous = real
    assert lookups == ["tally", "unknown", "unknown", "unknown"]


def test_a_request_has_five_seconds_and_three_attempts_unless_it_says_otherwise():
    fleet = new_fleet("ab")
    sent = sends_of(fleet, "a")
    for options, took_ms, attempts in (
        ({}, 5000, 3),
        ({"timeout_ms": 900, "attempts": 1}, 900, 1),
        ({"timeout_ms": 20_000, "attempts": 5}, 20_000, 5),
        ({}, 5000, 3),
    ):
        del sent[:]
        why = "no reply from 'b'"
        assert (
            time_to_fail(fleet, RequestTimeout, why, ON_B, "hush", **options) == took_ms
        )
        assert len(sent) == attempts
    for wrong in {"timeout_ms": 0}, {"timeout_ms": 1.5}, {"attempts": 0}:
        with raises(ValueError, list(wrong)[0]):
            fleet["a"].cluster.request("tally", "x", 1, **wrong)


def test_an_unresolved_identity_is_tried_again():
    fleet = new_fleet("a", kinds={})
    future = fleet["a"].request("tally", "x", 1)
    fleet.run_for(100)
    fleet.add("b", kinds={"tally": lambda name: Tally(name, [])})
    assert fleet.wait(future) == 1


def test_a_timeout_evicts_the_pid_and_the_retry_finds_the_new_owner():
    fleet = new_fleet("ab")
    ask(fleet, "a", ON_B, 1)
    fleet["b"].power_off()
    fleet.run_for(8000)
    future = fleet["a"].request("tally", ON_B, "where")
    fleet.run_for(1690)
    assert fleet["a"].cluster.core.pid_cache.entries == {}
    assert fleet.wait(future) == "a"


def test_a_request_with_a_long_timeout_moves_on_as_soon_as_its_owner_is_missed():
    fleet = new_fleet("ab")
    fleet["b"].power_off()
    # After 1 s of silence, remoting probes "b" before it sends, so the request stays
    # unsent and can be retried.
    fleet.run_for(1000)
    assert ask(fleet, "a", ON_B, "where", timeout_ms=600_000) == "a"
    assert 11_000 < fleet.now_ms < 12_200


def test_an_inquiry_has_its_request_s_number_and_does_not_run_it_again():
    fleet = new_fleet("ab")
    sent = sends_of(fleet, "a")
    slow = fleet["a"].request("tally", ON_B, ("after", 4500))
    for _ in range(200):  # However many requests come between the attempts.
        ask(fleet, "a", ON_B, 1)
    assert fleet.wait(slow) == "late"
    assert [number for _, number in sent].count(sent[0][1]) == 3
    assert fleet.seen.count(("b", ("after", 4500))) == 1


def test_a_reply_that_was_lost_is_sent_again_without_running_the_request():
    fleet = new_fleet("ab")
    fleet.network.cut("b", "a")
    future = fleet["a"].request("tally", ON_B, 1)
    fleet.run_for(1000)
    fleet["b"].cluster.core.remote.drop("a")
    fleet.network.heal()
    assert future.poll() is PENDING and fleet.wait(future) == 1
    assert fleet.seen == [("b", "start " + ON_B), ("b", 1)]


def test_a_request_that_crashes_its_actor_is_not_run_again():
    fleet = new_fleet("ab")
    time_to_fail(fleet, RequestTimeout, "", ON_B, "raise")
    assert fleet.seen.count(("b", "raise")) == 1 and ask(fleet, "a", ON_B, 1) == 1


def test_a_full_mailbox_is_tried_again():
    fleet = new_fleet("a")
    ask(fleet, "a", "x", 1)
    cell = fleet["a"].system.find("/user/virtual/tally:x")
    cell._slots = 0
    time_to_fail(fleet, AttemptsExhausted, "mailbox full", "x", 1)
    future = fleet["a"].request("tally", "x", 1)
    fleet.run_for(100)
    cell._slots = 10
    assert fleet.wait(future) == 2


def test_the_back_off_is_the_attempt_squared_times_50_ms():
    fleet = new_fleet("a")
    ask(fleet, "a", "x", 1)
    fleet["a"].system.find("/user/virtual/tally:x")._slots = 0
    sent = sends_of(fleet, "a")
    time_to_fail(fleet, AttemptsExhausted, "attempt 5", "x", 1, attempts=5)
    assert [ms for ms, _ in sent] == [0, 50, 50 + 200, 250 + 450, 700 + 800]


def test_a_deadline_and_exhausted_attempts_are_different_errors():
    fleet = new_fleet("ab")
    why = "no live member offers that kind; they offer ['tally']"
    assert time_to_fail(fleet, AttemptsExhausted, why, "x", 1, "talley") == 250
    assert time_to_fail(fleet, RequestTimeout, why, "x", 1, "t", timeout_ms=99) == 99
    assert not issubclass(RequestTimeout, AttemptsExhausted)
    assert not issubclass(AttemptsExhausted, RequestTimeout)


def test_warnings_are_throttled_to_three_in_two_seconds():
    fleet = new_fleet("a")
    counts = []
    for pause_ms in 1999, 1, 0:
        for _ in range(10):
            fleet["a"].request("tally", "x", object())
        counts.append(len(logged(fleet["a"], "not serialisable")))
        fleet.run_for(pause_ms)
    assert counts == [3, 3, 6]


def test_a_message_that_cannot_be_sent_fails_at_once_wherever_the_actor_is():
    fleet = new_fleet("ab")
    for identity in ON_A, ON_B:
        for message, why in (object(), "type object"), (bytes(4100), "too large"):
            with raises(RequestFailed, why):
                fleet["a"].cluster.request("tally", identity, message).poll()
    assert fleet.seen == []
    for identity in ON_A, ON_B:
        assert (
            time_to_fail(fleet, RequestFailed, "could not reply", identity, "object")
            < 50
        )


def test_the_largest_message_reaches_the_longest_name_by_way_of_another_member():
    kind, identity = "k" * 64, "i" * 255
    kinds = {kind: lambda name: Tally(name, [])}
    owner = identity_lookup.rendezvous(kind, identity, "ab")
    home = "b" if owner == "a" else "a"
    fleet = new_fleet("ab", kinds=kinds, homes={kind: lambda _: home})
    fleet.add("x" * 64, client=True, homes={})
    message = ["echo", bytes(4090)]
    assert len(codec.encode(message)) == 4099
    assert ask(fleet, "x" * 64, identity, message, kind) == bytes(4090)


def test_a_message_that_the_owner_cannot_read_is_named():
    class Order:
        pass

    fleet = new_fleet("ab")
    codec.register(Order, "cluster test order")
    try:
        future = fleet["a"].request("tally", ON_B, Order())
    finally:
        codec.unregister(Order)
    with raises(RequestFailed, "'cluster test order' is not registered"):
        fleet.wait(future)


def test_an_actor_gets_a_copy_also_on_the_caller_s_own_member():
    fleet = new_fleet("ab")
    for identity in ON_A, ON_B:
        message = ["echo", {"litres": (1, 2.5)}]
        future = fleet["a"].request("tally", identity, message)
        message[1] = "changed"
        assert fleet.wait(future) == {"litres": (1, 2.5)}


def test_a_ref_inside_a_request_works_also_when_the_request_is_passed_on():
    fleet = new_fleet("ab", homes={"tally": lambda _: "b"})
    laptop = fleet.add("laptop", client=True, homes={})
    probe = Probe(laptop.system)
    for identity in ON_A, ON_B:
        laptop.request("tally", identity, ("wake", probe.ref))
    fleet.run_for(500)
    assert probe.messages == ["late", "late"]


def test_a_request_that_expires_in_the_mailbox_does_not_run():
    class Slow(Tally):
        def pre_start(self):
            self.system.toolbox.advance(1000)

    seen = []
    fleet = new_fleet("a", kinds={"tally": lambda name: Slow(name, seen)})
    time_to_fail(fleet, RequestTimeout, "", "x", 1, timeout_ms=500)
    assert seen == []


def test_a_burst_larger_than_the_send_buffer_arrives_whole_and_in_order():
    fleet = new_fleet("ab", max_requests=120)
    messages = [["echo", "%0200d" % number] for number in range(120)]
    futures = [fleet["a"].request("tally", ON_B, message) for message in messages]
    assert fleet["a"].cluster.core.backlog.size > 50
    with raises(RequestFailed, "max_requests (120) are pending"):
        fleet["a"].request("tally", ON_B, 1).poll()
    assert [["echo", fleet.wait(future)] for future in futures] == messages
    assert [what for _, what in fleet.seen[1:]] == messages


def test_an_owner_remembers_no_more_than_max_requests():
    fleet = new_fleet("a", max_requests=4)
    laptop = fleet.add("laptop", client=True, max_requests=100)
    futures = [laptop.request("tally", "x", "hush") for _ in range(5)]
    with raises(AttemptsExhausted, "'a' is busy with max_requests (4)"):
        fleet.wait(futures[4])
    fleet.run_for(5100)
    assert ask(fleet, "a", "x", 1) == 1
    fleet.run_for(37_000)
    assert fleet["a"].cluster.core.placement.dedup.callers == {}


def test_an_owner_that_is_full_forgets_the_requests_that_their_caller_is_done_with():
    fleet = new_fleet("a", max_requests=8)
    laptop = fleet.add("laptop", client=True, max_requests=100)
    futures = [laptop.request("tally", "x", 1) for _ in range(24)]
    assert [fleet.wait(future) for future in futures] == list(range(1, 25))


def test_an_owner_forgets_the_requests_of_a_boot_that_is_superseded():
    fleet = new_fleet("ab")
    ask(fleet, "a", ON_A, 1)
    for _ in range(5):
        ask(fleet, "b", ON_A, 1)
        fleet["b"].reboot()
        fleet.settle()
    core = fleet["a"].cluster.core
    assert list(core.placement.dedup.callers) == [(core.token, 0)]


def test_requests_to_a_dead_member_hold_up_no_others():
    fleet = new_fleet()
    fleet["c"].power_off()
    stuck = [fleet["a"].request("tally", owned_by("c"), bytes(500)) for _ in range(40)]
    start_ms = fleet.now_ms
    assert ask(fleet, "a", owned_by("b"), 1) == 1 and fleet.now_ms - start_ms < 50
    with raises(ClusterError):
        fleet.wait(stuck[-1])
    fleet.check()


def test_a_reply_to_an_earlier_boot_completes_nothing():
    fleet = new_fleet("ab")
    fleet["a"].request("tally", ON_B, ("after", 1000))
    fleet.run_for(100)
    fleet["a"].reboot()
    time_to_fail(fleet, RequestTimeout, "", ON_B, "hush")


def test_an_actor_asks_another_and_passes_the_reply_on():
    class Relay(Actor):
        def __init__(self, identity):
            self.identity = identity

        def receive(self, message):
            future = self.system.cluster.request("tally", self.identity, message)
            self.system.pipe(future, self.sender)

    fleet = new_fleet(kinds={"relay": Relay, "tally": lambda name: Tally(name, [])})
    assert [ask(fleet, name, "x", 2, "relay") for name in "abc"] == [2, 4, 6]
