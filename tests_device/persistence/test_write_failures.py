from perdure import RESTART, RESUME, DeadLetter, OneForOne, backoff_on_stop
from perdure.persistence import (
    JournalError,
    JournalFull,
    PersistentActor,
    SequenceMismatch,
    SnapshotError,
    WriteRejected,
)
from support.actors import child_of, is_stopped, puppet, subscriber, tell_all
from support.persistence import (
    Clerk,
    SnapshotClerk,
    clerk,
    new_rig,
    persisting,
    records,
    replayed,
    was_logged,
    written,
)


def supervised(rig, directive):
    parent, seen = puppet(rig.system, strategy=OneForOne(lambda error: directive))
    return child_of(rig.system, parent, lambda: Clerk(seen)), seen


def explode(event):
    raise ValueError("oops")


def test_a_failure_is_reported_once_and_stops_the_actor_unsupervised():
    rig = new_rig()
    ref, seen = supervised(rig, RESTART)
    letters = subscriber(rig.system, DeadLetter)
    rig.journal.fail("write_messages", JournalError("broken"))
    tell_all(rig.system, ref, persisting("a", "b"), "next")
    assert seen == [("failed", JournalError, "a")] and is_stopped(rig.system, ref)
    assert was_logged(rig, ref.path, "may not have stored event 1", "broken")
    assert "next" in [letter.message for letter in letters.take()]


def test_a_write_that_hangs_fails_after_10_s():
    rig = new_rig()
    ref, seen = clerk(rig)
    rig.journal.hold("write_messages")
    ref.tell(persisting("a"))
    rig.system.run_for(9999)
    assert seen == []
    rig.system.run_for(1)
    assert seen == [("failed", JournalError, "a")] and is_stopped(rig.system, ref)
    assert was_logged(rig, "write_messages for 'p' took over 10000 ms")


def test_a_write_that_runs_out_of_heap_is_stored_once_whether_or_not_it_had_been():
    for applied in False, True:
        rig = new_rig()
        ref, seen = clerk(rig)
        rig.journal.fail("write_messages", MemoryError(), applied=applied)
        tell_all(rig.system, ref, persisting("a"), persisting("b"))
        rig.system.run_for(10)
        assert seen == rig.events("p") == ["a", "b"]


def test_backoff_brings_back_an_actor_whose_acknowledgement_was_lost():
    rig, seen = new_rig(), []
    ref = rig.spawn(backoff_on_stop(lambda: Clerk(seen), 100, 1000, 0))
    rig.journal.fail("write_messages", JournalError("lost"), applied=True)
    ref.tell(persisting("a"))
    rig.system.run_for(100)
    tell_all(rig.system, ref, persisting("b"))
    assert seen == [("failed", JournalError, "a")] + replayed("a") + ["b"]


def test_a_second_writer_is_fenced_off_and_the_journal_stays_linear():
    rig = new_rig()
    ref, seen = clerk(rig)
    rig.wait(rig.journal.store.write_messages(records(1, 1)))
    tell_all(rig.system, ref, persisting("late"))
    assert seen == [("failed", SequenceMismatch, "late")] and rig.events("p") == [1]


def test_a_rejection_replaces_the_handler_and_its_number_stays_used():
    rig = new_rig()
    ref, seen = clerk(rig)
    tell_all(rig.system, ref, persisting("a"))
    rig.journal.fail("write_messages", JournalFull("no room"))
    tell_all(rig.system, ref, persisting("b"), persisting("c"))
    assert seen == ["a", ("rejected", JournalFull, "b"), "c"]
    assert written(rig) == [[1], [2], [3]]
    rig.reboot()
    assert clerk(rig)[1] == replayed("a", "c")


def test_an_unencodable_event_is_rejected_in_its_turn_with_its_whole_write():
    bad = {1, 2}

    def command(actor):
        actor.persist("a", actor.note)
        actor.persist_all(["b", bad], actor.note)
        actor.persist("c", actor.note)
        actor.note("no exception")

    rig = new_rig()
    ref, seen = clerk(rig)
    tell_all(rig.system, ref, command)
    rejections = [("rejected", WriteRejected, event) for event in ("b", bad)]
    assert seen == ["no exception", "a"] + rejections + ["c"]
    assert written(rig) == [[1], [4]]


def test_by_default_a_rejection_is_logged_with_the_actor_and_the_cause():
    class Plain(PersistentActor):
        persistence_id = "p"

        def receive_command(self, command):
            self.persist(command, self.reply)

    rig = new_rig()
    ref = rig.spawn(Plain, "meter")
    ref.tell({1})
    assert rig.ask(ref, "fine") == "fine"
    assert was_logged(rig, "/user/meter did not store event 1", "type set")


def test_what_is_stored_is_fixed_at_the_call_and_the_handler_gets_the_original():
    event, state = ["a"], {"litres": [1]}

    def command(actor):
        actor.save_snapshot(state)
        actor.persist(event, lambda given: actor.note(given is event))
        event.append("later")
        state["litres"].append(2)

    rig = new_rig()
    ref, seen = clerk(rig)
    tell_all(rig.system, ref, command)
    assert True in seen
    assert rig.journal.calls[-1][1][0][0].payload == ["a"]
    rig.reboot()
    seen = clerk(rig, SnapshotClerk)[1]
    assert seen == [("snapshot", 0, {"litres": [1]})] + replayed(["a"])


def test_an_unencodable_snapshot_is_a_failure_that_stops_nothing():
    rig = new_rig()
    ref, seen = clerk(rig)
    tell_all(rig.system, ref, lambda actor: actor.save_snapshot({1}))
    assert seen == [("snapshot failed", SnapshotError), "SaveSnapshotFailure"]
    assert not is_stopped(rig.system, ref)


def test_resume_keeps_the_handlers_of_a_command_or_handler_that_raised():
    def command(actor):
        actor.persist("a", explode)
        actor.persist("b", actor.note)
        raise ValueError

    rig = new_rig()
    ref, seen = supervised(rig, RESUME)
    tell_all(rig.system, ref, command, "next")
    assert seen == ["b", "next"] and rig.events("p") == ["a", "b"]


def test_a_handler_that_raises_is_logged_and_its_event_is_replayed():
    rig = new_rig()
    ref, seen = clerk(rig, name="meter")
    tell_all(rig.system, ref, lambda actor: actor.persist("a", explode), "next")
    assert seen == replayed("a") + ["next"]
    assert was_logged(rig, "/user/meter failed", "oops")


def test_restart_drops_pending_handlers_and_batches_behind_the_write_in_flight():
    rig = new_rig()
    ref, seen = supervised(rig, RESTART)
    release = rig.journal.hold("write_messages")
    for event in "in flight", "waiting":
        ref.tell(lambda actor, event=event: actor.persist_async(event, actor.note))
    tell_all(rig.system, ref, ValueError(), persisting("after"))
    release()
    rig.system.run_until_idle()
    assert seen == replayed("in flight") + ["after"]
    assert written(rig) == [[1], [2]]
