from perdure import Actor, Failure
from perdure.persistence import (
    CaughtUp,
    EventsDeleted,
    JournalError,
    PersistenceError,
    follow,
    persistence_ids,
)
from support.checks import raises
from support.persistence import Tally, calls, feed, new_rig, store_events, tally


def stream(probe):
    return [
        "caught up at %d" % item.sequence_nr if type(item) is CaughtUp else item.payload
        for item in probe.take()
    ]


def test_the_ids_are_listed_in_order_also_those_without_events_left():
    rig = new_rig()
    assert rig.wait(persistence_ids(rig.system)) == []
    for name in "valve", "meter":
        store_events(rig, 1, name)
    rig.wait(rig.journal.store.delete_messages_to("valve", 1))
    assert rig.wait(persistence_ids(rig.system)) == ["meter", "valve"]
    rig.journal.fail("persistence_ids", JournalError("broken"))
    with raises(JournalError, "broken"):
        rig.wait(persistence_ids(rig.system))


def test_a_follower_gets_what_is_stored_and_then_what_is_new():
    rig = new_rig()
    ref, probe = tally(rig), rig.probe()
    feed(rig, ref, 1, 40)
    follow(rig.system, "p", probe.ref, from_sequence_nr=3)
    assert stream(probe) == list(range(3, 41)) + ["caught up at 40"]
    feed(rig, ref, 41, 42)
    assert stream(probe) == [41, 42]
    before = len(rig.journal.calls), rig.journal.calls[-1]
    rig.system.run_for(600_000)
    assert (len(rig.journal.calls), rig.journal.calls[-1]) == before


def test_no_event_is_missed_or_repeated_while_writes_race_with_reads():
    for delay_ms in 0, 1, 3, 7:
        rig = new_rig()
        ref, probe = tally(rig, 5, 1), rig.probe()
        rig.journal.delay("replay_messages", delay_ms, times=1000)
        follow(rig.system, "p", probe.ref)
        for number in range(1, 61):
            ref.tell(number)
            rig.system.run_for(number % 4)
        rig.system.run_for(1000)
        events = [item for item in stream(probe) if type(item) is int]
        assert events == list(range(1, 61)) and rig.events("p") == []


def test_a_follower_that_is_not_live_ends_when_it_has_caught_up():
    rig = new_rig()
    store_events(rig, 2)
    probe = rig.probe()
    follower = follow(rig.system, "p", probe.ref, live=False)
    assert stream(probe) == [1, 2, "caught up at 2"] and not follower.tell("alive?")


def test_a_follower_ends_when_it_or_its_subscriber_is_stopped():
    rig = new_rig()
    ref, probe, leaver = tally(rig), rig.probe(), rig.probe()
    cancelled = follow(rig.system, "p", probe.ref)
    orphaned = follow(rig.system, "p", leaver.ref)
    probe.expect(CaughtUp)
    rig.system.stop(cancelled)
    rig.system.stop(leaver.ref)
    feed(rig, ref, 1, 1)
    assert probe.take() == [] and not orphaned.tell("alive?")


def test_a_follower_goes_no_faster_than_its_subscriber_and_retention_waits_for_it():
    rig = new_rig()
    ref = tally(rig, 10, 1)
    release = rig.journal.hold("write_messages")
    busy = rig.spawn(lambda: Tally(None, "busy"), mailbox_size=4)
    busy.tell("held")
    follow(rig.system, "p", busy)
    feed(rig, ref, 1, 50)
    assert rig.events("p") == list(range(1, 51))
    assert len(calls(rig.journal, "replay_messages")) <= 1
    rig.system.stop(busy)
    release()
    feed(rig, ref, 51, 60)
    assert rig.events("p") == []


def test_a_journal_that_fails_ends_the_stream_with_the_failure():
    rig, error = new_rig(), JournalError("broken")
    store_events(rig, 1)
    probe = rig.probe()
    rig.journal.fail("replay_messages", error)
    follower = follow(rig.system, "p", probe.ref)
    (failure,) = probe.take()
    assert type(failure) is Failure and failure.error is error
    assert not follower.tell("alive?")


def test_follow_refuses_bad_arguments():
    rig = new_rig()
    with raises(PersistenceError, "persistence_id"):
        follow(rig.system, " ", rig.probe().ref)
    with raises(TypeError, "ref"):
        follow(rig.system, "p", print)


def test_events_deleted_before_their_turn_end_the_stream_with_a_failure():
    class Overtaken(Actor):
        def receive(self, message):
            rig.journal.store.delete_messages_to("p", 30)
            seen.append(message)

    rig, seen = new_rig(), []
    store_events(rig, 40)
    follow(rig.system, "p", rig.spawn(Overtaken))
    rig.system.run_until_idle()
    assert [event.sequence_nr for event in seen[:-1]] == list(range(1, 17))
    assert type(seen[-1].error) is EventsDeleted and seen[-1].error.deleted_to == 30
