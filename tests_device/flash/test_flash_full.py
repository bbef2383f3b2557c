"""A full region, and the warning before it."""

from perdure.flash import FlashStore, JournalNearlyFull
from perdure.flash.layout import BEGIN, COMMIT, MARK
from perdure.persistence import JournalFull, PersistentActor, SnapshotError
from perdure.testkit import Rig, SimulatedFlash
from support.checks import raises
from support.flash_model import (
    LATEST,
    churn,
    copy_of,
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


def test_190_events_of_1000_bytes_fit_and_stay_readable():
    flash, store = fresh(64)
    error = fill_up(store, "meter", 1000)
    assert "'meter'" in str(error) and "delete old events" in str(error)
    store = FlashStore(flash)
    count = highest(store, "meter")
    assert count >= 190 and store.usage().percent >= 90
    for first in range(1, count + 1, 10):
        found = replay(store, "meter", first, first + 9)
        assert found == [bytes(1000)] * min(10, count + 1 - first)


def test_a_full_region_accepts_a_small_snapshot_and_a_deletion_and_then_events_again():
    for blocks in (6, 16):
        flash, store = fresh(blocks)
        for _ in range(3):
            for size in (1000, 100, 0):
                fill_up(store, "meter", size)
            store = FlashStore(flash)
            fill_up(store, "meter", 0)
            top = highest(store, "meter")
            save(store, "meter", top, bytes(1024))
            finish(store.snapshots.delete_snapshots("meter", LATEST.limit(top - 1)))
            delete(store, "meter", top)
            write(store, "meter", "again")
            assert replay(store, "meter") == ["again"]
            assert load(store, "meter") == (top, bytes(1024))


def fill_in_turn(store, names, size):
    with raises(JournalFull):
        while True:
            for name in names:
                write(store, name, bytes(size))


def test_small_deletions_leave_the_room_for_a_small_snapshot():
    flash, store = fresh()
    fill_up(store, "meter", 32)
    for last in range(1, 81):
        delete(store, "meter", last)
        if last % 8 == 0:
            rebooted = FlashStore(copy_of(flash))
            save(rebooted, "meter", last, bytes(1024))
            assert load(rebooted, "meter") == (last, bytes(1024))


def test_deleting_a_small_snapshot_gives_its_room_back():
    store, names = fresh()[1], ["id %d" % at for at in range(20)]
    for turn in range(1, 4):
        for size in (300, 40):
            fill_in_turn(store, names, size)
        save(store, names[0], turn, bytes(1024))
        for name in names[:15]:
            delete(store, name, turn)
        finish(store.snapshots.delete_snapshots(names[0], LATEST))


def test_deleting_works_however_little_each_deletion_frees():
    flash, store = fresh()
    names = ["sensor %d" % at for at in range(40)]
    with raises(JournalFull):
        while True:
            for name in names:
                write(store, name, bytes(60))
    with raises(SnapshotError, "no room"):
        for number in range(100):
            save(store, "snapshots", number, bytes(500))
    for last in range(1, 6):
        for name in names:
            delete(store, name, last)
    write(FlashStore(flash), names[0], bytes(1000))


def test_deleting_works_in_a_region_that_is_full_of_ids():
    store, names = fresh()[1], []
    with raises(JournalFull):
        while True:
            name = "%0250d" % len(names)
            write(store, name, 1, 2)
            names.append(name)
    with raises(SnapshotError, "no room"):
        for number in range(100):
            save(store, names[0], number, bytes(200))
    for last in (1, 2):
        for at in range(len(names)):
            delete(store, names[at * 211 % len(names)], last)
    assert [replay(store, name) for name in names] == [[]] * len(names)


def test_refused_writes_do_not_wear_the_flash():
    flash, store = fresh()
    fill_up(store, "meter", 1000)
    fill_up(store, "meter", 1000)
    flash.reset_counters()
    for _ in range(50):
        with raises(JournalFull):
            write(store, "meter", bytes(1000))
    assert flash.programs == flash.erases == 0


def test_booting_a_full_region_of_many_ids_does_not_wear_it():
    flash, store = fresh(24)
    fill_in_turn(store, ["%0100d" % at for at in range(60)], 200)
    for boot in range(8):
        if boot == 3:
            flash.reset_counters()
        with raises(JournalFull):
            write(FlashStore(flash), "meter", bytes(2000))
    assert flash.programs == flash.erases == 0


def test_an_interrupted_garbage_collection_is_not_taken_for_a_full_region():
    flash, store = fresh(8)
    fill_up(store, "meter", 500)
    delete(store, "meter")
    # End the log with a mark, as a cut just after the horizon has moved does.
    log = store.engine.queue.mounted()
    log.add(BEGIN | COMMIT, MARK, 0, 0, b"")
    log.head.flush()
    write(FlashStore(flash), "meter", bytes(12_000))
    assert replay(FlashStore(flash), "meter") == [bytes(12_000)]


def test_a_region_that_is_often_full_loses_nothing_through_faults():
    ordeal = Ordeal(4, 12, 1_000_000, ids=12).run(400)
    assert ordeal.refused > 50 and ordeal.struck > 10


def test_usage_follows_writes_and_deletions_and_outlives_a_reboot():
    flash, store = fresh()
    write(store, "meter", 0)
    empty = store.usage().used_bytes
    write(store, "meter", *[bytes(997)] * 10)
    assert store.usage().used_bytes == empty + 10 * (1000 + 16)
    churn(store, 200)
    before, after = store.usage(), FlashStore(copy_of(flash)).usage()
    assert before.used_bytes == after.used_bytes < empty + 10_300
    assert before.percent == 100 * before.used_bytes // before.capacity_bytes
    assert before.erase_counts == after.erase_counts == flash.erase_counts
    delete(store, "meter")
    assert store.usage().used_bytes < 100


class Logger(PersistentActor):
    persistence_id = "logger"

    def receive_recover(self, event):
        pass

    def receive_command(self, command):
        if command == "delete":
            self.delete_messages(self.last_sequence_nr)
        elif type(command) is bytes:
            self.persist(command, lambda _: self.reply("stored"))


def test_the_warning_comes_in_good_time_for_tiny_events_of_several_ids():
    store = fresh(8)[1]
    warned_at, written = [], 0
    store.engine.on_nearly_full = lambda *warning: warned_at.append(written)
    with raises(JournalFull):
        while True:
            write(store, "abcd"[written % 4], 1)
            written += 1
    assert len(warned_at) == 1 and 0.75 < warned_at[0] / written < 0.85


def test_one_warning_comes_at_80_percent_each_time_the_region_fills():
    rig = Rig(flash=SimulatedFlash(12))
    probe, logger = rig.probe(), rig.spawn(Logger)
    rig.system.event_stream.subscribe(probe.ref, JournalNearlyFull)
    for _ in range(2):
        warnings = []
        while not warnings:
            rig.ask(logger, bytes(200))
            warnings = probe.take()
        limit = warnings[0].capacity_bytes * 8 // 10
        assert limit <= warnings[0].used_bytes < limit + 250
        for _ in range(5):
            rig.ask(logger, bytes(200))
        logger.tell("delete")
        rig.system.run_for(100)
        assert len(warnings) == 1 and probe.take() == []
