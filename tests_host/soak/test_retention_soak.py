import pytest

from support.retention_workload import run_workload


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_actors_that_share_a_small_journal_lose_nothing(first_seed):
    for seed in range(first_seed, first_seed + 50):
        assert run_workload(seed, 1500) > 5
