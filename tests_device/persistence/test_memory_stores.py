from perdure import PENDING
from perdure.persistence import (
    InMemoryJournal,
    InMemorySnapshotStore,
    Journal,
    SnapshotStore,
)
from perdure.testkit import check_journal, check_snapshot_store


def at_once(future):
    assert future.poll() is not PENDING
    return future.poll()


def test_the_journal_conforms_and_every_future_is_ready():
    assert isinstance(InMemoryJournal(), Journal)
    assert check_journal(InMemoryJournal, at_once) >= 10


def test_the_snapshot_store_conforms_and_every_future_is_ready():
    assert isinstance(InMemorySnapshotStore(), SnapshotStore)
    assert check_snapshot_store(InMemorySnapshotStore, at_once) >= 9
