"""What a deployed app needs of a board's heap and filesystem. See `make bench-heap`."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from dev.bench.heap import FILES_BUDGET_KIB, HEAP_BUDGET_KIB, smallest_kib, trial_of
from dev.bench.heap_board import LifeFailed, RunningApp, deploy
from perdure_tools.errors import CommandError


def test_a_counter_lives_its_whole_life_in_its_heap_budget(micropython32):
    with trial_of("counter", micropython32) as trial:
        trial.live(HEAP_BUDGET_KIB["counter"])


def test_one_persistent_actor_keeps_to_its_heap_and_filesystem_budgets(micropython32):
    with trial_of("meter", micropython32) as trial:
        assert 32 < trial.deployed.files_kib <= FILES_BUDGET_KIB
        trial.live(HEAP_BUDGET_KIB["meter"])
        with pytest.raises(LifeFailed, match="MemoryError"):
            trial.live(48)


@pytest.mark.slow
def test_a_cluster_member_lives_its_whole_life_in_its_heap_budget(micropython32):
    with trial_of("member", micropython32) as trial:
        trial.live(HEAP_BUDGET_KIB["member"])


def test_an_app_loads_no_code_after_start_up_and_runs_in_a_heap_of_1_kib_fragments(
    micropython32, tmp_path
):
    (folder := tmp_path / "app").mkdir()
    shutil.copy(Path(__file__).with_name("late_life_app.py"), folder / "main.py")
    with deploy(micropython32, folder, tmp_path / "app.flash").boot(192) as app:
        found = app.board.wait_for(r"^result (.*)|^MemoryError.*", 200)
    assert found[0].strip() == "result 1200 pong True []"


def app_that_printed(*lines):
    unread = iter(lines)
    return RunningApp(SimpleNamespace(read_line=lambda timeout_s: next(unread, None)))


PLANNED_CRASH = "Traceback (most recent call last):", "ValueError: on purpose"


@pytest.mark.parametrize(
    "fault",
    [
        ["perdure: the heap was full for about 10 ms"],
        ["perdure: dropped a frame: MemoryError('memory allocation failed',)"],
        ["OSError: [Errno 5] EIO"],
        ["MicroPython v1.25.0 on the Perdure virtual board"],
        PLANNED_CRASH,
    ],
    ids=["shortage", "caught MemoryError", "crash", "early end", "second restart"],
)
def test_a_run_that_reaches_its_end_still_fails_if_it_logged_a_fault(fault):
    app_that_printed(*PLANNED_CRASH, "stopped").expect_end()
    with pytest.raises(LifeFailed):
        app_that_printed(*PLANNED_CRASH, *fault, "stopped").expect_end()


@pytest.mark.parametrize("hint_kib", [32, 101, 112, 116, 400])
def test_the_heap_search_finds_the_smallest_heap_from_any_hint(hint_kib):
    assert smallest_kib(lambda kib: kib >= 112, hint_kib) == 112


def test_the_heap_search_skips_a_size_that_passes_just_below_one_that_fails():
    assert smallest_kib(lambda kib: kib >= 100 and kib != 108, 104) == 112


def test_the_heap_search_ends_with_an_error_if_no_heap_is_enough():
    with pytest.raises(CommandError, match="fails even in 512 KiB"):
        smallest_kib(lambda kib: False, 112)
