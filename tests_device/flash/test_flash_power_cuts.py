"""A sample of the power cuts of the sweep. `make soak` runs all of them."""

from perdure.flash import FlashStore
from perdure.testkit.nor_flash import TEARS, PowerCut
from support.checks import MICROPYTHON, raises
from support.flash_model import (
    WriteOnceFlash,
    copy_of,
    fresh,
    head_of,
    load,
    overwrite,
    replay,
    save,
    write,
)
from support.flash_ordeal import Ordeal
from support.flash_sweep import ALL_TEARS, Sweep


def test_a_cut_anywhere_in_a_small_log_loses_nothing():
    assert Sweep(1, 8, 8000, one_in=40 if MICROPYTHON else 15).run() > 300


def test_a_cut_among_writes_of_several_blocks_loses_nothing():
    assert Sweep(2, 16, 24_000, one_in=130 if MICROPYTHON else 50).run() > 150


def test_a_cut_while_expendable_events_are_evicted_loses_nothing_else():
    sweep = Sweep(3, 8, 4000, one_in=200 if MICROPYTHON else 50, history=True)
    assert sweep.run(4) > 150 and sweep.traffic.evictions > 3


def test_repeated_cuts_on_one_chip_lose_nothing():
    assert Ordeal(3, 12, 16_000, [PowerCut]).run(400).struck > 50


def test_two_cuts_while_formatting_leave_a_blank_region():
    for seed in range(40):
        flash = WriteOnceFlash(6, seed=seed)
        for attempt in range(3):
            flash.cut_power(
                1 + (seed + attempt) % 5, ALL_TEARS[(seed // 2 + attempt) % 8]
            )
            try:
                FlashStore(flash, store_id=seed * 77_777 + attempt)
                assert attempt > 0
            except PowerCut:
                pass
            flash.power_on()
        write(FlashStore(flash), "meter", seed)
        flash.power_on()
        assert replay(FlashStore(flash), "meter") == [seed]


def test_sixteen_kib_are_whole_or_absent_wherever_the_cut_falls():
    start, store = fresh()
    write(store, "meter", "before")
    save(store, "meter", 1, "old")
    large = bytes(range(256)) * 64
    for operate, read, outcomes in (
        (
            lambda s: write(s, "meter", large, 3),
            replay,
            (["before"], ["before", large, 3]),
        ),
        (lambda s: save(s, "meter", 1, large), load, ((1, "old"), (1, large))),
    ):
        cuts = 0
        while True:
            flash = copy_of(start, cuts)
            flash.cut_power(cuts + 1, TEARS[cuts % 5])
            try:
                operate(FlashStore(flash))
                flash.power_on()
                break
            except PowerCut:
                cuts += 1
            flash.power_on()
            assert read(FlashStore(flash), "meter") in outcomes
        assert cuts > 25 and read(FlashStore(flash), "meter") == outcomes[1]


def test_settling_after_a_cut_takes_one_erase():
    flash, store = fresh()
    flash.cut_power(2, "prefix")
    with raises(PowerCut):
        write(store, "meter", bytes(9000))
    flash.power_on()
    flash.reset_counters()
    assert replay(FlashStore(flash), "meter") == [] and flash.erases == 1


def test_one_stray_bit_after_the_tail_is_never_programmed_over():
    for distance in (0, 1, 20, 300, 3000):
        flash, store = fresh()
        write(store, "meter", 1)
        block, end = head_of(store)
        overwrite(flash, block, end + distance, b"\xfe")
        store = FlashStore(flash)
        write(store, "meter", b"\xff" * 3500)
        assert head_of(store)[0] != block and store.usage().retired_blocks == []
        assert replay(FlashStore(flash), "meter") == [1, b"\xff" * 3500]


def test_blank_flash_is_not_read_as_a_record_nor_a_payload_of_0xff_as_blank():
    flash, store = fresh()
    payloads = [b"\xff" * size for size in (4, 16, 256, 600, 9000)]
    for payload in payloads:
        write(store, "meter", payload)
        store = FlashStore(flash)
    assert replay(store, "meter") == payloads


def test_a_write_is_synced_before_it_is_acknowledged():
    flash, store = fresh()
    calls = []
    program, control = flash.writeblocks, flash.ioctl
    flash.writeblocks = lambda *rest: calls.append("program") or program(*rest)
    flash.ioctl = lambda *rest: calls.append(rest[0]) or control(*rest)
    for payload in (1, 2, bytes(9000)):
        write(store, "meter", payload)
        assert calls[-2:] == ["program", 3]
        calls.clear()
