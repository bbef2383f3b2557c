from perdure.cluster import ClusterError, RequestFailed
from perdure.persistence import MAX_SEQUENCE_NR
from perdure.testkit import ScriptedStore
from support.checks import raises
from support.cluster_simulation import Ledger, shared_stores
from support.clusters import ask, hosts, logged, new_fleet, owned_by

KINDS = {"tally": Ledger}


def test_a_persistent_kind_with_a_local_journal_and_no_home_is_refused():
    fleet = new_fleet("ab", kinds=KINDS, flash_blocks=6)
    for name in "ab":
        with raises(RequestFailed, "Give it a home"):
            ask(fleet, name, "x", "first")
    assert hosts(fleet, "x") == []


def test_a_persistent_kind_with_a_home_keeps_its_events_across_a_power_cut():
    homes = {"tally": lambda identity: identity}
    fleet = new_fleet("ab", kinds=KINDS, homes=homes, flash_blocks=6)
    assert ask(fleet, "a", "b", "first") == 1
    fleet["b"].flash.cut_power(1, "before")
    with raises(ClusterError):
        ask(fleet, "a", "b", "cut")
    assert not fleet["b"].powered
    fleet.run_for(10_000)  # Until then a retry would wait for the board to return.
    fleet["b"].power_on()
    fleet.settle()
    assert ask(fleet, "a", "b", None) == ["first"]


def test_on_a_shared_journal_an_actor_moves_with_its_events():
    fleet = new_fleet(kinds=KINDS, stores=shared_stores())
    identity = owned_by("c", then=("b", "ab"))
    ask(fleet, "a", identity, "first")
    fleet["c"].power_off()
    fleet.settle()
    assert ask(fleet, "a", identity, None) == ["first"]
    assert hosts(fleet, identity) == ["b"]


def held_write():
    journal, snapshots = shared_stores()
    journal = ScriptedStore(journal)
    fleet = new_fleet("a", kinds=KINDS, stores=(journal, snapshots))
    release = journal.hold("write_messages")
    futures = [fleet["a"].request("tally", "x", event, 9000) for event in "123"]
    fleet.run_for(10)
    return fleet, release, futures


def test_a_persistent_actor_drains_the_commands_that_wait_behind_a_write():
    fleet, release, futures = held_write()
    stopped = fleet["a"].cluster.shutdown()
    fleet.run_for(1000)
    release()
    fleet.wait(stopped)
    assert [future.poll() for future in futures] == [1, 2, 3]


def test_an_actor_that_cannot_drain_is_stopped_after_five_seconds():
    fleet, _, futures = held_write()
    start_ms = fleet.now_ms
    fleet.wait(fleet["a"].cluster.shutdown())
    assert 5000 <= fleet.now_ms - start_ms <= 6000
    with raises(RequestFailed, "left the cluster"):
        futures[2].poll()


def test_akka_30604_the_older_of_two_writers_is_refused_and_the_journal_stays_linear():
    stores = shared_stores()
    fleet = new_fleet(kinds=KINDS, stores=stores)
    identity = owned_by("c", then=("a", "ab"))
    assert ask(fleet, "c", identity, "old 1") == 1
    fleet.network.partition("c", ["a", "b"])
    fleet.run_for(12_000)
    assert ask(fleet, "a", identity, "new 2") == 2
    with raises(ClusterError):
        ask(fleet, "c", identity, "old 2")
    assert logged(fleet["c"], "second writer") and hosts(fleet, identity) == ["a"]
    replay = stores[0].replay_messages(identity, 1, MAX_SEQUENCE_NR, MAX_SEQUENCE_NR)
    assert [(each.sequence_nr, each.payload) for each in replay.poll()] == [
        (1, "old 1"),
        (2, "new 2"),
    ]
