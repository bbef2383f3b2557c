"""Thousands of cuts under reserved files, on real LittleFS with each port's mount."""

import os
import subprocess
from pathlib import Path

import pytest

from perdure_tools.toolchain.interpreters import board_interpreter

ROOT = Path(__file__).parents[2]
CUTS = 400


@pytest.mark.parametrize("seed", range(2, 12))
@pytest.mark.parametrize("port", ["rp2", "esp32"])
def test_no_event_is_lost_and_no_file_is_harmed(port, seed):
    program = ["tests_device/reserved_cuts.py", port, str(seed), str(CUTS)]
    done = subprocess.run(
        [board_interpreter().path, *program],
        cwd=ROOT,
        env={**os.environ, "MICROPYPATH": ".frozen:lib:tests_device"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(done.stdout.split()[0]) > CUTS
