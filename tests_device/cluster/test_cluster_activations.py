from perdure import PENDING, Actor
from perdure.cluster import (
    ActivationTerminated,
    AttemptsExhausted,
    PidCache,
    RequestFailed,
)
from perdure.cluster.identity_lookup import rendezvous
from support.checks import raises
from support.clusters import (
    Solo,
    Tally,
    ask,
    hosts,
    listen,
    member,
    new_fleet,
    owned_by,
)


def test_kind_and_identity_name_one_actor_until_it_stops():
    seen = []
    kinds = {kind: lambda name: Tally(name, seen) for kind in ("tally", "other")}
    fleet = new_fleet(kinds=kinds)
    assert [ask(fleet, name, "x", 1) for name in "abc"] == [1, 2, 3]
    assert ask(fleet, "a", "y", 1) == ask(fleet, "a", "x", 1, "other") == 1
    assert ask(fleet, "a", "x", "stop") == "bye"
    assert ask(fleet, "b", "x", 1) == 1


def test_any_text_is_an_identity():
    fleet = new_fleet()
    identities = ["", " ", "a/b", "$1", "*.>", "\n\0", "é水🙂", "x" * 255, "a:b", "#"]
    for total in 1, 2:
        assert [ask(fleet, "a", each, 1) for each in identities] == [total] * 10
    started = [what[6:] for _, what in fleet.seen if type(what) is str]
    assert started == identities
    with raises(ValueError, "255"):
        fleet["a"].cluster.request("tally", "é" * 128, 1)
    with raises(TypeError, "text"):
        fleet["a"].cluster.request("tally", 2027, 1)


def test_the_owner_is_the_best_scorer_among_those_that_offer_the_kind():
    fleet = new_fleet("ab")
    fleet.add("c", kinds={})
    fleet.settle()
    for identity in "0123456789":
        assert ask(fleet, "c", identity, "where") == rendezvous("tally", identity, "ab")
    assert fleet["c"].cluster.core.identity_lookup.get(("valve", "x")) is None


def test_similar_names_share_identities_evenly():
    names = ["board-%d" % number for number in range(1, 6)]
    owners = [rendezvous("tally", str(number), names) for number in range(2500)]
    assert all([440 <= owners.count(name) <= 560 for name in names])


def test_concurrent_requests_create_one_instance():
    fleet = new_fleet()
    futures = [fleet[name].request("tally", "x", 1) for name in "abcabcabc"]
    assert sorted([fleet.wait(future) for future in futures]) == list(range(1, 10))
    assert [what for _, what in fleet.seen].count("start x") == 1


def test_an_activation_is_built_from_its_identity_and_starts_first():
    fleet = new_fleet()
    identity = owned_by("b")
    ask(fleet, "a", identity, 7)
    assert fleet.seen == [("b", "start " + identity), ("b", 7)]
    assert fleet["b"].system.find("/user/virtual/tally:" + identity)


def test_an_activation_stops_after_its_idle_time():
    fleet = new_fleet("a", idle_timeout_ms=3000)
    for _ in range(3):
        ask(fleet, "a", "x", 1)
        fleet.run_for(2900)
    assert hosts(fleet, "x") == ["a"]
    fleet.run_for(1100)
    assert hosts(fleet, "x") == [] and ask(fleet, "a", "x", 1) == 1


def test_a_timer_or_the_actor_s_own_idle_time_keeps_it_active():
    class Lasting(Tally):
        idle_timeout_ms = None

    kinds = {"tally": lambda name: Tally(name, []), "lasting": lambda n: Lasting(n, [])}
    fleet = new_fleet("a", idle_timeout_ms=1000, kinds=kinds)
    ask(fleet, "a", "x", 1, "lasting")
    assert ask(fleet, "a", "x", ("after", 9000), timeout_ms=10_000) == "late"
    fleet.run_for(5000)
    assert fleet["a"].activations() == [("lasting", "x")]


def test_a_full_member_says_so_and_serves_the_actors_that_it_has():
    fleet = new_fleet("a", max_activations=2)
    ask(fleet, "a", "x", 1), ask(fleet, "a", "y", 1)
    with raises(RequestFailed, "'a' is full: max_activations is 2"):
        ask(fleet, "a", "z", 1)
    assert ask(fleet, "a", "x", "stop") == "bye"
    assert (ask(fleet, "a", "y", 1), ask(fleet, "a", "z", 1)) == (2, 1)


def test_an_actor_that_cannot_start_fails_its_requests_with_the_cause():
    class Broken(Actor):
        def __init__(self, identity):
            pass

        def pre_start(self):
            raise OSError("no sensor")

    kinds = {"broken": Broken, "wrong": lambda identity: 7}
    fleet = new_fleet("ab", kinds=kinds)
    for name in "ab":
        with raises(RequestFailed, "no sensor"):
            ask(fleet, name, "x", 1, "broken")
        with raises(RequestFailed, "not an Actor"):
            ask(fleet, name, "x", 1, "wrong")
    assert [node.cluster.virtual_actor_count() for node in fleet.nodes] == [0, 0]


def test_stopping_is_announced_and_clears_the_cache():
    fleet = new_fleet("a")
    probe = listen(fleet["a"].system, ActivationTerminated)
    ask(fleet, "a", "y", 1), ask(fleet, "a", "x", "stop")
    assert [(each.kind, each.identity) for each in probe.take()] == [("tally", "x")]
    assert list(fleet["a"].cluster.core.pid_cache.entries) == [("tally", "y")]


def test_a_pid_cache_entry_is_removed_only_if_it_still_names_that_member():
    cache, key = PidCache(), ("tally", "x")
    cache.put(key, "b")
    cache.remove(key, "a")
    assert cache.entries == {key: "b"}
    cache.remove(key, "b")
    assert cache.entries == {}


def test_a_request_behind_a_stop_reaches_the_next_activation():
    fleet = new_fleet()
    identity = owned_by("b")
    futures = [fleet["a"].request("tally", identity, each) for each in (5, "stop", 1)]
    assert [fleet.wait(future) for future in futures] == [5, "bye", 1]


def test_an_actor_that_is_owned_elsewhere_drains_its_mailbox_and_stops():
    solo = Solo()
    solo.cluster.start_member()
    moves, stays = owned_by("b", "ab"), owned_by("a", "ab")
    solo.ask(moves, 1), solo.ask(stays, 1)
    del solo.seen[:]
    for number in range(20):
        solo.system.find("/user/virtual/tally:" + moves).tell(number)
    solo.provider.show(member("b"))
    solo.system.run_until_idle()
    assert [what for _, what in solo.seen] == list(range(20)) + ["stop " + moves]
    assert solo.ask(stays, 1) == 2


def test_a_leaving_member_answers_accepted_requests_and_its_state_does_not_move():
    fleet = new_fleet()
    identity = owned_by("b")
    futures = [fleet["a"].request("tally", identity, 1) for _ in range(3)]
    fleet.run_until(lambda: hosts(fleet, identity))
    stopped = fleet["b"].cluster.shutdown()
    assert stopped.poll() is PENDING
    fleet.wait(stopped)
    assert [fleet.wait(future) for future in futures] == [1, 2, 3]
    assert ask(fleet, "a", identity, 1) == 1 and hosts(fleet, identity) != ["b"]


def test_without_a_lock_each_side_of_a_partition_has_its_own_activation():
    fleet = new_fleet()
    identity = owned_by("c")
    assert ask(fleet, "a", identity, 1) == 1
    fleet.network.partition("c", ["a", "b"])
    fleet.run_for(12_000)
    assert (ask(fleet, "a", identity, 10), ask(fleet, "c", identity, 1)) == (10, 2)
    assert len(hosts(fleet, identity)) == 2
    fleet.network.heal()
    fleet.settle()
    assert hosts(fleet, identity) == ["c"] and ask(fleet, "a", identity, 1) == 3


def test_a_kind_with_a_home_runs_only_there():
    fleet = new_fleet(homes={"tally": lambda identity: identity})
    laptop = fleet.add("laptop", client=True, kinds={}, homes={})
    for name in "a", "b", "c", "laptop":
        assert [ask(fleet, name, home, "where") for home in "abc"] == ["a", "b", "c"]
    fleet["c"].power_off()
    fleet.settle()
    for name in "a", laptop.name:
        with raises(AttemptsExhausted, "its home 'c' is away"):
            ask(fleet, name, "c", 1)
    assert hosts(fleet, "c") == []
    fleet["c"].power_on()
    fleet.settle()
    assert ask(fleet, "a", "c", "where") == "c"


def test_a_board_reaches_its_own_homed_actors_before_it_has_joined():
    homes = {"tally": lambda identity: identity}
    fleet = new_fleet("a", settle=False, seeds=["gone"], homes=homes)
    assert ask(fleet, "a", "a", 1) == 1 and fleet.now_ms == 0


def test_a_request_to_a_wrong_home_fails_with_an_error_that_names_it():
    homes = {"tally": lambda identity: {"x": "b"}[identity]}
    fleet = new_fleet("a", homes=homes)
    fleet.add("b", kinds={})
    fleet.settle()
    with raises(AttemptsExhausted, "its home 'b' does not offer that kind"):
        ask(fleet, "a", "x", 1)
    with raises(RequestFailed, "its home function raised KeyError"):
        ask(fleet, "a", "y", 1)


def test_a_member_reports_its_status():
    fleet = new_fleet(status=lambda: {"journal_percent": 7})
    ask(fleet, "a", owned_by("b"), 1)
    fleet.run_for(5000)
    for name in "ab":
        status = fleet.wait(fleet[name].cluster.status("b"))
        assert 5000 < status.pop("uptime_ms") < 6000
        assert status.pop("free_heap") != 0
        assert status == {
            "name": "b",
            "id": fleet["a"].cluster.member("b").id,
            "activations": 1,
            "kinds": {"perdure.topic": 0, "tally": 1},
            "journal_percent": 7,
        }
    with raises(AttemptsExhausted, "no live member has that name"):
        fleet.wait(fleet["a"].cluster.status("z"))
