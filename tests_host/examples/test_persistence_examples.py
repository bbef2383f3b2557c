"""Each example runs as a program, on each interpreter, and prints what it should."""

import os
import shutil
import subprocess

import pytest

from support.board_scripts import ROOT

PRINTED = {
    "replay": [
        "the tank holds 0",
        "stored 50 as event 1",
        "refused -80",
        "stored -20 as event 2",
        "replayed 50 while Recovering",
        "replayed -20 while Recovering",
        "the tank holds 30",
    ],
    "snapshots": [
        "declared replays 4 and has 10",
        "declared replays 5 and has 15",
        "by hand starts from 6",
        "by hand replays 4 and has 10",
        "by hand replays 5 and has 15",
    ],
    "delivery": [
        "order 1 is lost",
        "order 1 is lost",
        "pumping 25 ml",
        "order 1 is confirmed; 0 left",
    ],
    "ready_store": ["stored opened", "replayed opened", "stored closed"],
    "pending_store": ["storing 21", "meanwhile, showing 21", "stored 21"],
}


def start(interpreter, name, folder):
    shutil.copy(ROOT / "firmware/examples" / name / "main.py", folder)
    return subprocess.Popen(
        [interpreter.path, "main.py"],
        cwd=folder,
        env={
            **os.environ,
            "PYTHONUNBUFFERED": "1",
            "PYTHONPATH": str(ROOT / "lib"),
            "MICROPYPATH": f".frozen:{ROOT / 'lib'}",
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.parametrize("name", PRINTED)
def test_an_example_prints_its_story(interpreter, name, tmp_path):
    with start(interpreter, name, tmp_path) as program:
        assert program.stdout.read().splitlines() == PRINTED[name]
    assert program.returncode == 0


def test_a_killed_valve_goes_on_by_the_laptops_clock(interpreter, tmp_path):
    def first_line():
        with start(interpreter, "valve", tmp_path) as program:
            line = program.stdout.readline()
            program.kill()
            return line.split()

    assert first_line() == "open for 3000 ms more".split()
    resumed = first_line()
    # A busy machine may take all of the 3 s to start it again.
    assert resumed == ["shut"] or (resumed[0] == "open" and int(resumed[2]) < 3000)
