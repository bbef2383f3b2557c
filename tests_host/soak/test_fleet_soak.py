"""The fault run of tests_host/servers, with many faults in a seeded order."""

import contextlib

import pytest

from support.fleet_fault_run import LEASES, FaultRun, read_messages, violations


@pytest.mark.parametrize("seed", range(3))
def test_a_fleet_keeps_its_history_through_many_faults(tmp_path, micropython32, seed):
    with contextlib.ExitStack() as stack:
        run = FaultRun(stack, tmp_path, micropython32, seed)
        faults = 4 * [
            run.kill_one_and_pause_another,
            run.reboot_members,
            run.reboot_before_a_reply,
            run.kill_a_leader,
            lambda: run.kill_a_leader(LEASES),
            lambda: run.kill_a_leader(None),
            run.restart_all_servers,
            lambda: run.restart_all_servers(outage_s=25),  # Every lease runs out.
        ]
        run.chance.shuffle(faults)
        run.recover()
        for fault in faults:
            fault()
        receipts = run.finish()
        assert violations(run.observe(read_messages), receipts, run.denied) == []
