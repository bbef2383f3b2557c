"""A request runs once at most, whoever reboots, and its error says whether it may have."""

from perdure import PENDING, Actor, AskTimeout
from perdure.cluster import ClusterError
from perdure.device import InterruptCounter
from perdure.testkit import ScriptedStore
from support.checks import raises
from support.cluster_simulation import Ledger, shared_stores
from support.clusters import ask, logged, new_fleet, owned_by

KINDS, AT_A = {"tally": Ledger}, {"tally": lambda _: "a"}


def homed_fleet(names="ab", **options):
    return new_fleet(names, kinds=KINDS, homes=AT_A, flash_blocks=8, **options)


def error_of(fleet, future):
    try:
        raise AssertionError("it was answered with %r" % fleet.wait(future))
    except ClusterError as error:
        return error


def store_without_a_reply(fleet, caller, owner, identity, timeout_ms=None):
    assert ask(fleet, caller, identity, None) == []
    fleet.network.cut(owner, caller)
    future = fleet[caller].request("tally", identity, "once", timeout_ms)
    fleet.run_for(100)
    assert ask(fleet, owner, identity, None) == ["once"] and future.poll() is PENDING
    return future


def test_an_event_is_stored_once_if_its_owner_reboots_before_the_reply():
    for caller, identity in ("b", "x"), ("laptop", owned_by("b", "ab")):
        fleet = homed_fleet()
        # It knows no homes, so "b" passes its request on.
        fleet.add("laptop", client=True, kinds={}, homes={})
        fleet.settle()
        future = store_without_a_reply(fleet, caller, "a", identity)
        fleet["a"].reboot()
        fleet.network.heal()
        error = error_of(fleet, future)
        assert error.may_have_run and error.reason.endswith("it may have run")
        fleet.check()
        assert ask(fleet, caller, identity, None) == ["once"]


def test_a_timeout_says_that_it_may_have_run_whatever_the_owner_is_called():
    name = "north range"
    fleet = new_fleet([name, "b"])
    fleet.wait(fleet["b"].request("tally", owned_by(name, [name, "b"]), 1))
    fleet.network.cut(name, "b")
    future = fleet["b"].request("tally", owned_by(name, [name, "b"]), 1)
    assert error_of(fleet, future).reason.endswith("it may have run")


def test_an_event_is_stored_once_if_its_actor_moves_before_the_reply():
    identity = owned_by("c", then=("b", "ab"))
    for depart in lambda node: node.power_off(), lambda node: node.cluster.shutdown():
        fleet = new_fleet(kinds=KINDS, stores=shared_stores())
        future = store_without_a_reply(fleet, "a", "c", identity, 600_000)
        depart(fleet["c"])
        assert error_of(fleet, future).may_have_run
        assert ask(fleet, "a", identity, None) == ["once"]


def test_a_lost_reply_outlasts_its_actor_s_passivation():
    fleet = homed_fleet(idle_timeout_ms=100)
    future = store_without_a_reply(fleet, "b", "a", "x", 9000)
    fleet.run_for(2000)
    assert fleet["a"].activations() == []
    fleet["a"].cluster.core.remote.drop("b")
    fleet.network.heal()
    assert fleet.wait(future) == 1 and ask(fleet, "b", "x", None) == ["once"]


def test_an_event_is_stored_once_if_its_caller_reboots_before_the_reply():
    fleet = homed_fleet()
    store_without_a_reply(fleet, "b", "a", "x")
    fleet["b"].reboot()
    fleet.network.heal()
    fleet.check()
    assert ask(fleet, "b", "x", "next") == 2


def test_a_request_that_never_reached_the_last_boot_runs_on_the_next():
    for caller, identity in ("b", "x"), ("laptop", owned_by("b", "ab")):
        fleet = homed_fleet()
        fleet.add("laptop", client=True, kinds={}, homes={})
        fleet.settle()
        fleet["a"].power_off()
        fleet.run_for(1000)
        future = fleet[caller].request("tally", identity, "once")
        fleet.run_for(2500)
        fleet["a"].power_on()
        assert fleet.wait(future) == 1
        fleet.check()
        assert ask(fleet, caller, identity, None) == ["once"]


def test_a_request_that_a_relay_could_not_forward_goes_to_the_next_owner():
    fleet = new_fleet(kinds=KINDS, stores=shared_stores())
    identity = owned_by("c", then=("b", "ab"))
    laptop = fleet.add("laptop", client=True)
    fleet.settle()
    # Send through "a", as a client on NATS would.
    laptop.cluster.core.identity_lookup.get = lambda key: "a"
    fleet["c"].power_off()
    fleet.run_for(3000)
    assert fleet.wait(laptop.request("tally", identity, "once", 60_000)) == 1
    fleet.check()


def test_a_request_that_times_out_before_it_was_sent_never_runs():
    fleet = homed_fleet()
    fleet.network.partition("a", "b")
    fleet.run_for(1000)
    # Some wait in remoting's buffer, and the rest in the cluster's.
    futures = []
    for _ in range(8):
        futures.append(fleet["b"].request("tally", "x", bytes(600), 3000))
        fleet.run_for(100)
    assert fleet["b"].cluster.core.backlog.size
    assert [error_of(fleet, future).may_have_run for future in futures] == [False] * 8
    fleet.network.heal()
    fleet.check()
    assert ask(fleet, "b", "x", None) == []
    assert fleet["b"].cluster.core.remote.free_bytes > 16_000


def test_a_late_refusal_is_not_applied_to_the_next_attempt():
    fleet = new_fleet("ab", homes=AT_A)
    core = fleet["b"].cluster.core
    ask(fleet, "b", "x", 0)
    cell = fleet["a"].system.find("/user/virtual/tally:x")
    cell._slots = 0
    future = fleet["b"].request("tally", "x", ("after", 1000))
    refusal = [2, core.token, future.number, True, "'a' found the actor's mailbox full"]
    fleet.run_for(30)
    cell._slots = 10
    fleet.run_for(200)
    core.receive(list(refusal), "a")
    assert fleet.wait(future) == "late"
    assert fleet.seen.count(("a", ("after", 1000))) == 1


def test_an_error_says_whether_the_request_may_have_run():
    fleet = new_fleet("ab", homes=AT_A, max_activations=1)
    for kind, identity, message, may_have_run in (
        ("tally", "x", "hush", True),
        ("tally", "x", "object", True),
        ("tally", "x", object(), False),
        ("tally", "one too many", 1, False),
        ("unknown", "x", 1, False),
    ):
        future = fleet["b"].request(kind, identity, message)
        assert error_of(fleet, future).may_have_run is may_have_run, message


def test_a_rejected_write_fails_its_request_at_once():
    class Unstorable(Ledger):
        def receive_command(self, command):
            self.persist(object(), self.stored)

    fleet = new_fleet("ab", kinds={"tally": Unstorable}, homes=AT_A, flash_blocks=8)
    for caller in "ab":
        start_ms = fleet.now_ms
        error = error_of(fleet, fleet[caller].request("tally", "x", 1))
        assert "'a' ran it, and met WriteRejected: event" in error.reason
        assert fleet.now_ms - start_ms < 100

    here, there = [fleet[name].cluster.core.remote for name in "ba"]
    there.expose("ledger", fleet["a"].system.spawn(lambda: Unstorable("exposed")))
    with raises(AskTimeout, "a/ledger met WriteRejected: event 1"):
        fleet.wait(here.ref("a", "ledger").ask(1), 100)


def test_a_refusal_holds_none_of_the_owner_s_secrets():
    def unfit(identity):
        raise ValueError("the token s3cret is wrong")

    fleet = new_fleet("ab", kinds={"tally": unfit}, homes=AT_A)
    fleet["a"].toolbox.redact = lambda text: text.replace("s3cret", "***")
    error = error_of(fleet, fleet["b"].request("tally", "x", 1))
    assert "the token *** is wrong" in error.reason


def test_a_board_s_own_pulses_are_stored_however_long_another_handler_blocks():
    class Sensor(Actor):
        def receive(self, litres):
            futures.append(node.cluster.request("tally", "x", litres, attempts=1))
            self.system.toolbox.advance(60_000)

    futures, fleet = [], homed_fleet()
    node = fleet["a"]
    pulses = InterruptCounter(node.system.spawn(Sensor))
    for _ in range(5):
        pulses.increment()
    fleet.run_for(90_000)
    assert [future.poll() for future in futures] == [1]
    assert ask(fleet, "a", "x", None) == [5]


def stuck_in_a_write(**options):
    journal, snapshots = shared_stores()
    journal = ScriptedStore(journal)
    stores = journal, snapshots
    fleet = new_fleet("ab", kinds=KINDS, homes=AT_A, stores=stores, **options)
    release = journal.hold("write_messages")
    fleet["a"].request("tally", "x", "first")
    fleet.run_for(10)
    return fleet, release


def test_only_a_home_s_own_request_without_a_timeout_waits_for_its_actor():
    fleet, release = stuck_in_a_write()
    own = fleet["a"].request("tally", "x", "own")
    fleet["a"].request("tally", "x", "timed", 5000)
    fleet["b"].request("tally", "x", "remote")
    fleet.run_for(8000)
    release()
    assert fleet.wait(own) == 2 and ask(fleet, "a", "x", None) == ["first", "own"]


def test_a_home_s_own_request_outlasts_stops_of_its_actor():
    fleet, release = stuck_in_a_write(request_attempts=1)
    own = fleet["a"].request("tally", "x", "own")
    fleet.run_for(10)
    system = fleet["a"].system
    system.stop(system.find("/user/virtual/tally:x"))
    fleet.run_for(8000)
    release()
    assert fleet.wait(own) == 2


def test_a_home_s_own_requests_without_a_deadline_take_half_of_max_requests():
    fleet, release = stuck_in_a_write(max_requests=8)
    for number in range(7):
        fleet["a"].request("tally", "x", number)
    fleet.run_for(8000)
    assert len(fleet["a"].cluster.core.requests.pending) == 3


def test_a_home_s_own_request_times_out_if_its_actor_takes_it_and_does_not_reply():
    fleet = new_fleet("a", homes=AT_A)
    start_ms = fleet.now_ms
    assert error_of(fleet, fleet["a"].request("tally", "x", "hush")).may_have_run
    assert fleet.now_ms - start_ms == 5000 and logged(fleet["a"], "timed out")
