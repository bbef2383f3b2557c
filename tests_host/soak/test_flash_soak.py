"""Over 100,000 power cuts in the flash log, and long runs of faults and of fuzzing."""

import os
import subprocess
from pathlib import Path

import pytest

from flash_model import churn, finish, fresh, replay, write
from perdure.flash import FlashStore
from perdure.persistence import WriteRejected
from support import raises

ROOT = Path(__file__).parents[2]

# Blocks, live bytes and program size: roomy and nearly full, small and large.
SWEEPS = ((8, 8000, 256), (6, 4000, 256), (16, 24_000, 256), (12, 26_000, 32))
# Blocks, live bytes, blocks that wear out, and ids.
ORDEALS = (
    (6, 90_000, 0, 0),
    (16, 20_000, 2, 0),
    (32, 300_000, 2, 0),
    (32, 60_000, 0, 200),
)


def run(interpreter, code):
    """The number that `code` prints."""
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
    return int(done.stdout.split()[-1])


def first_seed(interpreter):
    return 100 * interpreter.bits if interpreter.is_micropython else 100


def test_no_cut_in_any_operation_loses_anything(interpreter):
    # CPython alone reaches the promised number, in case it is the only interpreter.
    wanted = 15_000 if interpreter.is_micropython else 100_000
    cuts, seed = 0, first_seed(interpreter)
    while cuts < wanted:
        blocks, budget, program_size = SWEEPS[seed % len(SWEEPS)]
        sweep = f"Sweep({seed}, {blocks}, {budget}, program_size={program_size})"
        made = run(interpreter, f"from flash_sweep import Sweep; print({sweep}.run())")
        assert made > 1000
        cuts, seed = cuts + made, seed + 1
    print(f"{interpreter}: {cuts:,} cuts")


def test_fault_after_fault_on_one_chip_loses_nothing(interpreter):
    for turn, (blocks, budget, worn, ids) in enumerate(2 * ORDEALS):
        seed = first_seed(interpreter) + turn
        ordeal = f"Ordeal({seed}, {blocks}, {budget}, worn={worn}, ids={ids})"
        code = f"from flash_ordeal import Ordeal; print({ordeal}.run(2000).struck)"
        assert run(interpreter, code) > 10


@pytest.mark.parametrize("how", ["flip", "smear", "forge"])
def test_spoilt_images_give_answers_or_clear_errors(interpreter, how):
    for turn in range(4):
        code = (
            "from flash_fuzz import Fuzzer; from perdure.flash.survey import survey; "
            f"fuzzer = Fuzzer({first_seed(interpreter) + turn}); "
            f"print(fuzzer.run(fuzzer.{how}, {500 if how == 'forge' else 100}, survey)"
            "['errors'])"
        )
        assert run(interpreter, code) > 10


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
