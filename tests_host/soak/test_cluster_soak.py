"""Ten thousand seeded fleets under every fault."""

import pytest

from support import namesake_simulation
from support.cluster_simulation import simulate


@pytest.mark.parametrize("first", range(0, 10_000, 100))
def test_once_faults_stop_all_is_well(first):
    for seed in range(first, first + 100):
        try:
            simulate(seed)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise


@pytest.mark.parametrize("first", range(0, 10_000, 1000))
def test_exactly_one_of_two_namesakes_stays(first):
    for seed in range(first, first + 1000):
        namesake_simulation.run(seed)
