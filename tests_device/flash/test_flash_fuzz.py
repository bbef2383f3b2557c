"""Whatever the bytes, reading ends with an answer or a clear error."""

import struct

from perdure.flash import FlashStore, layout
from perdure.flash.survey import survey
from perdure.persistence import JournalError, PersistentRepr, SnapshotError
from perdure.testkit import SimulatedFlash
from support.checks import MICROPYTHON, raises
from support.flash_fuzz import Fuzzer
from support.flash_model import (
    Dice,
    finish,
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
    outcomes = fuzzer.run(getattr(fuzzer, how), rounds, survey)
    assert outcomes["answers"] > rounds and outcomes["errors"] > rounds // 10


def test_flipped_bits():
    fuzz(1, "flip", 15)


def test_smeared_and_misplaced_bytes():
    fuzz(2, "smear", 15)


def test_nonsense_under_valid_checksums():
    fuzz(3, "forge", 80)


def test_random_bytes_are_no_journal():
    dice, flash = Dice(4), SimulatedFlash(6)
    flash.load_image(bytes(dice.below(256) for _ in range(6 * 4096)))
    for read in (lambda: FlashStore(flash), lambda: survey(flash.image())):
        with raises(JournalError, "holds no journal"):
            read()


def test_lengths_of_four_gigabytes_are_reported_as_damage():
    flash, store = fresh()
    save(store, "meter", 5, "state")
    event = PersistentRepr("meter", 1, 0, manifest="m")
    finish(store.journal.write_messages([event]))
    for start, end, _, tag, _, _, _, _ in list(
        store._engine.log.blocks.records(0, 256, 4096)
    ):
        if tag & 3 != layout.STATE:
            # The extra metadata's length follows two numbers; the details', a writer id.
            overwrite(flash, 0, start + 12 + (16 if tag & 3 else 1), b"\xff" * 4)
            data = flash.image()[start : end - 4]
            overwrite(flash, 0, start, layout.checked(data, start))
    store = FlashStore(flash)
    with raises(SnapshotError, "snapshot 5 of 'meter' is damaged"):
        load(store, "meter")
    with raises(JournalError, "the metadata of event 1"):
        replay(store, "meter")
    assert survey(flash.image()).ids[0].highest == 1


def test_a_state_that_lists_billions_of_snapshots_does_not_hang():
    flash, store = fresh()
    save(store, "meter", 5, "state")
    log = store._engine.log
    stream, (block, end) = log.streams.find("meter"), head_of(store)
    listed = struct.pack("<IIIIQII", 0xFFFFFFFF, 50, 1, 0, 5, 1, 0xFFFFFFFE)
    tag, number, _, body = stream.state(snapshots=listed)
    flags = layout.BEGIN | layout.COMMIT
    record = layout.pack_record(flags, tag, log.link, 0, number, body, end)
    overwrite(flash, block, end, record)
    store = FlashStore(flash)
    with raises(SnapshotError, "where it lists the snapshots of 'meter'"):
        load(store, "meter", 4)
    write(store, "meter", 1)
