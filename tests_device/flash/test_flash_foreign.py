"""Regions that hold something else are refused and left as they are."""

import struct
from binascii import crc32

from perdure.flash import FlashStore
from perdure.persistence import JournalError
from perdure.testkit import SimulatedFlash
from support.checks import raises
from support.flash_model import Dice, churn, copy_of, fresh, overwrite, replay, write


def assert_refused(flash, reason):
    flash.reset_counters()
    with raises(JournalError, reason) as caught:
        FlashStore(flash)
    assert "untouched" in str(caught.error) and flash.programs == flash.erases == 0


def test_a_region_that_holds_anything_else_is_refused():
    for block, offset, data in (
        (0, 0, b"\x01\0\0\0\xf0\x0f\xff\xf7littlefs"),
        (0, 0, Dice(1).bytes(4096)),
        (0, 0, bytes(256)),
        (0, 256, b"\xfe"),
        (7, 4095, b"\x7f"),
    ):
        flash = SimulatedFlash(8)
        overwrite(flash, block, offset, data)
        assert_refused(flash, "not blank and holds no journal (see block %d)" % block)


LITTLEFS = b"\x01\0\0\0\xf0\x0f\xff\xf7littlefs"
FAT = b"\xeb\xfe\x90MSDOS5.0" + bytes(43) + b"FAT     "


def test_a_filesystem_made_over_a_journal_is_refused():
    sound, store = fresh()
    churn(store, 70)
    for block, start in ((0, LITTLEFS), (1, LITTLEFS), (0, FAT)):
        flash = copy_of(sound)
        overwrite(flash, block, 0, start + b"\xff" * (4096 - len(start)))
        assert_refused(flash, "holds a filesystem")


def test_events_with_a_filesystems_signature_do_not_stop_a_mount():
    flash, store = fresh()
    payloads = [LITTLEFS, FAT] * 60
    write(store, "meter", *payloads)
    assert replay(FlashStore(flash), "meter") == payloads


def test_a_newer_format_is_refused_even_if_one_block_has_it():
    flash, store = fresh()
    churn(store, 20)
    label = b"PRDR\x03" + bytes(31)
    overwrite(flash, 3, 0, label + struct.pack("<I", crc32(label)))
    assert_refused(flash, "format version 3")


def test_a_journal_that_has_lost_its_only_header_is_not_formatted():
    flash, store = fresh()
    write(store, "meter", 1)
    overwrite(flash, 0, 0, b"\xff" * 256)
    assert_refused(flash, "perdure repair")


def test_a_region_of_another_size_is_refused():
    flash, store = fresh(8)
    write(store, "meter", 1)
    larger = SimulatedFlash(9)
    larger.load_image(flash.image() + b"\xff" * 4096)
    assert_refused(larger, "region of 8 blocks")


def test_blocks_of_another_store_or_place_are_refused():
    ours, theirs = SimulatedFlash(8), SimulatedFlash(8)
    for store_id, flash in enumerate((ours, theirs)):
        churn(FlashStore(flash, store_id=store_id), 12)
    overwrite(theirs, 2, 0, ours.image()[8192:12_288])
    assert_refused(theirs, "block 2 is from another store")
    overwrite(ours, 1, 0, ours.image()[:4096])
    assert_refused(ours, "block 0 lies in place 1")


def test_a_block_from_an_older_backup_is_refused_unless_it_is_not_in_use():
    flash, store = fresh(12)
    churn(store, 50)
    old = flash.image()
    churn(store, 50)
    payloads = [bytes((at,)) * 1000 for at in range(15)]
    write(store, "meter", *payloads)
    write(store, "newest", 1)
    refused = 0
    for block in range(12):
        mixed = copy_of(flash)
        overwrite(mixed, block, 0, old[block * 4096 : (block + 1) * 4096])
        try:
            assert replay(FlashStore(mixed), "meter") == payloads
        except JournalError:
            assert_refused(mixed, "do not belong together")
            refused += 1
    assert refused >= 4
