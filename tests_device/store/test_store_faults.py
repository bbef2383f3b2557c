"""A call is durable when it returns, or raises and has changed nothing."""

from perdure.device import set_clock
from perdure.flash import Event
from perdure.store import JournalError
from perdure.testkit.nor_flash import MARGINAL_TEARS, TEARS, PowerCut
from perdure.testkit.virtual_toolbox import Random
from support.checks import raises
from support.stores import NOON_MS, new_store, store_on, values_of


def state_of(store):
    latest = store.log("log").latest()
    config = dict(store.dict("config").items())
    return store.counter("n").value, config, latest and latest.value


def step(store, state, random):
    """One change to make, and the state after it."""
    total, config, latest = state
    choice, number = random.below(4), random.below(1000)
    if choice == 0:
        config = {"a": number, "b": -number}
        return lambda: store.dict("config").update(config), (total, config, latest)
    if choice == 1:
        return lambda: store.counter("n").add(7), (total + 7, config, latest)
    latest = [store.toolbox.now_ms(), bytes(number % 400)]
    return lambda: store.log("log").append(latest), (total, config, latest)


def test_every_acknowledged_change_outlives_random_cuts_while_the_rings_turn():
    random, (store, flash) = Random(1), new_store(8)
    state, tears, dated = state_of(store), TEARS + MARGINAL_TEARS, 0
    for boot in range(120):
        flash.cut_power(1 + random.below(60), tears[boot % len(tears)])
        after = state
        try:
            while True:
                store.toolbox.advance(1000)
                if not random.below(12):
                    set_clock(store, NOON_MS + store.toolbox.now_ms())
                change, after = step(store, state, random)
                change()
                state = after
        except PowerCut:
            store = store_on(flash, boot)
        assert state_of(store) in (state, after), boot
        state = state_of(store)
        for entry in store.log("log").entries():
            assert entry.time_ms in (None, NOON_MS + entry.value[0]), boot
            dated += entry.time_ms is not None
    assert dated > 1000 and min(store.usage().erase_counts) > 5
    totals = values_of(store.counter("n"))
    assert totals == list(range(totals[0], state[0] + 1, 7))


def test_a_call_that_meets_an_error_of_the_flash_says_truly_whether_it_stored():
    random, (store, flash) = Random(2), new_store(8)
    state, failures = state_of(store), 0
    for turn in range(150):
        error = (OSError(5), MemoryError(), ValueError())[turn % 3]
        flash.fail(1 + random.below(4), error, TEARS[turn % len(TEARS)])
        change, after = step(store, state, random)
        try:
            change()
            state = after
        except (JournalError, MemoryError):
            failures += 1
        flash.power_on()
        assert state_of(store) == state, turn
    assert failures > 10 and state_of(store_on(flash)) == state


def test_after_ctrl_c_in_a_write_a_counter_goes_on_from_what_the_flash_has():
    for tear in TEARS:
        store, flash = new_store()
        litres = store.counter("litres")
        litres.add(1)
        flash.fail(1, KeyboardInterrupt(), tear)
        with raises(KeyboardInterrupt):
            litres.add(1)
        total = litres.add(10)
        assert total in (11, 12) and store_on(flash).counter("litres").value == total


def test_a_value_goes_on_after_the_gap_that_a_restore_leaves_at_its_end():
    store, flash = new_store()
    for _ in range(20):
        store.counter("n").add(2)
    store.engine.wait(store.engine.append("n", [Event(50_000, b"", "", b"")], 20))
    store = store_on(flash)
    flash.reset_counters()
    counter = store.counter("n")
    assert flash.reads < 500
    assert (counter.value, counter.latest().sequence_nr) == (40, 20)
    assert (counter.add(1), counter.latest().sequence_nr) == (41, 50_001)
