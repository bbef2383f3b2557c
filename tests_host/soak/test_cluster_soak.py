"""Ten thousand seeded fleets under every fault."""

import pytest

from support import name_conflict_simulation
from support.cluster_simulation import simulate


@pytest.mark.parametrize("first", range(0, 10_000, 100))
def test_every_invariant_of_a_fleet_holds_once_its_faults_stop(first):
    for seed in range(first, first + 100):
        try:
            simulate(seed)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise


@pytest.mark.parametrize("first", range(0, 10_000, 1000))
def test_exactly_one_of_two_members_with_one_name_stays(first):
    for seed in range(first, first + 1000):
        name_conflict_simulation.run(seed)
