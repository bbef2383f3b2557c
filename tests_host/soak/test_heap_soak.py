"""Temporary shortages of heap, with many more seeds than the behaviour tests have."""

import os
import subprocess

import pytest

from support.board_scripts import ROOT

SEEDS = 250


@pytest.mark.parametrize("first", range(0, 2000, SEEDS))
def test_2000_shortages_hang_no_actor_and_lose_no_event(micropython32, first):
    script = "tests_device/support/heap_shortage.py"
    command = [micropython32.path, "-X", "heapsize=500K", script]
    done = subprocess.run(
        [*command, str(first), str(first + SEEDS)],
        cwd=ROOT,
        env={**os.environ, "MICROPYPATH": ".frozen:lib:tests_device"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    felt, dropped = map(int, done.stdout.split())
    # A command is dropped only if the heap runs out in the app's own handler.
    assert felt > SEEDS // 3 and dropped < SEEDS // 5
