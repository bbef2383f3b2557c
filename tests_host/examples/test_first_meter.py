"""The first meter adds 3 litres at each boot, on a laptop and on a board."""

import os
import shutil
import subprocess
import sys

import pytest
from first_meter_trial import EXAMPLE, assert_counts_through_cuts

from support.board_scripts import ROOT, power_cycle, put

# The example prints nothing, so this runs before it and reads its meter once it is up.
READER = """
from perdure import ActorSystem

run_forever = ActorSystem.run_forever

def read_and_run(system):
    reading = __import__("__main__").meter.ask("read")
    system.run_until_idle()
    print("litres:", reading.poll())
    run_forever(system)

ActorSystem.run_forever = read_and_run
"""


def test_on_cpython_it_counts_on_after_each_kill(tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    (tmp_path / "sitecustomize.py").write_text(READER)
    for litres in (3, 6, 9):
        with subprocess.Popen(
            [sys.executable, "-u", tmp_path / "main.py"],
            env={**os.environ, "PYTHONPATH": str(tmp_path)},
            stdout=subprocess.PIPE,
            text=True,
        ) as app:
            try:
                assert app.stdout.readline() == f"litres: {litres}\n"
            finally:
                app.kill()


def test_the_first_meter_counts_through_cuts_for_several_journals(
    micropython32, tmp_path
):
    # The soak has a million events, on the default journal.
    assert_counts_through_cuts(micropython32, tmp_path, 9000, 24, journal_kib=64)


def test_a_meter_that_counts_before_it_stores_is_caught(micropython32, tmp_path):
    sound = "self.persist(command, self.receive_recover)"
    hasty = "self.litres += command; self.persist(command, int)"
    main = tmp_path / "main.py"
    main.write_text(EXAMPLE.read_text().replace(sound, hasty))
    with pytest.raises(AssertionError, match=r"after cut \d+ it has \d+ litres, not"):
        assert_counts_through_cuts(micropython32, tmp_path, 120, 12, 64, main)


def test_deployed_with_mpremote_it_counts_on_after_each_cut(blank_board, monkeypatch):
    monkeypatch.chdir(ROOT)
    blank_board.mpremote("mip", "install", "./package.json")
    monkeypatch.chdir(EXAMPLE.parent)
    blank_board.mpremote("cp", "main.py", ":")
    put(blank_board, boot=READER)
    for litres in (3, 6, 9):
        power_cycle(blank_board)
        assert blank_board.wait_for("litres: .*|.*Error.*")[0] == f"litres: {litres}"
