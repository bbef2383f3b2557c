"""Members that were given one name."""

from support.clusters import logged, new_fleet
from support.name_conflict_simulation import run, run_crowd


def test_the_newer_member_of_a_name_stays_whichever_seed_it_asks():
    for seeds in ["a"], ["b"], ["a", "b"]:
        for age_ms in 2000, 15_000:
            fleet = new_fleet()
            older = fleet["a"]
            fleet.run_for(age_ms)
            newer = fleet.add("a", address="twin", seeds=seeds)
            fleet.run_for(5000)
            assert logged(older, "another member has the name 'a'")
            assert newer.cluster.members() == ["a", "b", "c"] and fleet.agrees()


def test_of_two_members_with_one_name_that_start_together_exactly_one_stays():
    # With the first two seeds each member blocks the other. With the other two, the
    # older member joins late.
    new_ids = [run(seed) for seed in (150, 165, 361, 4051)]
    assert new_ids == [1, 1, 0, 0]


def test_of_many_members_with_one_name_one_stays_and_keeps_its_gossiped_state():
    # With the first seed a member takes a new id. With the other, the members block
    # each other in a ring.
    assert all([run_crowd(seed) for seed in (2, 277)])


def test_the_newer_member_of_a_name_stays_when_a_partition_heals():
    for seed in range(4):
        fleet = new_fleet("abc", seed)
        fleet.network.partition(["a", "c"], ["b", "twin"])
        fleet.run_for(12_000)
        newer = fleet.add("c", address="twin")
        fleet.run_for(12_000)
        fleet.network.heal()
        fleet.run_for(20_000)
        assert newer.cluster.members() == ["a", "b", "c"] and fleet.agrees()
