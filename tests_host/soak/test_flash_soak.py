"""Over 300,000 power cuts in the flash log, and long runs of faults and of fuzzing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from perdure.flash import FlashStore
from perdure.persistence import WriteRejected
from perdure_tools.journal.survey import survey
from support.checks import raises
from support.flash_fuzz import Fuzzer
from support.flash_model import churn, finish, fresh, replay, write

ROOT = Path(__file__).parents[2]

# Blocks, live bytes, program size, and whether old events are expendable: roomy and
# nearly full, small and large.
SWEEPS = (
    (8, 8000, 256, False),
    (6, 4000, 256, False),
    (16, 24_000, 256, False),
    (12, 26_000, 32, False),
    (10, 5000, 256, True),
)
RELEASE_0_2_0 = "839ed7c"
# Blocks, live bytes, blocks that wear out, and ids.
ORDEALS = (
    (6, 90_000, 0, 0),
    (16, 20_000, 2, 0),
    (32, 300_000, 2, 0),
    (32, 60_000, 0, 200),
)


def run(interpreter, code):
    """The numbers that `code` prints."""
    search = os.pathsep.join(("lib", "tests_device"))
    heap = ["-X", "heapsize=4M"] if interpreter.is_micropython else []
    done = subprocess.run(
        [interpreter.path, *heap, "-c", code],
        cwd=ROOT,
        env={
            **os.environ,
            "MICROPYPATH": ".frozen" + os.pathsep + search,
            "PYTHONPATH": search,
        },
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, code + "\n" + done.stdout + done.stderr
    return [int(word) for word in done.stdout.splitlines()[-1].split()]


def first_seed(interpreter):
    return 100 * interpreter.bits if interpreter.is_micropython else 100


@pytest.mark.parametrize("part", range(4))
def test_no_cut_in_any_operation_loses_anything(interpreter, part):
    # CPython must reach the total of 300,000 by itself, as it may be the only
    # interpreter.
    wanted = 4000 if interpreter.is_micropython else 75_000
    cuts, marginal, seed = 0, 0, first_seed(interpreter) + 21 * part
    while cuts < wanted:
        blocks, budget, size, history = SWEEPS[seed % len(SWEEPS)]
        made, its_marginal = run(
            interpreter,
            "from support.flash_sweep import Sweep; "
            f"sweep = Sweep({seed}, {blocks}, {budget}, 1, {size}, {history}); "
            "print(sweep.run(), sweep.marginal_cuts)",
        )
        assert made > 1000
        cuts, marginal, seed = cuts + made, marginal + its_marginal, seed + 1
    assert marginal >= cuts / 3
    print(f"{interpreter}: {cuts:,} cuts, {marginal:,} with marginal cells")


def test_only_marginal_cells_break_the_log_of_release_0_2_0(tmp_path):
    archive = ["git", "archive", "--format=tar", f"--output={tmp_path / 'old.tar'}"]
    subprocess.run([*archive, RELEASE_0_2_0, "lib"], cwd=ROOT, check=True)
    shutil.unpack_archive(tmp_path / "old.tar", tmp_path)
    chip = "lib/perdure/testkit/nor_flash.py"
    shutil.copy(ROOT / chip, tmp_path / chip)
    search = os.pathsep.join(map(str, (tmp_path / "lib", ROOT / "tests_device")))

    def sweep(tears):
        code = f"from support.flash_sweep import *; Sweep(1, 8, 8000, 3, tears={tears}).run()"
        environment = {**os.environ, "PYTHONPATH": search}
        return subprocess.run(
            [sys.executable, "-c", code],
            env=environment,
            capture_output=True,
            text=True,
        )

    assert sweep("TEARS").stderr == ""
    assert "in _recover" in sweep("MARGINAL_TEARS").stderr


def test_fault_after_fault_on_one_chip_loses_nothing(interpreter):
    for turn, (blocks, budget, worn, ids) in enumerate(2 * ORDEALS):
        seed = first_seed(interpreter) + turn
        options = f"worn={worn}, ids={ids}, history={turn >= len(ORDEALS)}"
        ordeal = f"Ordeal({seed}, {blocks}, {budget}, {options})"
        code = (
            f"from support.flash_ordeal import Ordeal; print({ordeal}.run(2000).struck)"
        )
        assert run(interpreter, code)[0] > 10


@pytest.mark.parametrize("how", ["flip", "smear", "forge"])
def test_damaged_images_give_answers_or_clear_errors(interpreter, how):
    for turn in range(4):
        code = (
            "from support.flash_fuzz import Fuzzer; "
            f"fuzzer = Fuzzer({first_seed(interpreter) + turn}); "
            f"print(fuzzer.run(fuzzer.{how}, {500 if how == 'forge' else 100})"
            "['errors'])"
        )
        assert run(interpreter, code)[0] > 10


@pytest.mark.parametrize("how", ["flip", "smear", "forge"])
def test_surveys_of_spoilt_images_give_answers_or_clear_errors(how):
    for seed in range(4):
        fuzzer = Fuzzer(seed)
        rounds = 500 if how == "forge" else 100
        assert fuzzer.run(getattr(fuzzer, how), rounds, survey)["answers"] > 10


def test_ten_thousand_ids_fit_and_no_more():
    flash, store = fresh(400)
    for number in range(9999):
        write(store, str(number), number)
    churn(store, 1)
    with raises(WriteRejected, "the limit is 10000"):
        write(store, "one too many", 0)
    churn(store, 2000)
    store = FlashStore(flash)
    assert len(finish(store.journal.persistence_ids())) == 10_000
    for number in range(0, 9999, 97):
        assert replay(store, str(number)) == [number]
