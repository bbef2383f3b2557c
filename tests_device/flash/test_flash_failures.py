"""Errors and Ctrl-C inside the device, and blocks that wear out."""

from perdure.flash import FlashStore
from perdure.flash.blocks import Blocks
from perdure.persistence import JournalError, SnapshotError, WriteRejected
from perdure.testkit import SimulatedFlash
from support.checks import raises
from support.flash_model import (
    Traffic,
    churn,
    copy_of,
    fresh,
    head_of,
    observe,
    replay,
    write,
)
from support.flash_ordeal import Ordeal


def test_a_write_succeeds_despite_a_transient_device_error():
    ordeal = Ordeal(1, 12, 16_000, [OSError]).run(300)
    assert ordeal.struck == 0 and ordeal.store.usage().retired_blocks == []


def test_ctrl_c_or_a_full_heap_inside_the_device_leaves_the_store_usable():
    for fault in (KeyboardInterrupt, MemoryError):
        assert Ordeal(2, 12, 16_000, [fault]).run(200).struck > 20


def test_faults_of_every_kind_on_a_chip_that_wears_out_lose_nothing():
    ordeal = Ordeal(3, 24, 20_000, worn=4).run(400)
    assert ordeal.struck > 30 and len(ordeal.store.usage().retired_blocks) >= 3


def test_a_block_is_blank_only_if_each_byte_was_read_as_erased():
    flash = SimulatedFlash(4)
    blocks = Blocks(flash, 256)
    for block, offset in enumerate((0, 300, 4095)):
        blocks.erase(block)
        blocks.program(block, offset, b"\xfe")
        assert not blocks.is_blank(block)
        assert blocks.is_blank(block, 0, offset) and blocks.is_blank(block, offset + 1)
    blocks.erase(3)
    read = flash.readblocks
    flash.readblocks = lambda block, buffer, at: at == 512 or read(block, buffer, at)
    assert blocks.is_blank(3, 0, 512) and not blocks.is_blank(3)


def fail_call(flash, method, calls, error):
    def call(*arguments):
        calls[0] -= 1
        if calls[0] == 0:
            raise error
        return getattr(type(flash), method)(flash, *arguments)

    setattr(flash, method, call)


def test_an_error_in_a_read_or_a_sync_loses_nothing():
    flash, store = fresh(12)
    traffic, calls, struck = Traffic(4, 16_000), [0], 0
    for turn in range(300):
        error = (OSError, KeyboardInterrupt, MemoryError)[turn % 3](5)
        for method in ("readblocks", "ioctl"):
            fail_call(flash, method, calls, error)
        name, after, _ = planned = traffic.plan()
        calls[0] = 1 + traffic.dice.below(traffic.dice.choice((3, 40)))
        try:
            traffic.run(store, planned)
        except (JournalError, SnapshotError, KeyboardInterrupt, MemoryError) as failure:
            assert not isinstance(failure, WriteRejected)
            struck += 1
            found = observe(store, name)
            assert found in (traffic.model[name], after)
            traffic.model[name] = found
        calls[0] = 0
    traffic.check(FlashStore(flash))
    assert struck > 50


def test_a_device_that_cannot_be_read_is_neither_mounted_nor_formatted():
    flash, store = fresh()
    write(store, "meter", 1)
    before = flash.image()
    for call in (1, 10, 35):
        fail_call(flash, "readblocks", [call], OSError(5))
        with raises(JournalError, "cannot be mounted"):
            FlashStore(flash)
    assert flash.image() == before


def test_usage_reports_a_device_that_has_gone_as_a_journal_error():
    flash, store = fresh()
    for action in (lambda: write(store, "meter", 1), store.usage):
        fail_call(flash, "readblocks", [1], OSError(5))
        with raises(JournalError, "OSError"):
            action()


def test_a_worn_block_is_retired_for_good_and_the_write_goes_elsewhere():
    sound, store = fresh()
    write(store, "meter", "kept")
    churn(store, 70)
    for stuck_at in (0, 1):
        for block in (head_of(store)[0], (head_of(store)[0] + 5) % 16):
            flash = copy_of(sound)
            flash.wear_out(block, stuck_at)
            churn(FlashStore(flash), 130)
            rebooted = FlashStore(flash)
            assert rebooted.usage().retired_blocks == [block]
            flash.reset_counters()
            churn(rebooted, 60)
            assert flash.erase_counts[block] == 0
            assert replay(rebooted, "meter") == ["kept"]


def test_a_block_whose_erase_returns_an_error_code_is_retired():
    flash, store = fresh()
    control = flash.ioctl
    flash.ioctl = lambda *call: -5 if call == (6, 3) else control(*call)
    churn(store, 30)
    assert FlashStore(flash).usage().retired_blocks == [3]


def test_formatting_passes_over_worn_blocks():
    flash = SimulatedFlash(16)
    flash.wear_out(0, 1)
    flash.wear_out(1, 1)
    write(FlashStore(flash), "meter", 1)
    store = FlashStore(flash)
    assert (store.usage().retired_blocks, replay(store, "meter")) == ([0, 1], [1])


def test_twenty_blocks_may_fail_but_no_more():
    for worn in (20, 21):
        flash, store = fresh(40)
        write(store, "meter", "kept")
        for block in range(1, 1 + worn):
            flash.wear_out(block, 1)
        if worn == 20:
            churn(store, 100)
            assert len(FlashStore(flash).usage().retired_blocks) == 20
        else:
            with raises(JournalError, "worn out: 21 blocks"):
                churn(store, 100)
        assert replay(FlashStore(flash), "meter") == ["kept"]


def test_a_transient_device_failure_retires_no_blocks():
    def raising(*arguments):
        raise OSError(5)

    for broken in (raising, lambda *arguments: None):
        flash, store = fresh()
        write(store, "meter", 1)
        churn(store, 70)
        flash.writeblocks = broken
        for _ in range(2):
            with raises(JournalError):
                write(store, "meter", "lost")
        assert replay(store, "meter") == [1]
        del flash.writeblocks
        write(store, "meter", 2)
        assert (replay(store, "meter"), store.usage().retired_blocks) == ([1, 2], [])


def test_a_second_mount_that_only_reads_makes_the_first_retire_no_block():
    flash = SimulatedFlash(8)
    store = FlashStore(flash)
    for turn in range(30):
        write(store, "meter", bytes(10 * turn))
        assert len(replay(FlashStore(flash), "meter")) == turn + 1
    assert FlashStore(flash).usage().retired_blocks == []
