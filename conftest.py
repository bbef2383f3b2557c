"""What pytest leaves out, and strict mode, in which nothing may be skipped."""

import os
import signal
import sys
from collections import Counter

import pytest

# Many containers set PYTHONDONTWRITEBYTECODE. Each worker, and each program that a test
# starts, would then compile the checkout again.
sys.dont_write_bytecode = False

_ON_REQUEST = {
    "tests_host/soak": "PERDURE_SOAK",
    "tests_host/home_assistant": "PERDURE_HOME_ASSISTANT",
    "tests_host/packed": "PERDURE_PACKED",
    "tests_host/pico": "PERDURE_PICO",
    "tests_host/servers": "PERDURE_SERVERS",
    "tests_host/wifi": "PERDURE_WIFI",
    "tests_host/windows": "PERDURE_WINDOWS",
}
collect_ignore = [
    folder for folder, switch in _ON_REQUEST.items() if os.environ.get(switch) != "1"
]
# `make test-slow` runs these, so that `make test` stays under five minutes.
_SLOW = (
    "tests_device/examples/test_meter_upgrade.py::micropython",
    "tests_device/flash/test_flash_costs.py::micropython",
    "tests_device/flash/test_flash_damage.py::micropython",
    "tests_device/flash/test_flash_failures.py::micropython",
    "tests_device/flash/test_flash_full.py::micropython",
    "tests_device/flash/test_flash_power_cuts.py::micropython",
    "tests_device/flash/test_flash_sharing.py::micropython",
    "tests_device/homeassistant/test_controls.py::micropython",
    "tests_device/homeassistant/test_declaring_entities.py::micropython",
    "tests_device/homeassistant/test_sleeps_and_removals.py::micropython",
    "tests_device/homeassistant/test_states.py::micropython",
    "tests_device/micropython_only/test_boot_on_boards.py",
    "tests_device/micropython_only/test_duty_cycle_on_boards.py",
    "tests_device/micropython_only/test_entries_through_sleeps.py",
    "tests_device/micropython_only/test_fat_boards.py",
    "tests_device/micropython_only/test_field_services_on_boards.py",
    "tests_device/micropython_only/test_rejoining_on_boards.py::micropython64",
    "tests_device/micropython_only/test_reserved_files.py",
    "tests_device/micropython_only/test_shortage_of_heap.py",
    "tests_device/micropython_only/test_store_on_boards.py",
    "tests_device/micropython_only/test_time_on_boards.py",
    "tests_device/micropython_only/test_triggers_on_boards.py",
    "tests_device/micropython_only/test_watchdog_on_boards.py",
    "tests_device/persistence/test_full_journal.py::micropython",
    "tests_device/persistence/test_snapshot_fields.py::micropython",
    "tests_device/store/test_store_rings.py::micropython",
    "tests_device/testkit/test_broker.py::micropython",
    "tests_host/cluster/test_cluster_simulations.py",
    "tests_host/device/test_boot_after_ctrl_c.py",
    "tests_host/device/test_home_assistant_manual.py",
    "tests_host/device/test_in_the_field.py",
    "tests_host/device/test_persistence_on_demand.py",
    "tests_host/device/test_pulses_manual.py",
    "tests_host/examples/test_demo.py",
    "tests_host/examples/test_every_sample.py",
    "tests_host/examples/test_first_meter.py",
    "tests_host/examples/test_water_meter.py",
    "tests_host/flash/test_sweep_finds_faults.py",
    "tests_host/fleet/test_booted_members.py",
    "tests_host/fleet/test_cluster_command.py",
    "tests_host/lib/test_stack_depth.py",
    "tests_host/project/test_bench.py",
    "tests_host/project/test_endurance.py",
    "tests_host/project/test_heap_of_a_board.py",
    "tests_host/project/test_mip_packages.py::test_the_compiled",
    "tests_host/tools/board/test_board_clock.py",
    "tests_host/tools/board/test_board_manual.py",
    "tests_host/tools/board/test_board_unread.py",
    "tests_host/tools/board/test_board_wifi.py",
    "tests_host/tools/board/test_board_with_mpremote.py",
    "tests_host/tools/check",
    "tests_host/tools/deploy/test_app_files.py",
    "tests_host/tools/deploy/test_authorities.py",
    "tests_host/tools/deploy/test_deploy_command.py",
    "tests_host/tools/deploy/test_deploy_interrupted.py",
    "tests_host/tools/deploy/test_frozen_library.py",
    "tests_host/tools/deploy/test_heap_estimate.py",
    "tests_host/tools/deploy/test_new_and_run.py",
    "tests_host/tools/deploy/test_readable_crashes.py",
    "tests_host/tools/deploy/test_templates.py",
    "tests_host/tools/deploy/test_tools_on_a_boards_values.py",
    "tests_host/tools/firmware/test_flash_command.py",
    "tests_host/tools/journal/test_journal_tools_on_a_board.py",
)
# `make soak` runs these on the 32-bit MicroPython. CI runs them there packed, and from
# source on the 64-bit one.
_ALSO_PACKED = """
test_boot_on_boards test_duty_cycle_on_boards test_entries_through_sleeps test_fat_boards
test_field_services_on_boards test_flash_costs test_flash_damage test_flash_failures
test_flash_full test_flash_power_cuts test_flash_sharing test_full_journal
test_reserved_files test_snapshot_fields test_store_on_boards test_store_rings
test_time_on_boards test_triggers_on_boards test_watchdog_on_boards
""".split()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(_SLOW):
            item.add_marker("slow")
        if item.name == "micropython32" and item.path.stem in _ALSO_PACKED:
            item.add_marker("soak")


def pytest_configure(config):
    config.addinivalue_line("markers", "soak: left to make soak")
    # A shell's background job ignores Ctrl-C, and so would the programs that tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _fail_if_skipped(report):
    if report.skipped and os.environ.get("PERDURE_STRICT") == "1":
        # An expected failure counts as a skip, and would keep the exit status at 0.
        reason = vars(report).pop("wasxfail", None) or report.longrepr
        report.outcome = "failed"
        report.longrepr = f"Strict mode allows no skipped test: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def pytest_terminal_summary(terminalreporter):
    # One line a reason: pytest's own list has one for each test.
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(r.longrepr[2].removeprefix("Skipped: ") for r in skipped)
    for reason, count in sorted(reasons.items()):
        terminalreporter.write_line(f"{count} skipped: {reason}", yellow=True)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    # One more than the cores, since many tests wait for a board or its watchdog.
    busy = any(os.environ.get(switch) == "1" for switch in _ON_REQUEST.values())
    return (os.cpu_count() or 1) + (not busy)
