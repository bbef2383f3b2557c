"""A member keeps within its limits and its free heap by evicting idle actors."""

import gc

from perdure import PENDING
from perdure.cluster import AttemptsExhausted, RequestFailed, config
from perdure.device import InterruptCounter
from perdure.testkit import ScriptedStore
from support.checks import raises
from support.cluster_simulation import Ledger, shared_stores
from support.clusters import Tally, ask, new_fleet


def ledgers(kind=Ledger, **options):
    journal, snapshots = shared_stores()
    journal = ScriptedStore(journal)
    kinds = {"tally": kind, "plain": lambda name: Tally(name, [])}
    fleet = new_fleet("a", kinds=kinds, stores=(journal, snapshots), **options)
    fleet.journal = journal
    return fleet


def active(fleet):
    return "".join([identity for _, identity in fleet["a"].activations()])


class Heap:
    """Within a `with`, the cluster sees `free()` bytes free."""

    def __init__(self, free):
        self.mem_free = free

    def collect(self):
        pass

    def __enter__(self):
        config.gc = self

    def __exit__(self, *exception):
        config.gc = gc


def test_the_persistent_actor_that_has_been_idle_longest_is_evicted():
    fleet = ledgers(max_activations=3)
    for identity in "xyzx":
        ask(fleet, "a", identity, "event")
        fleet.run_for(10)
    assert ask(fleet, "a", "w", "event") == 1 and active(fleet) == "wxz"
    assert ask(fleet, "a", "y", "more") == 2 and active(fleet) == "wxy"


def test_a_burst_for_more_actors_than_fit_is_served_in_order_at_the_first_attempt():
    fleet = ledgers(max_activations=2, request_attempts=1)
    futures = [fleet["a"].request("tally", str(n % 10), n) for n in range(40)]
    assert [fleet.wait(each) for each in futures] == [n // 10 + 1 for n in range(40)]
    fleet.check()


def test_the_number_of_persistent_actors_follows_the_free_heap():
    fleet, spare = ledgers(), [30_000]
    with Heap(lambda: spare[0] - 3000 * len(active(fleet))):
        for identity in "abcdefghij":
            assert ask(fleet, "a", identity, "event") == 1
            fleet.run_for(10)
        assert active(fleet) == "fghij"
        spare[0] = 10_000  # The app has used up heap. One activation is always allowed.
        assert ask(fleet, "a", "a", "more") == 2 and active(fleet) == "a"


def test_an_actor_is_evicted_only_once_it_has_stored_and_answered():
    fleet = ledgers(max_activations=1)
    release = fleet.journal.hold("write_messages")
    futures = [fleet["a"].request("tally", identity, "event") for identity in "xy"]
    fleet.run_for(3000)
    assert active(fleet) == "x" and futures[1].poll() is PENDING
    release()
    assert [fleet.wait(future, 10) for future in futures] == [1, 1]


def test_an_actor_that_would_lose_state_or_work_is_not_evicted():
    class Timed(Ledger):
        def pre_start(self):
            self.start_timer(0, None, 60_000)

    class Wired(Ledger):
        def pre_start(self):
            InterruptCounter(self.ref)

    class Listening(Ledger):
        def pre_start(self):
            self.system.cluster.subscribe("news", self.ref)

    class Parent(Ledger):
        def pre_start(self):
            self.spawn(lambda: Timed("child"))

    class Staying(Ledger):
        idle_timeout_ms = None

    for kind in Timed, Wired, Listening, Parent, Staying, lambda name: Tally(name, []):
        limit = 2 if kind is Listening else 1  # Its topic is an activation too.
        fleet = ledgers(kind, max_activations=limit)
        ask(fleet, "a", "x", 1)
        fleet.run_for(100)
        with raises(RequestFailed, "is full: max_activations is %d" % limit):
            ask(fleet, "a", "y", 1)
        assert "x" in active(fleet)


def test_an_actor_that_counts_interrupts_is_never_idle():
    class Wired(Ledger):
        def pre_start(self):
            counters.append(InterruptCounter(self.ref))

    counters, fleet = [], ledgers(Wired, idle_timeout_ms=1000)
    ask(fleet, "a", "x", None)
    fleet.run_for(5000)
    counters[0].increment()
    fleet.run_for(10)
    assert ask(fleet, "a", "x", None) == [1]


def test_a_request_for_an_actor_that_is_being_passivated_waits_for_the_next():
    fleet = ledgers(request_attempts=1)
    ask(fleet, "a", "x", "first")
    fleet["a"].cluster.core.placement.activations["tally", "x"].drain()
    assert ask(fleet, "a", "x", "second") == 2


def test_without_spare_heap_a_node_keeps_to_a_few_actors_and_requests():
    fleet = ledgers()
    laptop = fleet.add("laptop", client=True)
    fleet.settle()
    with Heap(lambda: 0):
        for number in range(16):
            ask(fleet, "a", str(number), 1, "plain")
        with raises(RequestFailed, "its heap has no room for more than 16"):
            ask(fleet, "a", "more", 1, "plain")
        for _ in range(16):
            fleet["a"].request("plain", "0", "hush")
        with raises(RequestFailed, "16 are pending, and the heap has no room"):
            fleet["a"].request("plain", "0", 1).poll()
        with raises(AttemptsExhausted, "busy with all that its heap holds (16)"):
            fleet.wait(laptop.request("plain", "0", 1))
