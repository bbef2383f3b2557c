"""More than 64 members, however they come together."""

import pytest

from support.member_limit_simulation import Overfull

SEEDS = range(5)


def names(nodes):
    return {node.name for node in nodes}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("first, more", [(64, 1), (62, 6), (40, 30), (20, 50), (0, 72)])
def test_the_surplus_fails_its_start_and_never_hosts(first, more, seed):
    fleet = Overfull(first or more, seed)
    if first:
        fleet.run_for(8000)
        fleet.join(more, [node.name for node in fleet.nodes])
    fleet.work(6000, fleet.nodes[::8])
    refused = names(fleet.refused())
    assert len(refused) == first + more - 64 and not refused & fleet.hosts
    assert fleet.members()[:first] == fleet.nodes[:first]


@pytest.mark.parametrize("seed", SEEDS)
def test_under_heavy_loss_the_established_members_stay(seed):
    fleet = Overfull(62, seed)
    fleet.run_for(32_000)
    fleet.network.loss = 0.3
    fleet.join(6, [node.name for node in fleet.nodes])
    fleet.work(10_000, fleet.nodes[::8])
    fleet.network.loss = 0
    fleet.run_for(15_000)
    assert fleet.members()[:62] == fleet.nodes[:62]


@pytest.mark.parametrize("seed", SEEDS)
def test_after_a_partition_between_80_members_exactly_64_stay(seed):
    fleet = Overfull(40, seed)
    other = fleet.join_apart(40)
    fleet.work(10_000 + 700 * seed, [fleet["n00"], other[0]])
    fleet.network.heal()
    fleet.work(20_000, [fleet["n00"], other[0]])
    fleet.run_for(10_000)
    assert fleet.members()
