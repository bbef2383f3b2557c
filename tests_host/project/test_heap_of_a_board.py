"""An app with retention, a failure and a wrapped journal fits a board with Wi-Fi."""

from dev.bench import heap


def test_it_runs_in_160_kib_from_compiled_files(micropython32, tmp_path):
    installed = heap.install(micropython32, tmp_path, compiled=True)
    assert heap.free_kib(micropython32, installed, 160) >= 12
    assert heap.free_kib(micropython32, installed, 64) is None
