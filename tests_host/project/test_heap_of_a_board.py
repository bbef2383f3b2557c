"""What the packed library holds of a board's heap. These figures are exact."""

import pytest

from dev.bench import heap
from dev.bench.heap_rows import held_bytes


@pytest.mark.parametrize(
    "layers, least_kib, most_kib",
    [("actors", 10, 22), ("persistence", 40, 68), ("member", 70, 115)],
)
def test_the_code_keeps_to_its_budget(micropython32, layers, least_kib, most_kib):
    running, code = held_bytes(layers)
    assert least_kib * 1024 < code <= most_kib * 1024
    assert code < running <= code + 12 * 1024


def test_an_app_with_retention_and_a_failure_runs_in_160_kib(micropython32, tmp_path):
    installed = heap.install(micropython32, tmp_path, compiled=True)
    assert heap.free_kib(micropython32, installed, 160) >= 12
    assert heap.free_kib(micropython32, installed, 64) is None
