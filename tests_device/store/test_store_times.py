"""An entry has the right time, or none. Sleeps are tested on the simulated boards."""

from perdure.device import set_clock
from support.stores import NOON_MS, new_store, store_on, times_of

HOUR_MS = 3_600_000


def test_an_entry_has_the_time_at_which_it_was_stored():
    store, flash = new_store()
    set_clock(store, NOON_MS)
    for value in store.counter("n").add, store.log("log").append:
        value(1)
        store.toolbox.advance(1500)
    store = store_on(flash)
    assert times_of(store.counter("n")) == [NOON_MS]
    assert times_of(store.log("log")) == [NOON_MS + 1500]


def test_entries_from_before_the_clock_was_set_get_their_times_for_good():
    store, flash = new_store()
    log = store.log("log")
    for _ in range(3):
        log.append(0)
        store.toolbox.advance(HOUR_MS)
    assert times_of(log) == [None] * 3
    set_clock(store, NOON_MS)
    expected = [NOON_MS - hours * HOUR_MS for hours in (3, 2, 1)]
    assert times_of(store_on(flash).log("log")) == expected


def test_entries_from_before_a_power_cut_take_no_time_from_a_later_boot():
    store, flash = new_store()
    store.log("log").append("lost")
    store = store_on(flash)
    store.log("log").append("found")
    store.toolbox.advance(7)
    set_clock(store, NOON_MS)
    assert times_of(store.log("log")) == [None, NOON_MS - 7]


def test_a_boot_that_only_sets_the_clock_dates_nothing():
    store, flash = new_store()
    store.log("log").append(1)
    store = store_on(flash)
    set_clock(store, NOON_MS)
    assert times_of(store.log("log")) == [None]


def test_an_entry_gets_its_time_after_months_of_wrapping_ticks():
    store, _ = new_store()
    store.log("log").append(1)
    store.toolbox.advance(1000 * HOUR_MS)
    store.log("log").append(2)
    set_clock(store, NOON_MS)
    assert times_of(store.log("log")) == [NOON_MS - 1000 * HOUR_MS, NOON_MS]


def test_a_clock_that_other_code_sets_is_noticed_at_the_next_call():
    store, _ = new_store()
    store.log("log").append(1)
    store.toolbox.advance(60_000)
    store.toolbox.set_wall_time(NOON_MS)
    store.toolbox.advance(5)
    store.log("log").append(2)
    assert times_of(store.log("log")) == [NOON_MS - 60_000, NOON_MS + 5]


def test_a_clock_that_is_put_back_to_its_start_gives_no_date():
    store, _ = new_store()
    set_clock(store, NOON_MS)
    store.log("log").append(1)
    store.toolbox.set_wall_time(946_684_800_000)
    store.log("log").append(2)
    assert times_of(store.log("log")) == [NOON_MS, None]


def test_a_later_step_of_the_clock_changes_no_stored_time():
    store, _ = new_store()
    store.log("log").append(1)
    set_clock(store, NOON_MS)
    set_clock(store, NOON_MS - HOUR_MS)
    store.log("log").append(2)
    assert times_of(store.log("log")) == [NOON_MS, NOON_MS - HOUR_MS]
