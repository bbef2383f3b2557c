"""Expendable events, and the room that is kept for snapshots and for small ids."""

from perdure.flash import FlashStore
from perdure.persistence import JournalFull, SnapshotError
from support.checks import raises
from support.flash_model import (
    LATEST,
    MAX,
    delete,
    fill_up,
    finish,
    fresh,
    highest,
    load,
    replay,
    save,
    write,
)
from support.flash_ordeal import Ordeal


def mark(store, name, last=MAX):
    finish(store.journal.mark_expendable(name, last))


def deleted_to(store, name):
    return finish(store.journal.deleted_to(name))


def ring(store, name, count, size=200):
    """Yields how many events the id holds after each write."""
    for _ in range(count):
        write(store, name, bytes(size))
        top = highest(store, name)
        if top % 10 == 0:
            mark(store, name, top - 10)
        yield top - deleted_to(store, name)


def test_expendable_events_are_evicted_a_block_at_a_time_and_half_the_region_stays():
    flash, store = fresh(24)
    held = list(ring(store, "soil", 900))
    assert flash.erases > 2 * 24
    first = held.index(max(held))
    assert min(held[min(first, 450) :]) * 200 > 24 * 4096 // 2
    assert max(held[at] - held[at + 1] for at in range(899)) <= 2 * 4096 // 200
    assert replay(FlashStore(flash), "soil") == [bytes(200)] * held[-1]


def test_history_stays_dense_when_each_event_has_a_boot_of_its_own():
    flash, held = fresh(16)[0], []
    for _ in range(700):
        held += ring(FlashStore(flash), "soil", 1, 60)
    capacity = FlashStore(flash).usage().capacity_bytes
    assert min(held[600:]) * (60 + 16) > capacity * 2 // 3 and held[-1] < 700


def test_an_expendable_mark_outlives_a_reboot_and_any_id_can_take_the_room():
    flash, store = fresh()
    fill_up(store, "soil", 500)
    top = highest(store, "soil")
    mark(store, "soil", top - 5)
    store = FlashStore(flash)
    assert store.usage().expendable_bytes > store.usage().used_bytes * 3 // 4
    assert deleted_to(store, "soil") == 0
    for number in range(100):
        try:
            write(store, "id %d" % (number % 10), bytes(500))
        except JournalFull:
            break
    assert number > top - 5 and replay(store, "soil") == [bytes(500)] * 5


def test_a_lower_expendable_mark_protects_events_again_and_an_equal_one_writes_nothing():
    flash, store = fresh()
    write(store, "soil", *[bytes(500)] * 20)
    mark(store, "soil")
    mark(store, "soil", 3)
    flash.reset_counters()
    mark(store, "soil", 3)
    mark(store, "unknown", 3)
    assert flash.programs == 0
    with raises(JournalFull):
        for number in range(100):
            write(store, "id %d" % number, bytes(500))
    assert deleted_to(store, "soil") == 3


def test_the_id_with_the_most_expendable_events_is_evicted_first():
    store = fresh()[1]
    write(store, "door", *["open"] * 50)
    mark(store, "door")
    assert max(ring(store, "soil", 400)) < 400 and deleted_to(store, "door") == 0


def test_evicting_loses_nothing_else_through_faults():
    ordeal = Ordeal(5, 8, 4000, history=True).run(500)
    assert ordeal.struck > 20 and ordeal.traffic.evictions > 10


def test_a_backlog_never_stops_an_id_that_holds_little():
    for size in (8, 500):
        store = fresh(16)[1]
        fill_up(store, "logger", size)
        for turn in range(300):
            write(store, "settings", {"minutes": turn})
            with raises(JournalFull, "'logger'"):
                write(store, "logger", bytes(size), bytes(1000))


def test_a_second_backlog_leaves_room_for_a_third_id():
    store = fresh(32)[1]
    for name in "first", "second":
        fill_up(store, name, 100)
    for turn in range(200):
        write(store, "settings", turn)
        delete(store, "settings", turn - 10)


def test_an_id_that_only_piles_up_snapshots_never_stops_a_small_id():
    store = fresh(16)[1]
    with raises(SnapshotError, "no room"):
        for number in range(1000):
            save(store, "hoarder", number, bytes(500))
    for turn in range(100):
        write(store, "settings", turn)


def test_there_is_room_for_the_snapshot_that_frees_a_full_region():
    for state in (2000, 16_000):
        store = fresh(64)[1]
        for lap in range(3):
            fill_up(store, "meter", 1000)
            # Once the size of its snapshots is known, small ids cannot take their room.
            if lap:
                fill_up(store, "other", 1000)
            top = highest(store, "meter")
            save(store, "meter", top, bytes(state))
            finish(store.snapshots.delete_snapshots("meter", LATEST.limit(top - 1)))
            delete(store, "meter")
            delete(store, "other")
            assert load(store, "meter") == (top, bytes(state))


def test_tiny_deletions_leave_room_for_the_deletion_that_frees_everything():
    store = fresh(16)[1]
    fill_up(store, "meter", 8)
    with raises(SnapshotError, "no room"):
        for number in range(100):
            save(store, "meter", number, bytes(1500))
    with raises(JournalFull):
        for last in range(1, 200):
            delete(store, "meter", last)
    delete(store, "meter")
    write(store, "other", bytes(1000))


def test_room_says_what_an_id_can_still_write():
    for size in (0, 1000):
        store = fresh(32)[1]
        for name in "first", "second":
            room = store.journal.room(name)
            fill_up(store, name, size)
            written = highest(store, name) * (size + 17)
            assert written * 2 // 3 < room <= written
            assert store.journal.room(name) < 1500


def test_deleted_events_that_store_a_writer_id_take_no_room():
    flash = fresh(8)[0]
    for number in range(1, 60):
        store = FlashStore(flash)
        write(store, "meter", bytes(500))
        delete(store, "meter", number - 2)
    assert replay(store, "meter") == [bytes(500)] * 2
