from perdure.persistence import (
    AtLeastOnceDelivery,
    DeleteMessagesSuccess,
    EventsDeleted,
    InMemoryJournal,
    PersistentActor,
    Recovery,
    Retention,
    SaveSnapshotFailure,
    SnapshotSelectionCriteria,
)
from perdure.testkit import sweep_power_cuts
from support.actors import is_stopped, tell_all
from support.persistence import (
    calls,
    feed,
    new_rig,
    records,
    snapshot_numbers,
    store_events,
    was_logged,
)


class Counter(PersistentActor):
    """Counts its events. Runs a function on itself, and keeps the stores' answers."""

    persistence_id = "p"
    snapshot_fields = ("count",)
    count = replayed = 0
    answer = None

    def __init__(self, **attributes):
        for name in attributes:
            setattr(self, name, attributes[name])

    def receive_command(self, command):
        if callable(command):
            self.reply(command(self))
        elif type(command) in (int, str, bytes):
            self.persist(command, self.apply)
        else:
            self.answer = command

    def apply(self, event):
        self.count += 1

    def receive_recover(self, event):
        self.replayed += 1
        self.apply(event)


def counter(rig, kind=Counter, **attributes):
    ref = rig.spawn(lambda: kind(**attributes))
    rig.system.run_for(20)
    return ref


def read(rig, ref, *names):
    return rig.ask(ref, lambda actor: tuple(getattr(actor, name) for name in names))


def after_reboot(rig, **attributes):
    rig.reboot()
    return read(rig, counter(rig, **attributes), "count", "replayed")


def test_snapshot_fields_alone_give_snapshots_and_a_short_boot_and_keep_events():
    rig = new_rig()
    feed(rig, counter(rig), 1, 320)
    assert snapshot_numbers(rig) == [200, 300]
    assert rig.wait(rig.journal.deleted_to("p")) == 0
    assert calls(rig.journal, "mark_expendable")[-1] == ("p", 200)
    assert after_reboot(rig) == (320, 20) and rig.toolbox.logged == []


def test_large_events_bring_a_snapshot_sooner():
    rig = new_rig()
    tell_all(rig.system, counter(rig), *[bytes(1000)] * 20)
    assert snapshot_numbers(rig) == [9, 18]


def test_a_large_state_is_saved_less_often_also_across_reboots():
    rig, fields = new_rig(), ("count", "ballast")
    for _ in range(10):
        rig.reboot()
        feed(rig, counter(rig, snapshot_fields=fields, ballast=bytes(1800)), 1, 70)
    first, second = snapshot_numbers(rig)
    assert first == 100 and 500 < second - first < 600


def test_an_actor_that_stores_one_event_a_boot_takes_snapshots_of_replayed_state():
    def store_and_sleep(actor):
        actor.persist("reading", lambda event: actor.stop())

    rig = new_rig()
    for _ in range(210):
        rig.reboot()
        tell_all(rig.system, counter(rig), store_and_sleep)
    assert snapshot_numbers(rig) == [100, 200]
    assert after_reboot(rig) == (210, 10)


def test_an_actor_with_a_history_and_no_snapshot_takes_one_as_it_starts():
    rig = new_rig()
    store_events(rig, 150)
    assert after_reboot(rig) == (150, 150)
    assert after_reboot(rig) == (150, 0)


def test_a_retention_beside_snapshot_fields_sets_the_pace_and_deletes():
    rig = new_rig()
    feed(rig, counter(rig, retention=Retention(3)), 1, 10)
    assert (snapshot_numbers(rig), rig.events("p")) == ([6, 9], [7, 8, 9, 10])
    assert after_reboot(rig, retention=Retention(3)) == (10, 1)


def test_an_actor_with_no_state_names_no_fields():
    rig = new_rig()
    feed(rig, counter(rig, snapshot_fields=()), 1, 101)
    assert after_reboot(rig, snapshot_fields=()) == (1, 1)


def test_bad_settings_fail_the_start_and_name_their_cause():
    for attributes, text in (
        ({"snapshot_fields": "count"}, "with its comma, not 'count'"),
        ({"snapshot_fields": ("count", 3)}, "must be a tuple of names"),
        ({"snapshot_fields": ("cuont",)}, "'cuont' in Counter.snapshot_fields"),
        ({"count": {1}}, "cannot store a value of type set"),
        ({"snapshot_version": 0}, "snapshot_version must be 1 or more"),
        ({"snapshot_state": int}, "both snapshot_fields and snapshot_state()"),
        ({"receive_snapshot": print}, "both snapshot_fields and receive_snapshot()"),
    ):
        rig = new_rig()
        assert is_stopped(rig.system, counter(rig, **attributes))
        assert was_logged(rig, "could not start", text), rig.toolbox.logged


def test_a_list_on_the_class_is_not_shared_with_the_next_incarnation():
    class Logger(Counter):
        snapshot_fields = ("seen",)
        seen = {"all": []}

        def apply(self, event):
            self.seen["all"].append(event)

    rig = new_rig()
    ref = counter(rig, Logger)
    tell_all(rig.system, ref, 1, 2, lambda actor: 1 // 0, 3)
    assert read(rig, ref, "seen") == ({"all": [1, 2, 3]},)
    assert Logger.seen == {"all": []}


def test_a_field_that_becomes_unstorable_is_reported_and_costs_no_event():
    rig, fields = new_rig(), ("count", "extra")
    ref = counter(rig, snapshot_fields=fields, extra=None)
    tell_all(rig.system, ref, lambda actor: setattr(actor, "extra", {1}))
    feed(rig, ref, 1, 150)
    assert was_logged(rig, "had a snapshot fail", "type set")
    assert calls(rig.journal, "mark_expendable") == []
    assert after_reboot(rig, snapshot_fields=fields, extra=None) == (150, 150)


def test_snapshots_go_on_after_many_have_failed():
    rig, fields = new_rig(), ("count", "extra")
    ref = counter(rig, snapshot_fields=fields, extra=None, retention=Retention(1, 1))
    tell_all(rig.system, ref, lambda actor: setattr(actor, "extra", {1}), *range(5))
    tell_all(rig.system, ref, lambda actor: setattr(actor, "extra", 1), 6)
    assert snapshot_numbers(rig) == [6]


def test_deliveries_are_kept_beside_the_fields():
    class Sender(AtLeastOnceDelivery):
        persistence_id = "p"
        snapshot_fields = ()

        def receive_command(self, command):
            self.persist(command, self.receive_recover)

        def receive_recover(self, event):
            if event == 1:
                self.deliver("/user/probe", lambda number: ("hello", number))

    rig = new_rig()
    feed(rig, rig.spawn(Sender), 1, 101)
    rig.reboot()
    probe = rig.probe("probe")
    rig.spawn(Sender)
    assert calls(rig.journal, "replay_messages")[0][1] == 101
    probe.expect(("hello", 1))


def test_a_snapshot_by_hand_must_hold_the_fields():
    rig = new_rig()
    ref = counter(rig)
    tell_all(rig.system, ref, 1, lambda actor: actor.save_snapshot(1))
    assert type(read(rig, ref, "answer")[0]) is SaveSnapshotFailure
    tell_all(rig.system, ref, lambda actor: actor.save_snapshot(actor.snapshot_state()))
    assert after_reboot(rig) == (1, 0)


def test_deleting_events_by_hand_takes_the_snapshot_that_they_need():
    def delete_then_apply(actor):
        actor.persist(4, lambda event: (actor.delete_messages(4), actor.apply(event)))

    rig = new_rig()
    ref = counter(rig)
    tell_all(rig.system, ref, 1, 2, 3, delete_then_apply)
    assert type(read(rig, ref, "answer")[0]) is DeleteMessagesSuccess
    assert rig.events("p") == [] and after_reboot(rig) == (4, 0)


def test_an_actor_whose_snapshots_are_lost_does_not_run_on_the_remaining_events():
    rig, errors = new_rig(), []
    feed(rig, counter(rig, retention=Retention(3)), 1, 10)
    rig.wait(rig.snapshots.delete_snapshots("p", SnapshotSelectionCriteria.latest()))
    rig.reboot()
    assert is_stopped(rig.system, counter(rig, on_recovery_failure=errors.append))
    assert [type(error) for error in errors] == [EventsDeleted]


def test_recovering_an_earlier_state_changes_nothing_stored():
    rig = new_rig()
    feed(rig, counter(rig), 1, 350)
    assert after_reboot(rig, recovery=Recovery(to_sequence_nr=250)) == (250, 50)
    assert snapshot_numbers(rig) == [200, 300]
    assert calls(rig.journal, "mark_expendable") == []


def test_an_actor_that_starts_empty_keeps_its_snapshot_interval_across_boots():
    rig = new_rig()
    for boot in range(31):
        rig.reboot()
        ref = counter(rig, recovery=Recovery.none())
        assert read(rig, ref, "count") == (0,)
        feed(rig, ref, 10 * boot + 1, 10 * boot + 10)
    assert snapshot_numbers(rig) == [200, 300]
    assert calls(rig.journal, "mark_expendable")[-1] == ("p", 200)


def test_events_are_no_longer_expendable_once_their_class_drops_snapshot_fields():
    rig = new_rig()
    feed(rig, counter(rig), 1, 120)
    assert after_reboot(rig, snapshot_fields=None) == (120, 120)
    assert calls(rig.journal, "mark_expendable") == [("p", 0)]


def test_a_journal_in_memory_keeps_only_so_much_expendable_history():
    journal, rig = InMemoryJournal(history_bytes=6500), new_rig()
    for name, count in ("big", 400), ("small", 30):
        journal.write_messages(records(1, count, name))
    journal.mark_expendable("small", 20)
    journal.mark_expendable("big", 50)
    assert rig.wait(journal.deleted_to("big")) == 0
    journal.mark_expendable("big", 300)
    assert rig.wait(journal.deleted_to("small")) == 0
    assert 219 <= rig.wait(journal.deleted_to("big")) <= 223


def test_an_actor_with_fields_does_not_fill_a_journal_in_memory():
    rig = new_rig()
    rig.journal.store = InMemoryJournal(history_bytes=2000)
    feed(rig, counter(rig), 1, 450)
    assert 265 < rig.wait(rig.journal.deleted_to("p")) < 300


def test_no_power_cut_makes_an_actor_with_fields_lose_an_event():
    def scenario(rig, acknowledged):
        ref = counter(rig)
        for _ in range(4):
            ref.tell(bytes(2100))
            acknowledged += [True] * (read(rig, ref, "count")[0] - len(acknowledged))

    def check(rig, acknowledged):
        assert read(rig, counter(rig), "count")[0] - len(acknowledged) in (0, 1)

    assert sweep_power_cuts(scenario, check, seed=1) > 30
