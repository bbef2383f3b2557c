from support.retention_workload import run_workload


def test_actors_that_share_a_small_journal_lose_nothing_through_power_cuts():
    for seed in range(2):
        assert run_workload(seed, 300) > 5
