"""Whatever the bytes, reading ends with an answer or a clear error."""

import struct

from perdure.flash import FlashStore, layout
from perdure.persistence import JournalError, SnapshotError
from perdure.testkit import SimulatedFlash
from support.checks import MICROPYTHON, raises
from support.flash_fuzz import Fuzzer, flash_with_huge_lengths
from support.flash_model import (
    Dice,
    fresh,
    head_of,
    load,
    overwrite,
    replay,
    save,
    write,
)


def fuzz(seed, how, rounds):
    fuzzer = Fuzzer(seed)
    rounds *= 1 if MICROPYTHON else 3
    outcomes = fuzzer.run(getattr(fuzzer, how), rounds)
    assert outcomes["answers"] > rounds and outcomes["errors"] > rounds // 10


def test_flipped_bits_give_answers_or_clear_errors():
    fuzz(1, "flip", 15)


def test_smeared_and_misplaced_bytes_give_answers_or_clear_errors():
    fuzz(2, "smear", 15)


def test_random_data_under_valid_checksums_gives_answers_or_clear_errors():
    fuzz(3, "forge", 80)


def test_a_region_of_random_bytes_is_refused():
    dice, flash = Dice(4), SimulatedFlash(6)
    flash.load_image(bytes(dice.below(256) for _ in range(6 * 4096)))
    with raises(JournalError, "holds no journal"):
        FlashStore(flash)


def test_lengths_of_four_gigabytes_are_reported_as_damage():
    store = FlashStore(flash_with_huge_lengths())
    with raises(SnapshotError, "snapshot 5 of 'meter' is damaged"):
        load(store, "meter")
    with raises(JournalError, "the metadata of event 1"):
        replay(store, "meter")


def test_a_state_that_lists_billions_of_snapshots_does_not_hang():
    flash, store = fresh()
    save(store, "meter", 5, "state")
    log = store.engine.queue.log
    stream, (block, end) = log.index.find("meter"), head_of(store)
    listed = struct.pack("<IIIIQII", 0xFFFFFFFF, 50, 1, 0, 5, 1, 0xFFFFFFFE)
    tag, number, _, body = stream.state(snapshots=listed)
    flags = layout.BEGIN | layout.COMMIT
    record = layout.pack_record(flags, tag, log.link, 0, number, body, end)
    overwrite(flash, block, end, record)
    store = FlashStore(flash)
    with raises(SnapshotError, "where it lists the snapshots of 'meter'"):
        load(store, "meter", 4)
    write(store, "meter", 1)
