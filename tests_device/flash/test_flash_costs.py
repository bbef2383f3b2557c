"""Erases, wear and reads, which are counted. `make bench-flash` runs for longer."""

import gc

from perdure import PENDING
from perdure.flash import FlashStore
from perdure.testkit import SimulatedFlash
from support.checks import MICROPYTHON, temporary_folder
from support.flash_model import (
    LATEST,
    MAX,
    Traffic,
    churn,
    delete,
    events,
    finish,
    fresh,
    load,
    replay,
    save,
    write,
)

EVENT = bytes(range(32))


def meter(store, first, count):
    """Single events, with a snapshot and a deletion every 500."""
    for number in range(first, first + count):
        batch = events("meter", number, [EVENT], "0123456789abcdef")
        finish(store.journal.write_messages(batch))
        if number % 500 == 0:
            save(store, "meter", number, EVENT)
            finish(store.snapshots.delete_snapshots("meter", LATEST.limit(number - 1)))
            delete(store, "meter", number)


def test_an_event_costs_at_most_0_016_erases():
    flash = SimulatedFlash(64)
    store = FlashStore(flash)
    for _ in range(50):
        write(store, "idle", EVENT)
    churn(store, 260)
    assert min(flash.erase_counts) > 0
    flash.reset_counters()
    meter(store, 1, 5000)
    assert flash.erases <= 5000 * 0.016
    assert replay(store, "idle") == [EVENT] * 50


def test_no_block_wears_much_faster_than_the_mean_beside_idle_data():
    flash = SimulatedFlash(24)
    store = FlashStore(flash)
    for _ in range(24):
        write(store, "idle", bytes(1000))
    for _ in range(10):
        churn(FlashStore(flash), 100)
    assert max(flash.erase_counts) <= 1.5 * flash.erases / 24
    assert min(flash.erase_counts) > 2


def test_a_thousand_boots_of_one_event_cost_at_most_100_erases():
    flash = SimulatedFlash(8)
    for number in range(1, 1001):
        store = FlashStore(flash)
        write(store, "meter", EVENT, writer="%016d" % number)
        if number % 100 == 0:
            delete(store, "meter")
        if number > 500:
            finish(store.engine.mark_end())
    assert flash.erases <= 100


def test_boots_that_each_write_one_event_read_little():
    flash, most = fresh(64)[0], 0
    for _ in range(400):
        flash.reset_counters()
        store = FlashStore(flash)
        most = max(most, flash.bytes_read)
        write(store, "meter", EVENT, writer="0123456789abcdef")
    assert most <= 9 * 4096


def test_a_boot_programs_nothing_if_the_one_before_it_stored_nothing():
    flash, store = fresh()
    write(store, "meter", EVENT)
    replay(FlashStore(flash), "meter")
    flash.reset_counters()
    assert replay(FlashStore(flash), "meter") == [EVENT]
    assert flash.programs == flash.erases == 0


def bytes_read_by_a_boot(flash):
    flash.reset_counters()
    store = FlashStore(flash)
    first = load(store, "meter")[0] + 1
    for at in range(first, first + 100, 16):
        found = finish(store.journal.replay_messages("meter", at, MAX, 16))
    assert found[-1].sequence_nr == first + 99
    return flash.bytes_read


def assert_boots_read_at_most(flash, limit):
    store = FlashStore(flash)
    meter(store, 1, 600)
    assert bytes_read_by_a_boot(flash) <= limit
    while store.usage().percent < 90:
        write(store, "archive", bytes(flash.block_count * 40))
    assert bytes_read_by_a_boot(flash) <= limit
    delete(store, "archive", 20)
    meter(store, 601, 500)
    assert bytes_read_by_a_boot(flash) <= limit


def test_a_boot_reads_at_most_48_kib_however_full_the_region_is():
    assert_boots_read_at_most(SimulatedFlash(64), 48 * 1024)


def test_a_boot_reads_at_most_96_kib_in_ten_times_the_region():
    with temporary_folder() as folder:
        with open(folder + "/flash", "w+b") as file:
            assert_boots_read_at_most(SimulatedFlash(640, file=file), 96 * 1024)


def test_a_replay_reads_in_proportion_to_its_events():
    costs = []
    for count in (400, 3200):
        flash, store = fresh(64)
        for _ in range(count // 20):
            write(store, "meter", *[EVENT] * 20)
        flash.reset_counters()
        for first in range(1, count, 16):
            assert len(finish(store.journal.replay_messages("meter", first, MAX, 16)))
        costs.append(flash.bytes_read / count)
    assert costs[1] <= 1.1 * costs[0] < 100


def test_200_ids_keep_their_histories_through_compaction():
    flash, store = fresh(32)
    names = ["sensor %d" % at for at in range(200)]
    for name in names:
        write(store, name, name)
    churn(store, 250)
    store = FlashStore(flash)
    assert [replay(store, name) for name in names] == [[name] for name in names]


def test_one_poll_erases_one_block_at_most():
    flash, store = fresh(16)
    traffic, most = Traffic(7, 36_000), [0]

    def count_erases(operation):
        start = before = flash.erases
        future = operation(store)
        try:
            while future.poll() is PENDING:
                assert flash.erases <= before + 1
                before = flash.erases
        finally:
            assert flash.erases <= before + 1
        most[0] = max(most[0], flash.erases - start)
        return future

    for turn in range(400):
        if turn % 150 == 100:
            flash.wear_out(turn // 100, turn % 2)
        name, state, operation = traffic.plan()
        traffic.run(store, (name, state, lambda _, each=operation: count_erases(each)))
    assert most[0] >= 4


def heap_kept_by(action):
    def in_use():
        gc.collect()
        return gc.mem_alloc() if MICROPYTHON else tracemalloc.get_traced_memory()[0]

    if not MICROPYTHON:
        import tracemalloc

        tracemalloc.start()
    try:
        before = in_use()
        action()
        return in_use() - before
    finally:
        if not MICROPYTHON:
            tracemalloc.stop()


def test_the_heap_does_not_grow_with_the_number_of_events():
    flash, store = fresh(16)
    stores = []

    def write_more():
        for _ in range(1000):
            write(store, "meter", 0)

    def mount_ten():
        stores.extend(FlashStore(flash) for _ in range(10))

    write(store, "meter", 0)
    when_empty = heap_kept_by(mount_ten)
    store = FlashStore(flash)
    write(store, "meter", 0)
    # A list of the events would take four bytes for each, at the least.
    assert heap_kept_by(write_more) < 3000
    assert heap_kept_by(mount_ten) < when_empty + 10 * 1000
