from perdure import PENDING, Future, failed, ready
from perdure.cluster import AttemptsExhausted, PlacementLock
from support.checks import raises
from support.clusters import ask, hosts, new_fleet, owned_by

LEASE_MS = 20_000


class Server:
    """A simulated lock server, which holds claims and leases on the fleet's clock."""

    def __init__(self):
        self.claims = {}
        self.leases = {}
        self.unreachable = []
        self.fleet = None

    def now_ms(self):
        return self.fleet.now_ms if self.fleet else 0


class SharedLock(PlacementLock):
    def __init__(self, server):
        self.server = server
        self.gate = ready(None)

    def attach(self, core):
        self.core, self.name = core, core.member.name
        self.renew(None)

    def renew(self, _):
        if self.name not in self.server.unreachable:
            self.server.leases[self.name] = self.server.now_ms() + LEASE_MS
            self.expires_ms = self.core.system.toolbox.now_ms() + LEASE_MS
        self.core.system.scheduler.after(5000, self.renew, None)

    def acquire(self, kind, identity):
        def steps():
            yield from self.gate
            holder = server.claims.get(identity, self.name)
            if holder != self.name and server.leases[holder] > server.now_ms():
                return holder
            server.claims[identity] = self.name

        server = self.server
        return Future(steps())

    def release(self, kind, identity):
        if self.name in self.server.unreachable:
            return failed(OSError("unreachable"))
        if self.server.claims.get(identity) == self.name:
            del self.server.claims[identity]
        return ready(None)


def locked_fleet(names, **options):
    server = Server()
    fleet = server.fleet = new_fleet("", seeds=["a"], **options)
    for name in names:
        fleet.add(name, placement_lock=SharedLock(server))
    fleet.settle()
    return fleet, server


def lock_of(node):
    return node.cluster.core.config.placement_lock


def test_the_local_lock_grants_everything_at_once():
    lock = PlacementLock()
    assert lock.acquire("k", "x").poll() is lock.release("k", "x").poll() is None
    fleet = new_fleet(placement_lock=lock)
    assert [ask(fleet, name, "x", 1) for name in "abc"] == [1, 2, 3]


def test_a_claim_is_held_from_before_the_start_until_after_the_stop():
    fleet, server = locked_fleet("a")
    gate = lock_of(fleet["a"]).gate = Future()
    futures = [fleet["a"].request("tally", "x", 1) for _ in range(3)]
    fleet.run_for(2000)
    assert fleet.seen == [] and futures[0].poll() is PENDING
    gate.set_result(None)
    assert [fleet.wait(future) for future in futures] == [1, 2, 3]
    assert server.claims == {"x": "a"}
    ask(fleet, "a", "x", "stop")
    assert server.claims == {}


def test_an_activation_that_takes_over_five_seconds_is_given_up():
    fleet, server = locked_fleet("a")
    gate = lock_of(fleet["a"]).gate = Future()
    start_ms = fleet.now_ms
    with raises(AttemptsExhausted, "no placement lock within 5000 ms"):
        ask(fleet, "a", "x", 1, timeout_ms=9000, attempts=1)
    assert fleet.now_ms - start_ms == 5000
    gate.set_result(None)
    fleet.run_for(10)
    assert fleet.seen == [] and server.claims == {}
    assert ask(fleet, "a", "x", 1) == 1


def test_a_lock_that_fails_is_named():
    fleet, _ = locked_fleet("a")
    lock_of(fleet["a"]).gate = failed(OSError("no JetStream"))
    with raises(AttemptsExhausted, "no JetStream"):
        ask(fleet, "a", "x", 1)


def test_under_a_shared_lock_a_partition_makes_no_second_activation():
    fleet, _ = locked_fleet("abc")
    identity = owned_by("c")
    ask(fleet, "a", identity, 1)
    fleet.network.partition("c", ["a", "b"])
    fleet.run_for(30_000)
    with raises(AttemptsExhausted, "locked by 'c'"):
        ask(fleet, "a", identity, 1)
    assert hosts(fleet, identity) == ["c"]


def test_activations_stop_before_their_lease_can_expire():
    fleet, server = locked_fleet("abc")
    identity = owned_by("c")
    ask(fleet, "a", identity, 1)
    fleet.network.partition("c", ["a", "b"])
    server.unreachable.append("c")
    fleet.run_until(lambda: not hosts(fleet, identity))
    assert 1000 <= server.leases["c"] - fleet.now_ms <= 2000
    with raises(AttemptsExhausted, "no lease"):
        ask(fleet, "c", identity, 1)
    fleet.run_for(2000)
    assert ask(fleet, "a", identity, "where") in "ab"


def test_a_member_paused_past_its_lease_runs_nothing_more():
    fleet, server = locked_fleet("a")
    ask(fleet, "a", "x", 1)
    fleet["a"].system.find("/user/virtual/tally:x").tell(2)
    fleet["a"].stall(30_000)
    server.unreachable.append("a")
    fleet.run_for(30_100)
    assert fleet.seen[1:] == [("a", 1), ("a", "stop x")]


def test_a_homed_actor_needs_no_lease():
    fleet, server = locked_fleet("a", homes={"tally": lambda identity: "a"})
    server.unreachable.append("a")
    ask(fleet, "a", "x", 1)
    fleet.run_for(30_000)
    assert ask(fleet, "a", "x", 1) == 2 and server.claims == {}


def test_orleans_7902_an_identity_whose_owner_died_holding_it_activates_elsewhere():
    fleet, server = locked_fleet("abc")
    identity = owned_by("c", then=("b", "ab"))
    ask(fleet, "a", identity, 1)
    fleet["c"].power_off()
    assert server.claims == {identity: "c"}
    # After 1 s of silence, remoting probes "c" before it sends, so the request stays
    # unsent and can be retried.
    fleet.run_for(1000)
    assert ask(fleet, "a", identity, "where", timeout_ms=25_000, attempts=25) == "b"
    assert server.claims == {identity: "b"}


def test_a_lock_that_returns_none_in_place_of_a_future_counts_as_done():
    class Lock(PlacementLock):
        def acquire(self, kind, identity):
            calls.append("acquire")

        def release(self, kind, identity):
            calls.append("release")

    calls = []
    fleet = new_fleet("a", placement_lock=Lock(), idle_timeout_ms=1000)
    assert ask(fleet, "a", "x", 1) == 1
    fleet.run_for(5000)
    assert calls == ["acquire", "release"]
