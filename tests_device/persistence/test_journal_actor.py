from perdure import Actor, Future, ready
from perdure.persistence import MAX_SEQUENCE_NR as MAX
from perdure.persistence import (
    DeleteMessagesFailure,
    DeleteMessagesSuccess,
    DeleteMessagesTo,
    GetHighestSequenceNr,
    HighestSequenceNr,
    JournalError,
    LoopMessageSuccess,
    PersistenceExtensionId,
    PersistentRepr,
    RecoverySuccess,
    ReplayedMessage,
    ReplayMessages,
    ReplayMessagesFailure,
    SequenceMismatch,
    WriteMessageFailure,
    WriteMessageRejected,
    WriteMessages,
    WriteMessagesFailed,
    WriteMessagesSuccessful,
    WriteMessageSuccess,
    WriteRejected,
)
from support.checks import raises
from support.persistence import calls, new_rig, records, store_events, written


class Bench:
    def __init__(self):
        self.rig = new_rig()
        self.probe = self.rig.probe()
        self.actor = self.rig.system.extension(PersistenceExtensionId).journal_actor

    def send(self, kind, *arguments, **more):
        self.actor.tell(kind(*arguments, sender=self.probe.ref, **more))
        return self.probe.take()

    def replay(self, first, last=MAX, most=MAX, name="p"):
        answers = self.send(ReplayMessages, name, first, last, most)
        assert kinds(answers) == [ReplayedMessage] * len(answers[1:]) + [
            RecoverySuccess
        ]
        events = [answer.persistent.payload for answer in answers[:-1]]
        return events, answers[-1].highest_sequence_nr


def kinds(answers):
    return [type(answer) for answer in answers]


def with_five():
    bench = Bench()
    writes = [records(1, 1), records(2, 2), records(3, 3), records(4, 5)]
    bench.send(WriteMessages, "p", writes)
    return bench


def test_a_replay_keeps_to_its_bounds_and_always_reports_the_highest_number():
    bench = with_five()
    for bounds, events in (
        ((1, MAX, MAX), [1, 2, 3, 4, 5]),
        ((0, MAX, MAX), [1, 2, 3, 4, 5]),
        ((3, MAX, MAX), [3, 4, 5]),
        ((1, 3, MAX), [1, 2, 3]),
        ((1, MAX, 3), [1, 2, 3]),
        ((2, 3, MAX), [2, 3]),
        ((2, 5, 2), [2, 3]),
        ((2, 2, MAX), [2]),
        ((2, 4, 1), [2]),
        ((2, 4, 0), []),
        ((3, 2, MAX), []),
    ):
        assert bench.replay(*bounds) == (events, 5), bounds
    assert bench.replay(1, name="unknown") == ([], 0)


def test_a_deletion_is_answered_once_and_leaves_the_highest_number_unchanged():
    bench = with_five()
    (answer,) = bench.send(DeleteMessagesTo, "p", 3)
    assert type(answer) is DeleteMessagesSuccess and answer.to_sequence_nr == 3
    for first in 0, 1, 3, 4:
        assert bench.replay(first) == ([4, 5], 5)
    assert [bench.replay(1, last)[0] for last in (2, 3, 4)] == [[], [], [4]]
    bench.send(DeleteMessagesTo, "p", MAX)
    assert bench.replay(1) == ([], 5)
    (answer,) = bench.send(GetHighestSequenceNr, "p", 0)
    assert type(answer) is HighestSequenceNr and answer.highest_sequence_nr == 5


def test_a_write_is_answered_as_a_whole_and_then_entry_by_entry():
    bench = Bench()
    entries = [records(1, 2), "deferred", records(3, 3)]
    answers = bench.send(WriteMessages, "p", entries, instance_id=9)
    stored, looped = WriteMessageSuccess, LoopMessageSuccess
    assert kinds(answers) == [WriteMessagesSuccessful, stored, stored, looped, stored]
    assert answers[0].highest_sequence_nr == 3 and answers[3].message == "deferred"
    assert [answers[at].persistent for at in (1, 2, 4)] == records(1, 3)
    assert {answer.instance_id for answer in answers} == {9}
    assert written(bench.rig) == [[1, 2, 3]]


def test_after_a_rejection_merged_writes_are_retried_singly_and_later_ones_are_stored():
    bench = with_five()
    entries = [records(6, 6), [PersistentRepr("p", 7, object())], records(8, 8)]
    whole, *each = bench.send(WriteMessages, "p", entries, after=5)
    assert type(whole) is WriteMessagesSuccessful and whole.highest_sequence_nr == 8
    stored, rejected = WriteMessageSuccess, WriteMessageRejected
    assert kinds(each) == [stored, rejected, stored]
    assert isinstance(each[1].cause, WriteRejected)
    assert written(bench.rig)[1:] == [[6, 7, 8], [6], [7], [8]]
    afters = [after for _, after in calls(bench.rig.journal, "write_messages")]
    assert afters[1:] == [5, 5, 6, 6]
    assert bench.replay(5) == ([5, 6, 8], 8)


def test_a_write_out_of_sequence_fails_for_every_entry():
    bench = with_five()
    answers = bench.send(WriteMessages, "p", [records(7, 8), "deferred"])
    failure = WriteMessageFailure
    assert kinds(answers) == [WriteMessagesFailed, failure, failure, LoopMessageSuccess]
    assert all(type(answer.cause) is SequenceMismatch for answer in answers[:3])
    assert bench.replay(5) == ([5], 5)


def test_each_failing_request_gets_its_failure():
    bench, error = with_five(), JournalError("broken")
    for method, request, kind in (
        ("replay_messages", (ReplayMessages, "p", 1, MAX, MAX), ReplayMessagesFailure),
        ("highest_sequence_nr", (GetHighestSequenceNr, "p", 0), ReplayMessagesFailure),
        ("delete_messages_to", (DeleteMessagesTo, "p", 2), DeleteMessagesFailure),
    ):
        bench.rig.journal.fail(method, error)
        (answer,) = bench.send(*request)
        assert type(answer) is kind and answer.cause is error
    assert answer.to_sequence_nr == 2 and bench.replay(1)[0] == [1, 2, 3, 4, 5]


def test_the_next_batch_is_fetched_only_once_the_last_was_handled():
    class Reader(Actor):
        def receive(self, answer):
            fetched.append(len(calls(bench.rig.journal, "replay_messages")))

    bench, fetched = Bench(), []
    store_events(bench.rig, 40)
    bench.actor.tell(ReplayMessages("p", 1, MAX, MAX, bench.rig.spawn(Reader)))
    bench.rig.system.run_until_idle()
    assert fetched == [1] * 16 + [2] * 16 + [3] * 9


def test_a_replay_ends_when_its_requester_stops():
    class Quitter(Actor):
        def receive(self, answer):
            self.stop()

    bench = Bench()
    store_events(bench.rig, 100)
    bench.actor.tell(ReplayMessages("p", 1, MAX, MAX, bench.rig.spawn(Quitter)))
    assert kinds(bench.send(GetHighestSequenceNr, "p", 0)) == [HighestSequenceNr]
    assert len(calls(bench.rig.journal, "replay_messages")) == 1


def test_one_ids_requests_wait_for_each_other_and_other_ids_do_not():
    bench = Bench()
    release = bench.rig.journal.hold("write_messages")
    assert bench.send(WriteMessages, "p", [records(1, 1)]) == []
    assert bench.send(GetHighestSequenceNr, "p", 0) == []
    assert len(bench.send(WriteMessages, "q", [records(1, 1, "q")])) == 2
    release()
    answers = bench.probe.take()
    assert kinds(answers[1:]) == [WriteMessageSuccess, HighestSequenceNr]
    assert answers[2].highest_sequence_nr == 1


def test_a_pending_future_is_polled_when_it_can_advance_and_never_in_a_spin():
    def highest(name):
        for _ in range(3):
            polled_ms.append(bench.rig.toolbox.now_ms())
            yield
        yield from gate
        polled_ms.append(bench.rig.toolbox.now_ms())
        return 7

    bench, gate, polled_ms = Bench(), Future(), []
    bench.rig.journal.store.highest_sequence_nr = lambda name: Future(highest(name))
    assert bench.send(GetHighestSequenceNr, "p", 0) == []
    bench.rig.system.run_for(5000)
    gate.set_result(None)
    assert bench.probe.take()[0].highest_sequence_nr == 7
    assert polled_ms == [0, 1, 2, 5000]


def test_a_store_that_hangs_raises_or_returns_no_future_is_named():
    def raising(name):
        raise OSError(5)

    for method, text in (
        (lambda name: Future(), "took over 10000 ms"),
        (raising, "raised OSError"),
        (lambda name: 3, "returned int instead of a Future"),
    ):
        bench = Bench()
        bench.rig.journal.store.highest_sequence_nr = method
        bench.actor.tell(GetHighestSequenceNr("p", 0, bench.probe.ref))
        bench.rig.system.run_for(10_000)
        (answer,) = bench.probe.take()
        assert type(answer.cause) is JournalError
        assert "highest_sequence_nr for 'p' " + text in str(answer.cause)


def test_a_replay_fails_if_the_journal_gives_events_out_of_order():
    bench = with_five()
    backwards = list(reversed(records(1, 2)))
    bench.rig.journal.store.replay_messages = lambda *bounds: ready(backwards)
    answers = bench.send(ReplayMessages, "p", 1, MAX, MAX)
    assert "out of turn" in str(answers[-1].cause)


def test_ctrl_c_inside_a_store_gets_out_and_the_request_is_still_answered():
    def interrupted(name):
        yield
        raise KeyboardInterrupt

    bench = with_five()
    bench.rig.journal.store.highest_sequence_nr = lambda name: Future(interrupted(name))
    bench.send(GetHighestSequenceNr, "p", 0)
    with raises(KeyboardInterrupt):
        bench.rig.system.run_for(10)
    (answer,) = bench.probe.take()
    assert type(answer.cause) is JournalError and "interrupted" in str(answer.cause)
    assert kinds(bench.send(DeleteMessagesTo, "p", 1)) == [DeleteMessagesSuccess]


def test_at_most_1024_requests_wait_for_one_id():
    bench = Bench()
    bench.rig.journal.hold("highest_sequence_nr")
    for _ in range(1024):
        assert bench.send(GetHighestSequenceNr, "p", 0) == []
    (answer,) = bench.send(GetHighestSequenceNr, "p", 0)
    assert "1024 requests waiting" in str(answer.cause)
