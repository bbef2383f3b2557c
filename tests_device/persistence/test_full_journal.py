"""Retention in a full journal: no write is refused while events can be deleted."""

import gc

from perdure.future import failed
from perdure.persistence import (
    DROP_OLDEST,
    InMemoryJournal,
    Journal,
    JournalFull,
    Outbox,
    OutboxGap,
    PersistentActor,
    Retention,
    follow,
)
from perdure.testkit import PowerCut, SimulatedFlash
from support.actors import is_stopped, subscriber
from support.checks import raises
from support.persistence import Tally, calls, new_rig, was_logged

BLOCKS = 24
EVENT = bytes(500)


class Counter(Tally):
    """A `Tally` whose snapshots have `ballast` bytes."""

    def __init__(self, retention, ballast=0, persistence_id="p"):
        super().__init__(retention, persistence_id)
        self.ballast = ballast

    def snapshot_state(self):
        return self.count, bytes(self.ballast)

    def receive_snapshot(self, snapshot):
        self.count = snapshot.data[0]


class Fields(PersistentActor):
    """A `Tally` with nothing but `snapshot_fields`."""

    snapshot_fields = ("count",)
    count = 0
    receive_command = Tally.receive_command
    receive_recover = Tally.receive_recover
    on_stored = Tally.on_stored
    on_persist_rejected = Tally.on_persist_rejected

    def __init__(self, persistence_id):
        self.persistence_id = persistence_id


def with_fields(rig, persistence_id="p"):
    return rig.spawn(lambda: Fields(persistence_id))


def with_retention(rig, retention, ballast=0, persistence_id="p"):
    return rig.spawn(lambda: Counter(retention, ballast, persistence_id))


def small_rig(blocks=BLOCKS):
    return new_rig(flash=SimulatedFlash(blocks))


def stuck_flash():
    """Release 0.2.0 stored 415 events, and then had no room for their snapshot."""
    flash = SimulatedFlash(64)
    with open(__file__[: -len("test_full_journal.py")] + "stuck-v1.zlib", "rb") as file:
        try:
            from deflate import DeflateIO
        except ImportError:
            import io
            import zlib

            image = io.BytesIO(zlib.decompress(file.read()))
        else:
            image = DeflateIO(file)
        for block in range(64):
            flash.writeblocks(block, image.read(4096))
    return flash


def store(rig, ref, count):
    for number in range(count):
        assert rig.ask(ref, EVENT) is True, number
        if number % 10 == 0 and hasattr(gc, "mem_free"):
            gc.collect()  # Or MicroPython's heap has no hole for a large snapshot.


def held(rig, name="p"):
    journal = rig.journal.store
    highest = rig.wait(journal.highest_sequence_nr(name))
    return highest - rig.wait(journal.deleted_to(name))


def history_while_storing(rig, ref, count, event=EVENT):
    """The fewest and the most events held, from the first deletion on."""
    counts = []
    for number in range(count):
        assert rig.ask(ref, event) is True, number
        if rig.wait(rig.journal.store.deleted_to("p")):
            counts.append(held(rig))
    return min(counts), max(counts)


def fill(rig, ref):
    stored = 0
    while rig.ask(ref, EVENT) is True:
        stored += 1
    return stored


def test_an_actor_with_fields_keeps_half_of_the_journal_in_history_at_every_moment():
    rig = small_rig()
    fewest, _ = history_while_storing(rig, with_fields(rig), 400)
    assert fewest * len(EVENT) >= BLOCKS * 4096 // 2 and rig.toolbox.logged == []
    rig.reboot()
    assert rig.ask(with_fields(rig), "count") == 400


def test_a_retention_that_the_journal_is_too_small_for_loses_few_events_at_a_time():
    for retention in Retention(10**6), Retention(10**6, 1), Retention(20, 16):
        rig = small_rig()
        fewest, most = history_while_storing(rig, with_retention(rig, retention), 330)
        assert fewest > most * 3 // 4 and most > 100 and rig.toolbox.logged == []
        rig.reboot()
        assert rig.ask(with_retention(rig, retention), "count") == 330


def test_a_large_state_is_saved_while_it_still_fits():
    for ballast in 2000, 16_000:
        rig = small_rig()
        for count in 150, 300:
            rig.reboot()
            ref = with_retention(rig, Retention(500), ballast)
            store(rig, ref, 150)
            assert rig.ask(ref, "count") == count


def test_a_journal_that_filled_up_frees_itself_once_its_actor_takes_snapshots():
    for start in with_fields, lambda rig: with_retention(rig, Retention(500), 2000):
        rig = small_rig()
        stored = fill(rig, with_retention(rig, None))
        rig.reboot()
        ref = start(rig)
        store(rig, ref, 20)
        assert rig.ask(ref, "count") == stored + 20 and held(rig) > stored * 3 // 4


def test_a_journal_that_release_0_2_0_left_with_no_room_for_a_snapshot_frees_itself():
    rig = new_rig(flash=stuck_flash())
    ref = with_retention(rig, Retention(500), 8000)
    store(rig, ref, 100)
    rig.reboot()
    assert rig.ask(with_retention(rig, Retention(500), 8000), "count") == 415 + 100


def test_no_power_cut_while_a_full_journal_frees_itself_loses_an_event():
    rig = small_rig(12)
    stored = fill(rig, with_retention(rig, None))
    blocks = [bytearray(4096) for _ in range(12)]
    for block, data in enumerate(blocks):
        rig.flash.readblocks(block, data)
    for operation in range(1, 25):
        for block, data in enumerate(blocks):
            rig.flash.writeblocks(block, data)
        rig.reboot()
        rig.flash.cut_power(operation)
        count = stored
        with raises(PowerCut):
            ref = with_retention(rig, Retention(500), 900)
            while rig.ask(ref, EVENT) is True:
                count += 1
        rig.reboot()
        ref = with_retention(rig, Retention(500), 900)
        assert rig.ask(ref, "count") - count in (0, 1)
        store(rig, ref, 4)


def test_a_small_actor_beside_a_backlog_has_no_write_refused():
    for start in with_fields, lambda rig: with_retention(rig, Retention(500)):
        rig = small_rig(16)
        hog = with_fields(rig, "hog")
        rig.spawn(lambda: Outbox("hog", "/user/absent"))
        fill(rig, hog)
        ref = start(rig)
        for number in range(300):
            assert rig.ask(ref, {"minutes": number}) is True, number
            if number % 10 == 0:
                rig.ask(hog, EVENT)


def test_writes_that_a_backlog_refuses_do_not_cost_a_snapshot_each():
    rig = small_rig(12)
    ref = with_fields(rig)
    rig.spawn(lambda: Outbox("p", "/user/absent"))
    fill(rig, ref)
    del rig.snapshots.calls[:]
    assert all(type(rig.ask(ref, EVENT)) is JournalFull for _ in range(100))
    assert len(calls(rig.snapshots, "save_snapshot")) <= 1
    assert rig.wait(rig.journal.deleted_to("p")) == 0


def test_an_idle_actors_old_events_are_deleted_when_another_id_needs_room():
    rig = small_rig()
    idle = with_retention(rig, Retention(10**6), 0, "idle")
    store(rig, idle, 90)
    assert fill(rig, with_retention(rig, None)) > 100
    rig.reboot()
    assert rig.ask(with_retention(rig, Retention(10**6), 0, "idle"), "count") == 90


def test_a_stopped_actors_old_events_are_deleted_when_another_id_needs_room():
    rig = small_rig()
    history_while_storing(rig, with_fields(rig), 200)
    before = held(rig)
    rig.reboot()
    stored = fill(rig, with_retention(rig, None, 0, "other"))
    assert held(rig) < before // 2 < stored
    assert rig.ask(with_fields(rig), "count") == 200


def test_an_outbox_that_starts_on_a_wrapped_journal_loses_nothing_more():
    for writer_runs in True, False:
        rig = small_rig()
        history_while_storing(rig, with_fields(rig), 200)
        if not writer_runs:
            rig.reboot()
        deleted_to = rig.wait(rig.journal.deleted_to("p"))
        rig.spawn(lambda: Outbox("p", "/user/absent"))
        rig.system.run_for(100)
        rig.reboot()
        fill(rig, with_retention(rig, None, 0, "other"))
        assert rig.wait(rig.journal.deleted_to("p")) == deleted_to


def test_an_outbox_that_drops_the_oldest_keeps_what_fits_and_reports_the_rest():
    for start in (
        with_fields,
        lambda rig: with_retention(rig, Retention(20)),
        lambda rig: with_retention(rig, Retention(20, delete_events=False)),
    ):
        rig = small_rig()
        ref = start(rig)
        rig.spawn(lambda: Outbox("p", "/user/absent", when_full=DROP_OLDEST))
        fewest, most = history_while_storing(rig, ref, 250)
        assert fewest > most * 3 // 4 and most > 100
        rig.reboot()
        gaps, deleted_to = subscriber(rig.system, OutboxGap), 250 - held(rig)
        rig.spawn(lambda: Outbox("p", "/user/absent", when_full=DROP_OLDEST))
        rig.system.run_for(100)
        assert [gap.to_sequence_nr for gap in gaps.take()] == [deleted_to]


def test_drop_oldest_is_an_error_for_an_actor_that_takes_no_snapshots():
    for writer_first in True, False:
        rig = new_rig()
        if writer_first:
            with_retention(rig, None)
        box = rig.spawn(lambda: Outbox("p", "/user/absent", when_full=DROP_OLDEST))
        if not writer_first:
            rig.ask(with_retention(rig, None), 1)
        assert is_stopped(rig.system, box)
        assert was_logged(
            rig, "could not start", "DROP_OLDEST", "needs snapshot_fields"
        )


def test_delete_events_false_deletes_nothing_without_a_drop_oldest_outbox():
    rig = small_rig(12)
    stored = fill(rig, with_retention(rig, Retention(5, delete_events=False)))
    assert held(rig) == stored > 30


class BoundedJournal(InMemoryJournal):
    """Has room for 300 events, and ignores `mark_expendable`, as `Journal` does."""

    mark_expendable = Journal.mark_expendable

    def write_messages(self, messages, after=None):
        if sum(len(rows) for rows in self._rows.values()) + len(messages) > 300:
            return failed(JournalFull("no room"))
        return super().write_messages(messages, after)


def test_a_journal_without_mark_expendable_has_events_deleted_on_journal_full():
    rig = new_rig()
    rig.journal.store = BoundedJournal()
    fewest, most = history_while_storing(rig, with_fields(rig), 700, 1)
    assert fewest > 280 and most == 300


def test_a_stuck_follower_holds_up_no_write():
    rig = new_rig()
    rig.journal.store = BoundedJournal()
    ref, stuck = with_fields(rig), with_retention(rig, None, 0, "stuck")
    rig.journal.hold("write_messages")
    rig.system.run_for(1)
    stuck.tell("held")
    rig.system.run_for(1)
    follow(rig.system, "p", stuck)
    assert history_while_storing(rig, ref, 400, 1)[1] == 300


def test_a_backlog_that_may_be_dropped_outlasts_the_history_of_other_ids():
    rig = new_rig(flash=SimulatedFlash(BLOCKS))
    logger, meter = with_fields(rig, "logger"), with_fields(rig, "meter")
    rig.spawn(lambda: Outbox("logger", "/user/absent", when_full=DROP_OLDEST))
    for ref in [meter] * 150 + [logger, meter] * 85:
        ref.tell(EVENT)
        rig.system.run_for(100)
    assert len(rig.events("logger")) == 85 and len(rig.events("meter")) < 85
