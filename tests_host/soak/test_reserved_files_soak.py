"""Thousands of cuts under a journal, on real LittleFS and FAT with each port's mount."""

import os
import subprocess
from pathlib import Path

import pytest

from perdure_tools.toolchain.interpreters import board_interpreter

ROOT = Path(__file__).parents[2]
CUTS = 400


def events_after_cuts(script, board, seed):
    program = [f"tests_device/support/{script}", board, str(seed), str(CUTS)]
    done = subprocess.run(
        [board_interpreter().path, *program],
        cwd=ROOT,
        env={**os.environ, "MICROPYPATH": ".frozen:lib:tests_device"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return int(done.stdout.splitlines()[-1].split()[0])


@pytest.mark.parametrize("seed", range(2, 12))
@pytest.mark.parametrize("port", ["rp2", "esp32"])
def test_no_event_is_lost_and_no_file_is_harmed(port, seed):
    assert events_after_cuts("reserved_cuts.py", port, seed) > CUTS


@pytest.mark.parametrize("seed", range(2, 5))
@pytest.mark.parametrize("kind", ["rp2", "esp32", "ffat", "large-ffat"])
def test_no_event_is_lost_on_fat_whatever_becomes_of_the_files(kind, seed):
    assert events_after_cuts("fat_cuts.py", kind, seed) > CUTS
