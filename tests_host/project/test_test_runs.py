"""What pytest makes of behaviour tests and of skips, tried on a small tree."""

import os
import shutil
import subprocess
import sys

import pytest

from support.board_scripts import ROOT

ON_CPYTHON_ONLY = """
import sys
def test_it():
    assert sys.implementation.name == "cpython", "the wrong interpreter"
"""


@pytest.fixture
def pytest_on(tmp_path):
    (tmp_path / "tests_device/micropython_only").mkdir(parents=True)
    for name in ("conftest.py", "tests_device/conftest.py", "tests_device/run.py"):
        shutil.copy(ROOT / name, tmp_path / name)

    def run(files, **variables):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        kept = {k: v for k, v in os.environ.items() if k != "PERDURE_STRICT"}
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-rA"],
            cwd=tmp_path,
            env={**kept, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **variables},
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout

    return run


def test_each_file_runs_on_micropython_and_a_failure_is_shown(micropython, pytest_on):
    status, printed = pytest_on(
        {
            "tests_device/test_a.py": ON_CPYTHON_ONLY,
            "tests_device/test_empty.py": "",
            "tests_device/test_exits.py": "def test_it(): raise SystemExit(0)",
            "tests_device/micropython_only/test_b.py": "import vfs\ndef test_it(): ...",
        }
    )
    build = f"micropython{micropython.bits}"
    assert status == 1
    assert "PASSED tests_device/test_a.py::test_it" in printed
    assert "AssertionError: the wrong interpreter" in printed
    for name in ("a", "empty", "exits"):
        assert f"FAILED tests_device/test_{name}.py::{build}" in printed
    assert f"PASSED tests_device/micropython_only/test_b.py::{build}" in printed
    assert "test_b.py::test_it" not in printed


def test_without_micropython_cpython_still_runs_and_the_skips_say_why(pytest_on):
    files = {"tests_device/test_a.py": ON_CPYTHON_ONLY}
    status, printed = pytest_on(files, MICROPYTHON="none")
    assert status == 0
    assert "1 passed, 2 skipped" in printed
    assert "1 skipped: no 32-bit MicroPython" in printed
    status, printed = pytest_on(files, MICROPYTHON="none", PERDURE_STRICT="1")
    assert status == 1
    assert "2 failed, 1 passed" in printed


@pytest.mark.parametrize(
    "text",
    [
        "@pytest.mark.skip\ndef test_it(): ...",
        "@pytest.mark.xfail\ndef test_it(): assert False",
        "pytest.importorskip('absent')",
    ],
)
def test_strict_mode_fails_on_every_kind_of_skip(pytest_on, text):
    files = {"test_a.py": f"import pytest\n{text}", "test_b.py": "def test_it(): ..."}
    status, printed = pytest_on(files, PERDURE_STRICT="1")
    assert status != 0
    assert "Strict mode allows no skipped test" in printed
