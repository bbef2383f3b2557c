"""What follows a MemoryError in a store or a hook. A real full heap is tested in
micropython_only/test_shortage_of_heap.py."""

from perdure import Future, backoff_on_stop, codec
from perdure.persistence import (
    JournalError,
    PersistentRepr,
    SequenceMismatch,
    WriteRejected,
    persistence_ids,
)
from support.actors import is_stopped, tell_all
from support.checks import raises
from support.persistence import (
    Clerk,
    calls,
    clerk,
    new_rig,
    persisting,
    replayed,
    store_events,
    was_logged,
)


def test_a_write_that_never_finds_heap_is_rejected_and_the_actor_goes_on():
    rig = new_rig()
    ref, seen = clerk(rig)
    rig.journal.fail("write_messages", MemoryError(), times=11)
    tell_all(rig.system, ref, persisting("huge"), persisting("small"))
    rig.system.run_for(21_000)
    assert seen == [("rejected", WriteRejected, "huge"), "small"]
    assert rig.events("p") == ["small"]


def test_a_write_to_a_shared_journal_that_never_finds_heap_restarts_the_actor():
    rig = new_rig()
    rig.journal.store.shared = True
    ref, seen = clerk(rig)
    tell_all(rig.system, ref, persisting("a"))
    rig.journal.fail("write_messages", MemoryError(), times=11)
    tell_all(rig.system, ref, persisting("huge"), persisting("b"))
    rig.system.run_for(21_000)
    assert seen == ["a", ("failed", MemoryError, "huge"), ("replayed", "a"), "b"]


def test_an_interrupted_write_waits_until_there_is_heap_to_learn_its_outcome():
    rig = new_rig()
    ref, seen = clerk(rig)
    rig.journal.fail("write_messages", MemoryError(), applied=True)
    rig.journal.fail("highest_sequence_nr", MemoryError(), times=40)
    tell_all(rig.system, ref, persisting("a"))
    rig.system.run_for(60_000)
    assert seen == rig.events("p") == ["a"]
    assert len(calls(rig.journal, "write_messages")) <= 1


def test_another_writers_event_is_not_taken_for_the_interrupted_one():
    rig = new_rig()
    ref, seen = clerk(rig)
    rig.journal.fail("write_messages", MemoryError())
    tell_all(rig.system, ref, persisting("mine"))
    rig.wait(rig.journal.store.write_messages([PersistentRepr("p", 1, "theirs")]))
    rig.system.run_for(1000)
    assert seen[0] == ("failed", SequenceMismatch, "mine")
    assert rig.events("p") == ["theirs"]


def test_a_replay_that_runs_out_of_heap_goes_on_where_it_was_in_smaller_batches():
    rig = new_rig()
    store_events(rig, 40)
    release = rig.journal.hold("replay_messages")
    rig.journal.fail("replay_messages", MemoryError())
    seen = clerk(rig)[1]
    release()
    rig.system.run_for(10)
    assert seen == replayed(*range(1, 41))
    asked = [(call[1], call[3]) for call in calls(rig.journal, "replay_messages")]
    assert asked == [(1, 16), (17, 16), (17, 8), (25, 8), (33, 8)]


class Hungry(Clerk):
    def receive_recover(self, event):
        self.seen.append(event)
        if len(self.seen) <= self.failures:
            raise MemoryError


def test_a_recovery_that_runs_out_of_heap_is_begun_again_and_commands_wait():
    rig = new_rig()
    store_events(rig, 1)
    ref, seen = clerk(rig, Hungry, failures=3)
    ref.tell("command")
    rig.system.run_for(70)
    assert seen == [1, 1, 1, 1, "command"] and len(rig.toolbox.logged) == 1


def test_a_recovery_that_never_fits_stops_the_actor_in_the_end():
    rig = new_rig()
    store_events(rig, 1)
    ref, seen = clerk(rig, Hungry, failures=100)
    rig.system.run_for(21_000)
    assert seen[:-1] == [1] * 12 and isinstance(seen[-1], MemoryError)
    assert is_stopped(rig.system, ref) and was_logged(rig, "could not recover")


def test_an_event_that_there_is_no_heap_to_encode_is_rejected():
    class Bulky:
        def __getattr__(self, name):
            raise MemoryError

    codec.register(Bulky, "test.bulky", fields=("size",))
    rig, seen, event = new_rig(), [], Bulky()
    ref = rig.spawn(backoff_on_stop(lambda: Clerk(seen), 100, 1000))
    tell_all(rig.system, ref, persisting(event), persisting("b"))
    assert seen == [("rejected", WriteRejected, event), "b"]


def test_a_hanging_call_times_out_although_waiting_for_it_lacked_heap_until_then():
    class Hanging(Future):
        def listen(self, listener):
            if rig.toolbox.now_ms() <= 10_000:
                raise MemoryError
            return super().listen(listener)

    rig = new_rig()
    rig.journal.store.persistence_ids = Hanging
    listing = persistence_ids(rig.system)
    rig.system.run_for(11_000)
    with raises(JournalError, "took over 10000 ms"):
        listing.poll()
