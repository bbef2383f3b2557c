from perdure import (
    RESTART,
    ActorInitializationError,
    OneForOne,
    default_decider,
    failed,
)
from perdure.persistence import (
    MAX_SEQUENCE_NR,
    CorruptSnapshot,
    EventsDeleted,
    GetHighestSequenceNr,
    JournalError,
    PersistenceError,
    PersistenceExtensionId,
    PersistentActorState,
    Recovery,
    SnapshotError,
    SnapshotSelectionCriteria,
)
from support.actors import child_of, drain, is_stopped, puppet, tell_all
from support.persistence import (
    Clerk,
    SnapshotClerk,
    calls,
    clerk,
    new_rig,
    persisting,
    replayed,
    store_events,
    store_snapshots,
    was_logged,
    written,
)


class Reporting(SnapshotClerk):
    def on_recovery_completed(self):
        self.note(("recovered", self.last_sequence_nr))


def with_history(events=7, *snapshots):
    rig = new_rig()
    store_events(rig, events)
    store_snapshots(rig, *snapshots)
    return rig


def snapshot(number):
    return [("snapshot", number, "at %d" % number)]


def corrupt(rig, *numbers):
    load = rig.snapshots.store.load_snapshot

    def load_damaged(name, criteria):
        found = load(name, criteria)
        number = found.poll() and found.poll().metadata.sequence_nr
        damaged = CorruptSnapshot(name, number or 0, "bad checksum")
        return failed(damaged) if number in numbers else found

    rig.snapshots.store.load_snapshot = load_damaged


def delete_events(rig, to):
    rig.wait(rig.journal.store.delete_messages_to("p", to))


UNREADABLE = [("snapshot failed", CorruptSnapshot)]


def test_every_start_and_restart_runs_snapshot_replay_completion_and_commands():
    rig, seen = with_history(7, 5), []
    ref = rig.system.spawn(lambda: Reporting(seen))
    tell_all(rig.system, ref, "a", ValueError(), "b", "c")
    recovery = snapshot(5) + replayed(6, 7) + [("recovered", 7)]
    assert seen == recovery + ["a"] + recovery + ["b", "c"]


def test_an_actor_passes_through_the_five_persistent_actor_states_in_order():
    def new_actor():
        actors.append(Clerk([]))
        return actors[0]

    def state():
        rig.system.run_until_idle()
        return actors[0].base.state

    rig, actors = new_rig(max_concurrent_recoveries=1), []
    store_events(rig, 1)
    steps = [rig.snapshots.hold("load_snapshot"), rig.snapshots.hold("load_snapshot")]
    steps.append(rig.journal.hold("replay_messages"))
    clerk(rig, persistence_id="ahead")
    ref = rig.spawn(new_actor)
    steps.append(lambda: ref.tell(lambda actor: actor.persist_async(2, actor.note)))
    steps.append(lambda: ref.tell(persisting(3)))
    steps.append(rig.journal.hold("write_messages"))
    states = [state()]
    for step in steps:
        step()
        states.append(state())
    assert states == [
        "WaitingRecoveryPermit",
        "RecoveryStarted",
        "Recovering",
        "ProcessingCommands",
        "ProcessingCommands",
        "PersistingEvents",
        "ProcessingCommands",
    ]


def test_starting_recovery_by_hand_changes_nothing():
    class Eager(Reporting):
        def pre_start(self):
            self.start_recovery()
            self.base.start_recovery()

    rig = with_history(2)
    ref, seen = clerk(rig, Eager)
    tell_all(rig.system, ref, lambda actor: actor.start_recovery())
    assert seen == replayed(1, 2) + [("recovered", 2)]


def test_recovery_options_cap_what_is_recovered_and_new_events_follow_the_highest():
    older = SnapshotSelectionCriteria(max_sequence_nr=4)
    for recovery, expected in (
        (Recovery(to_sequence_nr=4), snapshot(2) + replayed(3, 4)),
        (Recovery(to_sequence_nr=5), snapshot(5)),
        (Recovery(replay_max=1), snapshot(5) + replayed(6)),
        (Recovery(older, replay_max=2), snapshot(2) + replayed(3, 4)),
        (Recovery(SnapshotSelectionCriteria.none(), 2), replayed(1, 2)),
        (Recovery.none(), []),
    ):
        rig = with_history(7, 2, 5)
        ref, seen = clerk(rig, Reporting, recovery=recovery)
        tell_all(rig.system, ref, persisting("new"))
        assert seen == expected + [("recovered", 7), "new"]
        assert written(rig) == [[8]]
    assert not rig.snapshots.calls and not calls(rig.journal, "replay_messages")


def test_new_events_follow_a_snapshot_that_is_newer_than_the_journal():
    rig = with_history(3, 10)
    tell_all(rig.system, clerk(rig, Reporting)[0], persisting("new"))
    assert written(rig) == [[11]]
    rig.reboot()
    seen = clerk(rig, Reporting)[1]
    assert seen == snapshot(10) + replayed("new") + [("recovered", 11)]


def test_numbers_go_on_after_every_event_was_deleted():
    rig = new_rig()
    ref, seen = clerk(rig)
    delete_all = lambda actor: actor.delete_messages(MAX_SEQUENCE_NR)  # noqa: E731
    tell_all(rig.system, ref, persisting(1, 2, 3), delete_all)
    assert seen == [1, 2, 3, "DeleteMessagesSuccess"]
    rig.reboot()
    ref, seen = clerk(rig)
    tell_all(rig.system, ref, persisting("new"))
    assert seen == ["new"] and written(rig) == [[4]]


def test_inside_replay_and_handlers_the_last_number_is_the_events_own():
    class Numbering(Clerk):
        def receive_recover(self, event):
            self.note((event, self.last_sequence_nr))

    def three(actor):
        for event in "abc":
            actor.persist_async(event, actor.receive_recover)
        actor.receive_recover("asked")

    rig = with_history(2)
    ref, seen = clerk(rig, Numbering)
    tell_all(rig.system, ref, three)
    assert seen == [(1, 1), (2, 2), ("asked", 2), ("a", 3), ("b", 4), ("c", 5)]


def test_an_actor_that_takes_no_snapshots_replays_everything_or_fails():
    rig = with_history(3, 2)
    assert clerk(rig)[1] == replayed(1, 2, 3)
    delete_events(rig, 1)
    rig.reboot()
    ref, (error,) = clerk(rig)
    assert type(error) is EventsDeleted and is_stopped(rig.system, ref)


def test_with_no_snapshot_at_all_the_remaining_events_are_replayed():
    rig = with_history(3)
    delete_events(rig, 1)
    assert clerk(rig)[1] == replayed(2, 3)


def test_recovery_tries_an_older_snapshot_if_the_newest_is_unreadable():
    rig = with_history(7, 1, 2, 3, 4, 5)
    corrupt(rig, 3, 4, 5)
    delete_events(rig, 2)
    seen = clerk(rig, SnapshotClerk)[1]
    assert seen == UNREADABLE * 3 + snapshot(2) + replayed(3, 4, 5, 6, 7)


def test_an_older_snapshot_is_no_use_without_the_events_after_it():
    rig = with_history(7, 2, 5)
    corrupt(rig, 5)
    delete_events(rig, 3)
    ref, seen = clerk(rig, Reporting)
    tell_all(rig.system, ref, "command")
    assert seen[:-1] == UNREADABLE + snapshot(2) and type(seen[-1]) is EventsDeleted
    assert rig.events("p") == [4, 5, 6, 7]


def test_at_most_three_older_snapshots_are_tried():
    rig = with_history(7, 1, 2, 3, 4, 5)
    corrupt(rig, 2, 3, 4, 5)
    ref, seen = clerk(rig, Reporting)
    assert seen[:-1] == UNREADABLE * 4 and is_stopped(rig.system, ref)
    assert "snapshot 5 of 'p' is damaged" in str(seen[-1])


def test_an_unreadable_optional_snapshot_is_replaced_only_by_a_full_replay():
    rig = with_history(3, 2)
    corrupt(rig, 2)
    assert type(clerk(rig, SnapshotClerk)[1][-1]) is CorruptSnapshot
    seen = clerk(rig, SnapshotClerk, snapshot_is_optional=True)[1]
    assert seen == UNREADABLE + replayed(1, 2, 3)
    delete_events(rig, 1)
    rig.reboot()
    seen = clerk(rig, SnapshotClerk, snapshot_is_optional=True)[1]
    assert seen[:-1] == UNREADABLE and type(seen[-1]) is EventsDeleted


def test_any_failure_in_recovery_stops_the_actor_whatever_its_parent_would_do():
    def refuse(value):
        raise error

    error = JournalError("broken")
    for cue, attributes in (
        (("snapshots", "load_snapshot"), {}),
        (("journal", "highest_sequence_nr"), {}),
        (("journal", "replay_messages"), {}),
        (None, {"receive_snapshot": refuse}),
        (None, {"receive_recover": refuse}),
    ):
        rig, seen = with_history(3, 2), []
        if cue:
            getattr(rig, cue[0]).fail(cue[1], error)
        parent, _ = puppet(rig.system, "parent", OneForOne(lambda error: RESTART))
        make = lambda: Reporting(seen, **attributes)  # noqa: B023, E731
        ref = child_of(rig.system, parent, make, "meter")
        assert seen.count(error) == 1 and seen[-1] is error
        assert is_stopped(rig.system, ref)
        assert was_logged(rig, "/user/parent/meter could not recover", "broken")


def test_recovery_fails_after_30_s_without_progress_however_long_it_takes():
    rig = new_rig(journal_timeout_ms=100_000)
    store_events(rig, 60)
    rig.journal.delay("replay_messages", 29_000, times=3)
    rig.journal.hold("replay_messages")
    ref, seen = clerk(rig)
    rig.system.run_for(3 * 29_000 + 29_999)
    assert len(drain(seen)) == 48
    rig.system.run_for(1)
    assert "no progress for 30000 ms" in str(seen[0]) and is_stopped(rig.system, ref)
    assert len(clerk(rig)[1]) == 60  # The store's hanging read holds up nobody.


def test_persisting_or_deferring_during_replay_fails_the_recovery():
    for call in "persist", "persist_async", "defer", "defer_async":

        class Impatient(Clerk):
            def receive_recover(self, event, call=call):
                getattr(self, call)("again", self.note)

        rig = with_history(1)
        (error,) = clerk(rig, Impatient)[1]
        assert type(error) is PersistenceError and "before its recovery" in str(error)
        assert rig.events("p") == [1]


def test_on_recovery_completed_may_persist_and_commands_wait_for_that():
    class Booting(Clerk):
        def on_recovery_completed(self):
            self.persist("booted", self.note)

    rig, seen = with_history(1), []
    tell_all(rig.system, rig.system.spawn(lambda: Booting(seen)), "command")
    assert seen == replayed(1) + ["booted", "command"]


def test_an_exception_in_on_recovery_completed_is_a_failure_to_start():
    class Broken(Clerk):
        def on_recovery_completed(self):
            raise ValueError("oops")

    def decide(error):
        errors.append(error)
        return default_decider(error)

    rig, errors = new_rig(), []
    parent, _ = puppet(rig.system, strategy=OneForOne(decide))
    assert is_stopped(rig.system, child_of(rig.system, parent, lambda: Broken([])))
    (error,) = errors
    assert type(error) is ActorInitializationError and str(error.cause) == "oops"


def test_a_snapshot_takes_the_last_number_and_holds_back_nothing():
    rig = with_history(2)
    ref, seen = clerk(rig)
    release = rig.snapshots.hold("save_snapshot")
    tell_all(rig.system, ref, lambda actor: actor.save_snapshot("s"), persisting(3))
    release()
    rig.system.run_until_idle()
    assert seen[2:] == [3, "SaveSnapshotSuccess"]
    rig.reboot()
    assert clerk(rig, SnapshotClerk)[1] == [("snapshot", 2, "s")] + replayed(3)


def test_saves_and_deletions_are_answered_and_their_failures_stop_nothing():
    everything = SnapshotSelectionCriteria.latest()
    rig = with_history(3, 1, 2)
    ref, seen = clerk(rig)
    for store, method, call, argument, answer in (
        (rig.snapshots, "save_snapshot", "save_snapshot", "s", "SaveSnapshot"),
        (rig.snapshots, "delete_snapshot", "delete_snapshot", 1, "DeleteSnapshot"),
        (rig.snapshots, "delete_snapshots", None, everything, "DeleteSnapshots"),
        (rig.journal, "delete_messages_to", "delete_messages", 2, "DeleteMessages"),
    ):
        store.fail(method, SnapshotError("broken"))
        for outcome in "Failure", "Success":
            drain(seen)
            ref.tell(lambda actor: getattr(actor, call or method)(argument))  # noqa
            rig.system.run_until_idle()
            assert seen[-1] == answer + outcome
    rig.reboot()
    assert clerk(rig, SnapshotClerk)[1] == replayed(3)


def test_deleting_beyond_the_last_event_is_answered_with_a_failure():
    rig = with_history(3)
    ref, seen = clerk(rig)
    tell_all(rig.system, ref, lambda actor: actor.delete_messages(4))
    assert seen[3:] == ["DeleteMessagesFailure"] and rig.events("p") == [1, 2, 3]


def test_a_new_incarnation_has_a_new_writer_id_and_ignores_old_answers():
    def write_and_fail(actor):
        actor.persist("old", actor.note)
        raise ValueError

    rig = new_rig()
    ref, seen = clerk(rig)
    release = rig.journal.hold("write_messages")
    tell_all(rig.system, ref, write_and_fail, persisting("new"))
    release()
    rig.system.run_until_idle()
    assert seen == replayed("old") + ["new"]
    old, new = [write[0][0] for write in calls(rig.journal, "write_messages")]
    assert old.writer_uuid and new.writer_uuid not in ("", old.writer_uuid)


def test_no_snapshot_is_saved_of_a_state_that_may_be_partial():
    class Tidy(SnapshotClerk):
        def post_stop(self):
            self.save_snapshot("partial")

    def refuse(value):
        raise ValueError

    rig = with_history(3, 2)
    for hook in "receive_snapshot", "receive_recover":
        assert is_stopped(rig.system, clerk(rig, Tidy, **{hook: refuse})[0])
    ref, seen = clerk(rig, Tidy)
    tell_all(rig.system, ref, lambda actor: actor.persist(4, refuse))
    assert ("snapshot failed", SnapshotError) in seen
    rig.snapshots.hold("load_snapshot")
    rig.system.stop(ref)
    clerk(rig, Tidy, persistence_id="still recovering")
    rig.system.shutdown()
    saves = calls(rig.snapshots, "save_snapshot")
    # Only the actor that stopped cleanly saved a snapshot.
    assert [metadata.sequence_nr for metadata, _ in saves] == [4]


def test_a_snapshot_after_a_rejection_hides_no_event_that_gets_its_number():
    rig = with_history(1)
    save = lambda actor: actor.save_snapshot("one")  # noqa: E731
    tell_all(rig.system, clerk(rig)[0], persisting({"unencodable"}), save)
    rig.reboot()
    tell_all(rig.system, clerk(rig)[0], persisting("two"))  # It ignores snapshots.
    assert written(rig) == [[2]]
    rig.reboot()
    assert clerk(rig, SnapshotClerk)[1] == [("snapshot", 2, "one")] + replayed("two")


def test_events_can_be_deleted_up_to_a_snapshot_that_followed_a_rejection():
    rig = with_history(1)
    ref, _ = clerk(rig)
    tell_all(rig.system, ref, persisting({0}), lambda actor: actor.save_snapshot("one"))
    tell_all(rig.system, ref, persisting(3), lambda actor: actor.delete_messages(2))
    rig.reboot()
    assert clerk(rig, SnapshotClerk)[1] == [("snapshot", 2, "one")] + replayed(3)


def test_events_that_an_actor_skipped_are_not_replayed_after_its_snapshot():
    rig = with_history(3)
    ref, _ = clerk(rig, recovery=Recovery.none())
    tell_all(rig.system, ref, lambda actor: actor.save_snapshot("fresh"))
    rig.reboot()
    assert clerk(rig, SnapshotClerk)[1] == [("snapshot", 3, "fresh")]


def test_settings_and_criteria_of_the_wrong_type_are_named():
    rig = with_history(1, 1)
    for name, value in ("recovery", Recovery.none), ("retention", 500):
        assert is_stopped(rig.system, clerk(rig, **{name: value})[0])
        assert was_logged(rig, name + " must be a R")
    tell_all(rig.system, clerk(rig)[0], lambda actor: actor.delete_snapshots(5))
    assert was_logged(rig, "5 is not a SnapshotSelectionCriteria")


def test_a_persist_from_an_impossible_state_is_refused_by_the_state_machine():
    def persist_while_recovering(actor):
        actor.base.state = PersistentActorState.Recovering
        actor.persist("a", actor.note)

    rig = new_rig()
    tell_all(rig.system, clerk(rig)[0], persist_while_recovering)
    assert was_logged(rig, "cannot go from Recovering to PersistingEvents")


def test_recovery_none_only_asks_the_journal_actor_for_the_highest_number():
    def noting(request):
        requests.append(type(request))
        send(request)

    rig, requests = new_rig(), []
    store_events(rig, 3)
    journal_actor = rig.system.extension(PersistenceExtensionId).journal_actor
    send, journal_actor.tell_unbounded = journal_actor.tell_unbounded, noting
    ref, seen = clerk(rig, recovery=Recovery.none())
    tell_all(rig.system, ref, lambda actor: actor.note(actor.last_sequence_nr))
    assert (requests, seen) == ([GetHighestSequenceNr], [3])
