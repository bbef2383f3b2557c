"""Cells that a cut leaves half programmed or half erased may read differently at each
boot."""

from perdure.flash import FlashStore
from perdure.testkit import PowerCut
from perdure.testkit.nor_flash import MARGINAL_TEARS
from support.checks import MICROPYTHON
from support.flash_model import Dice, churn, copy_of, fresh, replay, write


def is_cut(flash, when, tear, action):
    flash.cut_power(when, tear)
    try:
        action(FlashStore(flash))
    except PowerCut:
        return True
    return False


def assert_each_boot_agrees(start, payload):
    """Cuts each flash operation of a write. Later boots must agree with the first."""
    before = replay(FlashStore(start), "meter")
    for operation in range(1, 1000):
        for tear in MARGINAL_TEARS:
            for first, second in ("old", "new"), ("new", "old"):
                for later in [], ["later"]:
                    flash = copy_of(start, operation)
                    if not is_cut(
                        flash, operation, tear, lambda s: write(s, "meter", payload)
                    ):
                        return operation
                    flash.power_on(first)
                    store = FlashStore(flash)
                    found = replay(store, "meter")
                    assert found in (before, before + [payload])
                    for each in later:
                        write(store, "meter", each)
                    flash.power_on(second)
                    assert replay(FlashStore(flash), "meter") == found + later


def test_a_cut_small_event_is_whole_or_absent_at_every_later_boot():
    flash, store = fresh(6)
    write(store, "meter", "first")
    assert assert_each_boot_agrees(flash, "second") > 2


def test_a_cut_event_that_begins_a_block_is_whole_or_absent_at_every_later_boot():
    for wrapped in (False, True):
        flash, store = fresh(6)
        churn(store, 40 * wrapped, 500)
        write(store, "meter", "first")
        while store.engine.queue.log.head.space > 500:
            churn(store, 1, 100)
        assert assert_each_boot_agrees(flash, bytes(600)) > 8


def test_repeated_cuts_while_settling_never_change_what_a_boot_has_shown():
    start, store = fresh(6)
    write(store, "meter", 0)
    for seed in range(40 if MICROPYTHON else 150):
        dice, flash = Dice(seed), copy_of(start, seed)
        shown, in_flight = [0], []
        for turn in range(1, 12):
            payload = bytes((turn,)) * dice.choice((1, 1, 120, 900))

            def boot(store, payload=payload, shown=shown, in_flight=in_flight):
                found = replay(store, "meter")
                assert found in (shown, shown + in_flight)
                shown[:], in_flight[:] = found, [payload]
                write(store, "meter", payload)
                shown.append(in_flight.pop())

            is_cut(flash, 1 + dice.below(10), "marginal", boot)
            flash.power_on()
        assert replay(FlashStore(flash), "meter") in (shown, shown + in_flight)


def test_a_cell_that_reads_differently_within_one_boot_is_not_trusted():
    start, store = fresh(6)
    write(store, "meter", "first")
    for flip_at in range(1, 70):
        flash = copy_of(start, flip_at)
        assert is_cut(flash, 8, "nearly", lambda s: write(s, "meter", "second"))
        flash.power_on("new")
        flash.reset_counters()

        def readblocks(block, buffer, offset, flash=flash, flip_at=flip_at):
            if flash.reads == flip_at:
                flash.power_on("old")
            type(flash).readblocks(flash, block, buffer, offset)

        flash.readblocks = readblocks
        found = replay(FlashStore(flash), "meter")
        del flash.readblocks
        for reading in "new", "old":
            flash.power_on(reading)
            assert replay(FlashStore(flash), "meter") == found
    assert found == ["first", "second"]
