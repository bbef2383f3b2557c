"""One of each fault. tests_host/soak has many, in any order."""

import contextlib

import pytest

from support.fleet_fault_run import (
    JOURNAL,
    LEASES,
    LEDGERS,
    FaultRun,
    events_in,
    read_messages,
    violations,
)


@pytest.mark.timeout(600)
def test_no_acknowledged_event_is_lost_doubled_or_forked(tmp_path, micropython32):
    with contextlib.ExitStack() as stack:
        run = FaultRun(stack, tmp_path, micropython32, seed=1)
        run.recover()
        run.kill_one_and_pause_another()
        run.reboot_members()
        run.reboot_before_a_reply()
        run.kill_a_leader()
        run.kill_a_leader(LEASES)
        run.restart_all_servers()
        receipts = run.finish()
        messages = run.observe(read_messages)
        assert violations(messages, receipts, run.denied) == []
        assert len({receipt[3] for receipt in receipts}) >= 2 * len(LEDGERS)

        # The same check must see each kind of harm, done to the real stream.
        acknowledged = {tuple(receipt[:3]) for receipt in receipts}
        lost, doubled, *_ = [m for m in messages if acknowledged & set(events_in(m))]

        async def tamper(jetstream):
            await jetstream.delete_msg(JOURNAL, lost.seq)
            await jetstream.publish(doubled.subject, doubled.data)
            return await read_messages(jetstream)

        rival = receipts[-1][:3] + ["another activation"]
        found = violations(run.observe(tamper), receipts + [rival], [rival[2]])
        kinds = {violation.partition(":")[0] for violation in found}
        assert kinds == {"missing", "twice", "two writers", "denied"}


@pytest.mark.timeout(600)
def test_a_request_that_is_stored_by_two_boots_is_caught(tmp_path, micropython32):
    with contextlib.ExitStack() as stack:
        run = FaultRun(stack, tmp_path, micropython32, seed=1)
        run.recover()
        with run.resending_payloads():
            entry = run.reboot_before_a_reply()
        receipts = run.finish()
        assert f"twice: {entry}" in violations(run.observe(read_messages), receipts)
