"""Work that meets a MemoryError half-way is done again."""

from perdure.cluster import PlacementLock
from perdure.testkit import Probe
from support.clusters import ask, hosts, new_fleet, owned_by


def fail_once(owner, name):
    """The next call of that method raises MemoryError. Returns a list that notes it."""
    real, raised = getattr(owner, name), []

    def call(*arguments):
        if not raised:
            raised.append(name)
            raise MemoryError
        return real(*arguments)

    setattr(owner, name, call)
    return raised


def test_an_actor_moves_to_a_new_member_although_the_first_rebalance_had_no_heap():
    fleet = new_fleet("a")
    identity = owned_by("b", "ab")
    ask(fleet, "a", identity, 1)
    raised = fail_once(fleet["a"].cluster.core.placement, "rebalance")
    fleet.add("b")
    fleet.settle()
    assert ask(fleet, "a", identity, "where") == "b"
    assert raised and hosts(fleet, identity) == ["b"]


def test_a_subscription_is_renewed_after_a_renewal_that_had_no_heap():
    fleet = new_fleet("a")
    cluster, probe = fleet["a"].cluster, Probe(fleet["a"].system)
    fleet.wait(cluster.subscribe("news", probe.ref))
    raised = fail_once(cluster.core.requests, "start")
    fleet.run_for(40_000)  # Longer than a topic keeps a node that does not renew.
    fleet.wait(cluster.publish("news", "still here"))
    fleet.run_for(100)
    assert raised and probe.messages == ["still here"]


def test_an_identity_is_claimed_again_after_a_claim_that_had_no_heap():
    fleet = new_fleet("a", placement_lock=PlacementLock())
    asked = fleet["a"].cluster.request("tally", "x", 1)
    fleet["a"].cluster.core.observer = None
    raised = fail_once(fleet["a"].system, "when_done")
    assert fleet.wait(asked) == 1 and raised
