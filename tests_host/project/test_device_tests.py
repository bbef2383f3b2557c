"""`make test-device`, on a virtual board that has an app and a journal."""

import shutil

import pytest

from dev import device_tests
from support.board_scripts import ROOT
from support.deploy_samples import board_with, files_on, write_app

APP = {"main.py": b"print('the app runs')", "lib/perdure/__init__.py": b"1 / 0"}


@pytest.fixture
def run_on_a_board(micropython32, tmp_path, monkeypatch, capsys):
    def run(tests):
        folder = write_app(tmp_path / "tests_device", tests | {"conftest.py": ""})
        shutil.copy(ROOT / "tests_device/run.py", folder)
        (tmp_path / "lib").symlink_to(ROOT / "lib")
        monkeypatch.setattr(device_tests, "ROOT", tmp_path)
        monkeypatch.setattr(device_tests, "_TESTS", folder)
        with board_with(tmp_path / "flash", micropython32, APP) as board:
            board.wait_for("the app runs")
            monkeypatch.setattr("sys.argv", ["", "--all", "--port", board.port])
            status = device_tests.main()
            board.wait_for("the app runs")
            assert files_on(board) == APP
        return status, capsys.readouterr().out

    return run


def test_failures_are_reported_and_no_test_reaches_the_boards_journal(run_on_a_board):
    status, said = run_on_a_board(
        {
            "test_a.py": "import perdure\ndef test_boots():\n perdure.boot()",
            "test_b.py": "def test_passes():\n import perdure.codec",
            "test_c.py": "import missing\ndef test_never_loads():\n pass",
            "test_d.py": "from support import simulated_ports\ndef test_unmounts():\n 1 / 0",
        }
    )
    assert status == 1 and "no module named 'perdure.device.storage'" in said
    assert said.splitlines()[-3:] == [
        "-- 1 of 3 files passed. They ran 3 tests; 1 others are left to `make test`.",
        "-- FAILED test_a.py",
        "-- FAILED test_c.py",
    ]


def test_every_line_of_the_selection_names_a_test():
    everything, _ = device_tests.select([], everything=True)
    names = [
        f"{path.relative_to(ROOT / 'tests_device').as_posix()}::{test}"
        for path, tests in everything.items()
        for test in tests
    ]
    for line in (ROOT / "tests_device/on_boards.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            assert any(name.startswith(line.lstrip("!")) for name in names), line
