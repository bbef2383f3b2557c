"""Two systems on one shared journal of the user's own, which knows only the contract."""

from perdure import Future, ready
from perdure.persistence import MAX_SEQUENCE_NR as MAX
from perdure.persistence import (
    EventsDeleted,
    InMemoryJournal,
    InMemorySnapshotStore,
    JournalError,
    PersistenceExtensionId,
    SequenceMismatch,
    SnapshotError,
    SnapshotSelectionCriteria,
)
from support.actors import is_stopped, new_system, tell_all
from support.persistence import (
    ClaimingJournal,
    FencedJournal,
    SnapshotClerk,
    persisting,
    replayed,
)

LATEST = SnapshotSelectionCriteria.latest()
CHANGES = (
    lambda actor: actor.delete_messages(MAX),
    lambda actor: actor.save_snapshot("changed"),
    lambda actor: actor.delete_snapshot(1),
    lambda actor: actor.delete_snapshots(LATEST),
)


class Reporter(SnapshotClerk):
    """Notes the cause in each response of a store, which is None for a success."""

    def receive_command(self, command):
        if callable(command):
            command(self)
        else:
            self.note(command.cause)

    def on_snapshot_failure(self, error):
        pass


class Member:
    def __init__(self, journal, snapshots, seed):
        self.system = new_system(seed)
        self.system.register_extension(PersistenceExtensionId(journal, snapshots))

    def start(self):
        self.seen = seen = []
        self.ref = self.system.spawn(lambda: Reporter(seen))
        self.system.run_until_idle()

    def tell(self, *commands):
        """Sends the commands, and returns what the actor noted while handling them."""
        self.seen.clear()
        tell_all(self.system, self.ref, *commands)
        return self.seen


def two_members(journal):
    """Two members, of which the first has stored "a" and the second has no actor
    yet."""
    snapshots = InMemorySnapshotStore()
    old, new = Member(journal, snapshots, 1), Member(journal, snapshots, 2)
    old.start()
    assert old.tell(persisting("a")) == ["a"]
    return old, new, snapshots


def payloads(journal):
    return [event.payload for event in journal.replay_messages("p", 1, MAX, MAX).poll()]


def test_a_recovery_fences_off_the_old_writer_before_the_new_one_has_written():
    for journal in FencedJournal(), ClaimingJournal():
        old, new, _ = two_members(journal)
        new.start()
        assert old.tell(persisting("stale")) == [("failed", SequenceMismatch, "stale")]
        assert is_stopped(old.system, old.ref)
        assert new.tell(persisting("b")) == ["b"] and payloads(journal) == ["a", "b"]


def test_a_shared_journal_without_claims_stops_the_actor_that_writes_second():
    journal = InMemoryJournal()
    journal.shared = True
    old, new, _ = two_members(journal)
    new.start()
    assert old.tell(persisting("b")) == ["b"]
    assert new.tell(persisting("c")) == [("failed", SequenceMismatch, "c")]
    assert payloads(journal) == ["a", "b"]


def test_only_the_actor_that_has_the_claim_may_delete_or_save_snapshots():
    journal = FencedJournal()
    old, new, snapshots = two_members(journal)
    new.start()
    new.tell(lambda actor: actor.save_snapshot("kept"))
    refusals = old.tell(*CHANGES)
    assert [type(error) for error in refusals] == [JournalError] + [SnapshotError] * 3
    assert {str(error) for error in refusals} == {"another writer has claimed 'p'"}
    assert payloads(journal) == ["a"]
    assert snapshots.load_snapshot("p", LATEST).poll().data == "kept"
    assert new.tell(*CHANGES) == [None] * 4
    assert (payloads(journal), snapshots.load_snapshot("p", LATEST).poll()) == (
        [],
        None,
    )


def test_a_journal_without_claimed_by_lets_its_actor_delete_and_save_snapshots():
    journal = ClaimingJournal()
    assert two_members(journal)[0].tell(*CHANGES) == [None] * 4
    assert payloads(journal) == []


def test_a_deletion_spares_the_events_of_a_successor_that_claims_after_the_check():
    journal, answer = FencedJournal(), Future()
    old, new, _ = two_members(journal)
    old_writer = journal.claims["p"]
    journal.claimed_by = lambda persistence_id: answer
    assert old.tell(CHANGES[0]) == []
    new.start()
    new.tell(persisting("b"))
    answer.set_result(old_writer)
    old.system.run_until_idle()
    assert old.seen == [None] and payloads(journal) == ["b"]


def test_a_recovery_fails_if_the_old_writer_deletes_events_after_the_claim():
    def load_after_a_deletion(persistence_id, criteria):
        journal.delete_messages_to("p", 1)
        return ready(None)

    journal = FencedJournal()
    _, new, snapshots = two_members(journal)
    snapshots.load_snapshot = load_after_a_deletion
    new.start()
    assert [type(error) for error in new.seen] == [EventsDeleted]


def test_a_snapshot_is_saved_although_a_successor_in_the_same_system_has_claimed():
    def claimed_by_later(persistence_id):
        yield from gate
        return journal.claims[persistence_id]

    journal, gate = FencedJournal(), Future()
    member = two_members(journal)[0]
    first_writer = journal.claims["p"]
    journal.claimed_by = lambda persistence_id: Future(claimed_by_later(persistence_id))
    member.tell(lambda actor: (actor.save_snapshot("last"), actor.stop()))
    member.start()
    assert journal.claims["p"] != first_writer
    gate.set_result(None)
    member.system.run_until_idle()
    assert member.seen == [("snapshot", 1, "last")]


def test_a_claimed_by_that_hangs_fails_the_snapshot_at_the_journals_timeout():
    journal = FencedJournal()
    journal.call_timeout_ms = 500
    member = two_members(journal)[0]
    journal.claimed_by = lambda persistence_id: Future()
    assert member.tell(CHANGES[1]) == []
    member.system.run_for(500)
    (error,) = member.seen
    assert "claimed_by" in str(error) and "took over 500 ms" in str(error)


def test_a_recovery_reads_a_shared_journal_in_batches_that_may_be_short():
    def replay_batch(persistence_id, first, last, most):
        firsts.append(first)
        return FencedJournal.replay_batch(journal, persistence_id, first, last, most)

    journal, firsts = FencedJournal(), []
    old, new, _ = two_members(journal)
    old.tell(persisting("b", "c"))
    journal.replay_batch = replay_batch
    new.start()
    assert new.seen == replayed("a", "b", "c") and firsts == [1, 2, 3]
