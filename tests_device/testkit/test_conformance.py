from perdure import Future, failed, ready
from perdure.persistence import (
    InMemoryJournal,
    InMemorySnapshotStore,
    PersistentRepr,
    SnapshotSelectionCriteria,
)
from perdure.testkit import check_journal, check_snapshot_store
from support.checks import raises
from support.persistence import ClaimingJournal, FencedJournal


class IgnoresMax(InMemoryJournal):
    def replay_messages(self, persistence_id, first, last, max):
        return super().replay_messages(persistence_id, first, last, 1000)


class ForgetsTheHighest(InMemoryJournal):
    def highest_sequence_nr(self, persistence_id):
        rows = self._rows.get(persistence_id)
        return ready(rows[-1][0] if rows else 0)


class AdmitsASecondWriter(InMemoryJournal):
    def write_messages(self, messages, after=None):
        highest = self._highest(messages[0].persistence_id) if messages else None
        return super().write_messages(messages, highest)


class WritesInPieces(InMemoryJournal):
    def write_messages(self, messages, after=None):
        if len(messages) > 1 and messages[1].sequence_nr == messages[0].sequence_nr + 1:
            first = super().write_messages(messages[:1], after)
            return first if first._error else super().write_messages(messages[1:])
        return super().write_messages(messages, after)


class DropsTheWriter(InMemoryJournal):
    def write_messages(self, messages, after=None):
        bare = [
            PersistentRepr(m.persistence_id, m.sequence_nr, m.payload) for m in messages
        ]
        return super().write_messages(bare, after)


class FoldsCase(InMemoryJournal):
    def replay_messages(self, persistence_id, first, last, max):
        return super().replay_messages(persistence_id.lower(), first, last, max)


class Raises(InMemoryJournal):
    def write_messages(self, messages, after=None):
        return ready(super().write_messages(messages, after).poll())


class ReturnsNoFuture(InMemoryJournal):
    def deleted_to(self, persistence_id):
        return 0


def test_the_journal_suite_names_the_rule_that_a_store_breaks():
    for store, text in (
        (IgnoresMax, "a replay keeps to its bounds"),
        (ForgetsTheHighest, "the highest number outlives deletion"),
        (AdmitsASecondWriter, "a write out of sequence stores nothing"),
        (WritesInPieces, "an unencodable event rejects its whole write"),
        (DropsTheWriter, "an event comes back as it was"),
        (FoldsCase, "ids are any text"),
        (Raises, "not through a future"),
        (ReturnsNoFuture, "not a Future"),
    ):
        with raises(AssertionError, text):
            check_journal(store)


class IgnoresClaims(FencedJournal):
    def write_messages(self, messages, after=None):
        return InMemoryJournal.write_messages(self, messages, after)


class ClaimsButIsNotShared(FencedJournal):
    shared = False


class ForgetsClaimsOnDeletion(FencedJournal):
    def delete_messages_to(self, persistence_id, to_sequence_nr):
        self.claims.pop(persistence_id, None)
        return super().delete_messages_to(persistence_id, to_sequence_nr)


class GivesEmptyBatches(FencedJournal):
    def replay_batch(self, persistence_id, first, last, max):
        return ready([])


def test_the_journal_suite_checks_the_fencing_that_a_shared_journal_offers():
    assert check_journal(FencedJournal) == check_journal(ClaimingJournal)
    for store, text in (
        (IgnoresClaims, "a claim fences off every other writer"),
        (ClaimsButIsNotShared, "shared, without which no recovery claims"),
        (ForgetsClaimsOnDeletion, "claimed by gives the latest claim"),
        (GivesEmptyBatches, "a batch is the start of its replay"),
    ):
        with raises(AssertionError, text):
            check_journal(store)


class ChoosesByTime(InMemorySnapshotStore):
    def load_snapshot(self, persistence_id, criteria):
        saved = self._saved.get(persistence_id, {})
        times = [saved[n][0] for n in self._matching(persistence_id, criteria)] or [0]
        newest = SnapshotSelectionCriteria(criteria.max_sequence_nr, max(times))
        newest.min_timestamp = max(times)
        return super().load_snapshot(persistence_id, newest)


class DeletesByNumberAlone(InMemorySnapshotStore):
    def delete_snapshots(self, persistence_id, criteria):
        loose = SnapshotSelectionCriteria(criteria.max_sequence_nr)
        return super().delete_snapshots(persistence_id, loose)


class IsSmall(InMemorySnapshotStore):
    def save_snapshot(self, metadata, data):
        if len(repr(data)) > 4096:
            return failed(OSError(28))
        return super().save_snapshot(metadata, data)


def test_the_snapshot_suite_names_the_rule_that_a_store_breaks():
    for store, text in (
        (ChoosesByTime, "chosen by number not by time"),
        (DeletesByNumberAlone, "bulk deletion keeps to its criteria"),
        (IsSmall, "a snapshot comes back as it was"),
    ):
        with raises(AssertionError, text):
            check_snapshot_store(store)


def test_the_suites_accept_a_store_whose_futures_stay_pending_for_a_while():
    class Slow(InMemoryJournal):
        def deleted_to(self, persistence_id):
            def steps():
                yield
                return self._deleted_to.get(persistence_id, 0)

            return Future(steps())

    assert check_journal(Slow) == check_journal(InMemoryJournal)
