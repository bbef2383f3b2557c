"""What the packed library needs of a board's heap. These figures are exact."""

import shutil
from pathlib import Path

import pytest

from dev.bench import heap
from dev.bench.heap_rows import LAYERS, held_bytes
from perdure_tools.board import VirtualBoard


@pytest.fixture(scope="module")
def installed_flash(micropython32, tmp_path_factory):
    return heap.install(micropython32, tmp_path_factory.mktemp("heap"), compiled=True)


@pytest.mark.parametrize("layers", LAYERS)
def test_the_code_keeps_to_its_budget(micropython32, layers):
    running, code = held_bytes(layers)
    budget = LAYERS[layers][1] * 1024
    assert budget // 2 < code <= budget
    assert code < running <= code + 12 * 1024


def test_an_app_with_retention_and_a_failure_runs_in_160_kib(
    micropython32, installed_flash
):
    assert heap.free_kib(micropython32, installed_flash, 160) >= 12
    assert heap.free_kib(micropython32, installed_flash, 64) is None


def test_an_app_loads_no_code_late_and_lives_on_in_holes_of_1_kib(
    micropython32, installed_flash, tmp_path
):
    flash = shutil.copy(installed_flash, tmp_path)
    with VirtualBoard(flash, interpreter=micropython32, heap_kib=192) as board:
        board.mpremote("cp", Path(__file__).with_name("late_life_app.py"), ":main.py")
        board.cut_power()
        board.power_on()
        found = board.wait_for(r"^result (.*)|^MemoryError.*", 200)
    assert found[0].strip() == "result 1200 pong True []"
