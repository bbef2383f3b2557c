from perdure import Actor
from perdure.persistence import (
    DROP_OLDEST,
    Confirmed,
    EventsDeleted,
    Forwarded,
    JournalError,
    JournalFull,
    Outbox,
    OutboxGap,
    PersistenceError,
    PersistentActor,
    Retention,
    SnapshotError,
    SnapshotMetadata,
    WriteRejected,
)
from perdure.persistence.memory import _Saved
from perdure.testkit import SimulatedFlash, sweep_power_cuts
from support.actors import is_stopped, subscriber, tell_all
from support.checks import raises
from support.persistence import (
    Tally,
    calls,
    feed,
    new_rig,
    store_events,
    tally,
    was_logged,
)


class Sink(Actor):
    def __init__(self, seen):
        self.seen = seen

    def receive(self, forwarded):
        self.seen.append(forwarded.sequence_nr)
        self.reply(Confirmed(forwarded.sequence_nr))


class Ledger(PersistentActor):
    """Keeps each payload that it is forwarded, once."""

    persistence_id = "ledger"
    retention = Retention(snapshot_every=3, keep_snapshots=1)

    def __init__(self):
        self.entries = []

    def receive_command(self, command):
        if type(command) is Forwarded:
            self.persist_once(command, command.payload, self.receive_recover)
        else:
            self.reply(self.entries)

    def receive_recover(self, event):
        self.entries.append(event)

    def snapshot_state(self):
        return self.entries

    def receive_snapshot(self, snapshot):
        self.entries = snapshot.data


def sink(rig, name="sink"):
    seen = []
    rig.spawn(lambda: Sink(seen), name)
    return seen


def outbox(rig, destination="/user/sink", **settings):
    return rig.spawn(lambda: Outbox("p", destination, **settings))


def numbers(first, last):
    return list(range(first, last + 1))


def test_each_event_is_resent_until_confirmed_and_only_then_the_next():
    rig = new_rig()
    store_events(rig, 2)
    probe = rig.probe("sink")
    box = outbox(rig, source="north", resend_ms=100)
    box.tell(Confirmed(2))
    rig.system.run_for(200)
    assert probe.senders == [box] * 3
    assert [(m.source, m.sequence_nr, m.payload) for m in probe.take()] == [
        ("north", 1, 1)
    ] * 3
    tell_all(rig.system, box, Confirmed(1), Confirmed(1))
    assert [message.sequence_nr for message in probe.take()] == [2]


def test_a_backlog_outlives_retention_and_a_reboot_and_arrives_in_order():
    rig = new_rig()
    ref, _ = tally(rig, 10, 1), outbox(rig)
    feed(rig, ref, 1, 45)
    rig.reboot()
    feed(rig, tally(rig, 10, 1), 46, 100)  # The outbox has not even started.
    assert rig.events("p") == numbers(1, 100)
    outbox(rig)
    seen = sink(rig)
    rig.system.run_for(5000)
    assert seen == numbers(1, 100) and rig.events("p") == numbers(97, 100)
    rig.system.run_for(60_000)
    assert rig.events("p") == []


def test_the_offset_is_saved_in_batches_so_a_reboot_repeats_only_a_few():
    rig = new_rig()
    store_events(rig, 25)
    sink(rig)
    outbox(rig, save_every=10)
    assert len(calls(rig.snapshots, "save_snapshot")) == 3
    rig.reboot()
    seen = sink(rig)
    outbox(rig, save_every=10)
    assert seen == numbers(21, 25)


def test_stopping_or_a_quiet_minute_saves_the_offset():
    for finish in "stop", "wait", "shutdown":
        rig = new_rig()
        store_events(rig, 3)
        sink(rig)
        box = outbox(rig)
        if finish == "stop":
            rig.system.stop(box)
        elif finish == "shutdown":
            rig.system.shutdown()
        rig.system.run_for(60_000 if finish == "wait" else 0)
        rig.reboot()
        seen = sink(rig)
        outbox(rig)
        assert seen == [], finish


def test_two_outboxes_keep_their_own_offsets_and_one_can_be_forgotten():
    rig = new_rig()
    ref, seen = tally(rig, 2, 1), sink(rig)
    outbox(rig, save_every=1)
    away = outbox(rig, "/user/away", name="away")
    feed(rig, ref, 1, 4)
    assert seen == rig.events("p") == numbers(1, 4)
    with raises(PersistenceError, "still running"):
        rig.wait(Outbox.forget(rig.system, "p", "away"))
    rig.system.stop(away)
    assert rig.events("p") == numbers(1, 4)
    rig.wait(Outbox.forget(rig.system, "p", "away"))
    assert rig.events("p") == []


def test_a_failing_store_delays_the_outbox_and_loses_nothing():
    rig = new_rig()
    store_events(rig, 6)
    seen = sink(rig)
    rig.snapshots.fail("load_snapshot", SnapshotError("no load"))
    rig.snapshots.fail("save_snapshot", SnapshotError("no save"))
    rig.journal.fail("replay_messages", JournalError("no replay"))
    outbox(rig)
    rig.system.run_for(120_000)
    assert seen == numbers(1, 6)
    assert all(was_logged(rig, text) for text in ("no load", "no save", "no replay"))


def test_events_deleted_by_hand_are_reported_as_a_gap():
    rig = new_rig()
    ref, gaps = tally(rig), subscriber(rig.system, OutboxGap)
    outbox(rig)
    feed(rig, ref, 1, 9)
    tell_all(rig.system, ref, lambda actor: actor.delete_messages(7))
    seen = sink(rig)
    rig.system.run_for(5000)
    (gap,) = gaps.take()
    assert (gap.persistence_id, gap.name, gap.to_sequence_nr) == ("p", "outbox", 7)
    assert seen == numbers(1, gap.from_sequence_nr - 1) + [8, 9]


def offline_with_a_small_flash(count, **settings):
    rig = new_rig(flash=SimulatedFlash(12))
    ref = tally(rig, 5, 1)
    outbox(rig, **settings)
    return rig, ref, [rig.ask(ref, bytes(1000)) for _ in range(count)]


def test_by_default_a_full_journal_refuses_writes_until_the_backlog_is_sent():
    rig, ref, outcomes = offline_with_a_small_flash(50)
    stored = outcomes.count(True)
    assert 10 < stored < 50
    assert all(type(outcome) is JournalFull for outcome in outcomes[stored:])
    seen = sink(rig)
    rig.system.run_for(70_000)
    assert seen == numbers(1, stored) and rig.ask(ref, bytes(1000)) is True


def test_drop_oldest_keeps_writes_going_and_reports_exactly_what_was_lost():
    rig, _, outcomes = offline_with_a_small_flash(80, when_full=DROP_OLDEST)
    assert outcomes == [True] * 80
    rig.reboot()
    gaps, seen = subscriber(rig.system, OutboxGap), sink(rig)
    outbox(rig, when_full=DROP_OLDEST)
    rig.system.run_for(5000)
    (gap,) = gaps.take()
    assert numbers(gap.from_sequence_nr, gap.to_sequence_nr) + seen == numbers(1, 80)
    assert len(seen) > 10 and rig.ask(tally(rig, 5, 1), "count") == 80


def test_the_receiver_drops_duplicates_by_source_across_reboots_and_snapshots():
    rig = new_rig()
    for source, number in ("a", 1), ("b", 1), ("a", 2), ("a", 5), ("b", 2):
        for _ in range(2):
            rig.reboot()
            ledger = rig.spawn(Ledger)
            for again in range(number, 0, -1):
                confirmed = rig.ask(
                    ledger, Forwarded(source, again, source + str(again))
                )
                assert confirmed.sequence_nr == again
    assert rig.ask(ledger, "read") == ["a1", "b1", "a2", "a5", "b2"]


def test_an_effect_that_was_not_stored_is_not_confirmed_and_comes_again():
    rig = new_rig()
    store_events(rig, 2)
    ledger = rig.spawn(Ledger, "sink")
    rig.journal.fail("write_messages", WriteRejected("not now"))
    outbox(rig)
    assert rig.ask(ledger, "read") == []
    rig.system.run_for(5000)
    assert rig.ask(ledger, "read") == [1, 2]


def test_each_event_has_its_effect_exactly_once_wherever_the_power_is_cut():
    def start(rig):
        ref, ledger = tally(rig, 2, 1), rig.spawn(Ledger, "sink")
        outbox(rig, save_every=2)
        return ref, ledger

    def scenario(rig, acknowledged):
        ref, _ = start(rig)
        for number in numbers(1, 4):
            acknowledged.append(rig.ask(ref, number))
        rig.system.run_for(100)

    def check(rig, acknowledged):
        ref, ledger = start(rig)
        rig.system.run_for(100)
        count = rig.ask(ref, "count")
        assert count >= len(acknowledged)
        assert rig.ask(ledger, "read") == numbers(1, count)

    assert sweep_power_cuts(scenario, check, seed=2) > 40


def test_bad_settings_and_a_second_outbox_of_one_name_are_refused():
    for settings in (
        {"name": ""},
        {"name": "x" * 65},
        {"when_full": "drop"},
        {"save_every": 0},
        {"resend_ms": 0},
        {"source": 5},
    ):
        with raises(ValueError):
            Outbox("p", "/user/sink", **settings)
    rig = new_rig()
    boxes = [outbox(rig, name=name) for name in "aabcdefghi"]
    stopped = [at for at, box in enumerate(boxes) if is_stopped(rig.system, box)]
    assert stopped == [1, 9]
    assert was_logged(rig, "already has an outbox named 'a'")
    assert was_logged(rig, "'p' has 8 outboxes")


def test_an_outbox_stopped_while_it_loads_leaves_its_successor_alone():
    rig = new_rig()
    ref, seen = tally(rig), sink(rig)
    release = rig.snapshots.hold("load_snapshot")
    rig.system.stop(outbox(rig))
    rig.system.run_until_idle()
    outbox(rig)
    release()
    feed(rig, ref, 1, 3)
    assert seen == [1, 2, 3] and rig.toolbox.logged == []


def test_a_failed_save_of_the_offset_is_tried_again():
    rig = new_rig()
    rig.snapshots.fail("save_snapshot", SnapshotError("broken"), times=2)
    outbox(rig)
    rig.system.run_for(10_000)
    rig.reboot()
    feed(rig, tally(rig, 2, 1), 1, 4)
    assert rig.events("p") == numbers(1, 4)


def test_damaged_offsets_hold_back_retention_until_an_outbox_starts_over():
    rig = new_rig()
    rig.snapshots.store._saved["$outboxes:p"] = {1: _Saved(0, b"\xf6", b"\xff")}
    ref, seen = tally(rig, 2, 1), sink(rig)
    feed(rig, ref, 1, 4)
    outbox(rig)
    assert seen == numbers(1, 4) and was_logged(rig, "lost its offset")


def test_a_new_outbox_reports_events_that_were_deleted_before_it_started():
    rig = new_rig()
    feed(rig, tally(rig, 2, 1), 1, 3)
    gaps, seen = subscriber(rig.system, OutboxGap), sink(rig)
    outbox(rig)
    (gap,) = gaps.take()
    assert (gap.from_sequence_nr, gap.to_sequence_nr, seen) == (1, 2, [3])


def forward_a_new_journal(rig, board, payloads, **settings):
    """Runs one board with a journal of its own. Its outbox has the source "p"."""
    ref = rig.spawn(lambda: Tally(Retention(2, 1), board))
    box = rig.spawn(lambda: Outbox(board, "/user/sink", source="p", **settings))
    tell_all(rig.system, ref, *payloads)
    return box


def test_a_journal_that_starts_over_under_one_source_is_not_taken_for_duplicates():
    rig = new_rig()
    ledger = rig.spawn(Ledger, "sink")
    forward_a_new_journal(rig, "old", "abc")
    forward_a_new_journal(rig, "wiped", "de")
    assert rig.ask(ledger, "read") == list("abcde")
    rig.reboot()
    ledger = rig.spawn(Ledger, "sink")
    forward_a_new_journal(rig, "old", "f")
    forward_a_new_journal(rig, "wiped", "g")
    assert rig.ask(ledger, "read") == list("abcdefg")


def test_an_outbox_that_lost_its_offset_and_first_event_causes_no_second_effect():
    rig = new_rig()
    rig.spawn(Ledger, "sink")
    forward_a_new_journal(rig, "board", "abc", save_every=1)
    assert rig.events("board") == ["c"]
    rig.reboot()
    rig.wait(Outbox.forget(rig.system, "board"))
    ledger = rig.spawn(Ledger, "sink")
    forward_a_new_journal(rig, "board", "d")
    assert rig.ask(ledger, "read") == list("abcd")


def test_an_offset_saved_without_an_origin_keeps_forwarding_without_one():
    rig = new_rig()
    ledger = rig.spawn(Ledger, "sink")
    feed(rig, tally(rig), 1, 3)
    for number in 1, 2:
        rig.ask(ledger, Forwarded("p", number, number))
    metadata = SnapshotMetadata("$outboxes:p", 1)
    rig.wait(rig.snapshots.save_snapshot(metadata, {"outbox": (0, False)}))
    for _ in range(2):
        rig.system.stop(outbox(rig))
        assert rig.ask(ledger, "read") == [1, 2, 3]


def test_a_subclass_forwards_batches_and_may_go_back_skip_ahead_or_retry():
    class Batching(Outbox):
        batch_size = 3

        def forward(self, events):
            batches.append([event.sequence_nr for event in events])

        def receive(self, message):
            if callable(message):
                message(self)
            else:
                super().receive(message)

    def after(step):
        batches.clear()
        ref.tell(step)
        rig.system.run_until_idle()
        return batches

    rig, batches = new_rig(), []
    store_events(rig, 9)
    ref = rig.spawn(lambda: Batching("p", "/"))
    assert batches == [[1, 2, 3]]
    assert after(lambda outbox: outbox.advance_to(1)) == [[2, 3]]
    assert after(lambda outbox: outbox.advance_to(5)) == [[6, 7, 8]]
    assert after(lambda outbox: outbox.advance_to(2)) == [[3, 4, 5]]
    assert after(lambda outbox: outbox.retry_later()) == []
    rig.system.run_for(5000)
    assert batches == [[3, 4, 5]]
    rig.wait(rig.journal.store.delete_messages_to("p", 1))
    deleted, stored, missing = after(
        lambda outbox: batches.extend([outbox.read_event(n) for n in (1, 4, 10)])
    )
    assert (rig.wait(stored).payload, rig.wait(missing)) == (4, None)
    with raises(EventsDeleted):
        rig.wait(deleted)
