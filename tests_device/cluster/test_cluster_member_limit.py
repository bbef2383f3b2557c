"""The member limit, lowered to 8 because 64 members take seconds. The soak uses 64."""

from perdure.cluster import Gossiper, RequestFailed
from support.checks import raises
from support.clusters import logged
from support.member_limit_simulation import Overfull


class limit_of:
    def __init__(self, count):
        self.count = count

    def __enter__(self):
        Gossiper.max_members = self.count

    def __exit__(self, *exception):
        Gossiper.max_members = 64


def established(count, seed=0):
    fleet = Overfull(count, seed)
    fleet.run_for(8000)
    return fleet


def test_a_member_beyond_the_limit_fails_its_start_and_hosts_nothing():
    with limit_of(8):
        fleet = established(8)
        (extra,) = fleet.join(1, ["n00"])
        waiting = extra.cluster.request("echo", "x", 0)
        fleet.work(4000, [extra, fleet["n00"]])
        assert fleet.refused() == [extra] and extra.name not in fleet.hosts
        assert fleet.members() == fleet.nodes[:8]
        assert logged(extra, "could not start: the cluster has its 8 members")
        with raises(RequestFailed, "has its 8 members"):
            waiting.poll()


def test_of_several_that_join_at_once_only_the_surplus_fails():
    with limit_of(8):
        for seed in range(2):
            fleet = established(6, seed)
            new = fleet.join(5, ["n00", "n01", "n02"])
            fleet.work(5000, new + fleet.nodes[:2])
            refused = fleet.refused()
            assert len(refused) == 3 and fleet.members()[:6] == fleet.nodes[:6]
            assert not [node for node in refused if node.name in fleet.hosts]


def test_of_too_many_that_start_together_only_the_surplus_fails():
    with limit_of(8):
        for seed in range(2):
            fleet = Overfull(11, seed)
            fleet.work(5000, fleet.nodes)
            refused = fleet.refused()
            assert len(refused) == 3 and fleet.members()
            assert not [node for node in refused if node.name in fleet.hosts]


def test_when_two_clusters_merge_past_the_limit_the_youngest_leave_and_say_why():
    with limit_of(8):
        fleet = established(6)
        fleet.run_for(8000)
        young = fleet.join_apart(4)
        fleet.work(5000, young)
        fleet.network.heal()
        fleet.work(5000, young + fleet.nodes[:2])
        members = fleet.members()
        gone = [node for node in young if node not in members]
        assert members[:6] == fleet.nodes[:6] and len(gone) == 2
        for node in gone:
            assert logged(node, "leaves, as the cluster has its 8 members")
            assert node.activations() == []


def test_a_full_cluster_takes_back_a_member_that_reboots_and_refills_a_free_place():
    with limit_of(8):
        fleet = established(8)
        fleet["n05"].reboot()
        assert fleet.members() == fleet.nodes
        fleet["n06"].power_off()
        fleet.settle()
        (heir,) = fleet.join(1, ["n00"])
        assert heir in fleet.members() and fleet.refused() == []


def test_a_client_of_a_full_cluster_is_served():
    with limit_of(8):
        fleet = established(8)
        client = fleet.add("laptop", client=True)
        assert fleet.wait(client.cluster.request("echo", "x", 7)) == 7
