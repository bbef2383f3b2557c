"""The rules that every snapshot store keeps."""

from perdure.persistence.errors import SnapshotError
from perdure.persistence.values import SnapshotMetadata
from perdure.persistence.values import SnapshotSelectionCriteria as Criteria
from perdure.testkit.conformance import (
    AWKWARD_IDS,
    VALUES,
    expect,
    expect_failure,
    run_suite,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.persistence.stores import SnapshotStore
    from perdure.testkit.conformance import Subject, Wait


def check_snapshot_store(
    make_store: "Callable[[], SnapshotStore]", wait: "Wait | None" = None
) -> int:
    """Like `check_journal`, for a snapshot store."""
    return run_suite(_RULES, make_store, wait)


def _time(number: int) -> int:
    return 1_700_000_000_000 + 10 * number


def _save_five(store: "Subject") -> None:
    for number in range(11, 16):
        store.save_snapshot(SnapshotMetadata("p", number, _time(number)), number)


def _expect_load(store: "Subject", criteria: Criteria, number: "int | None") -> None:
    snapshot = store.load_snapshot("p", criteria)
    what = "loading numbers %d to %d, timestamps %d to %d," % (
        criteria.min_sequence_nr,
        criteria.max_sequence_nr,
        criteria.min_timestamp,
        criteria.max_timestamp,
    )
    expect(snapshot and snapshot.data, number, what)
    if number is not None:
        expect(snapshot.metadata, SnapshotMetadata("p", number, _time(number)), what)


def _latest(store: "Subject", name: str = "p") -> "Any":
    return store.load_snapshot(name, Criteria.latest())


def loading_takes_the_highest_match(store: "Subject") -> None:
    _expect_load(store, Criteria.latest(), None)
    _save_five(store)
    _expect_load(store, Criteria.latest(), 15)
    _expect_load(store, Criteria(13), 13)
    _expect_load(store, Criteria(13, _time(13)), 13)
    _expect_load(store, Criteria(max_timestamp=_time(12)), 12)
    for criteria in (
        Criteria.none(),
        Criteria(7),
        Criteria(max_timestamp=_time(10)),
        Criteria(min_sequence_nr=16),
        Criteria(13, min_timestamp=_time(14)),
    ):
        _expect_load(store, criteria, None)


def the_latest_is_chosen_by_number_not_by_time(store: "Subject") -> None:
    store.save_snapshot(SnapshotMetadata("p", 2, 1), "second")
    store.save_snapshot(SnapshotMetadata("p", 1, _time(1)), "first")
    expect(_latest(store).data, "second")


def one_snapshot_can_be_deleted(store: "Subject") -> None:
    _save_five(store)
    store.delete_snapshot(SnapshotMetadata("p", 13, 0))
    _expect_load(store, Criteria(13), 12)
    store.delete_snapshot(SnapshotMetadata("p", 15, _time(14)))
    _expect_load(store, Criteria.latest(), 15)
    store.delete_snapshot(SnapshotMetadata("p", 15, _time(15)))
    _expect_load(store, Criteria.latest(), 14)
    store.delete_snapshot(SnapshotMetadata("unknown", 1, 0))


def bulk_deletion_keeps_to_its_criteria(store: "Subject") -> None:
    _save_five(store)
    store.delete_snapshots("p", Criteria(13, _time(13)))
    _expect_load(store, Criteria(13), None)
    store.delete_snapshots("p", Criteria(14, _time(14) - 1))
    _expect_load(store, Criteria(14), 14)
    store.delete_snapshots("p", Criteria(min_sequence_nr=15))
    _expect_load(store, Criteria.latest(), 14)
    store.delete_snapshots("unknown", Criteria.latest())


def saving_a_number_again_replaces_it(store: "Subject") -> None:
    _save_five(store)
    store.save_snapshot(SnapshotMetadata("p", 15, 1), "again")
    expect(_latest(store).data, "again")
    store.delete_snapshot(SnapshotMetadata("p", 15, 0))
    _expect_load(store, Criteria.latest(), 14)


def a_snapshot_comes_back_as_it_was(store: "Subject") -> None:
    for number, value in enumerate(VALUES + [b"x" * 10_000]):
        extra = VALUES[-number]
        store.save_snapshot(SnapshotMetadata("p", number, 1, extra), value)
        snapshot = _latest(store)
        expect(snapshot.data, value, "data")
        expect(snapshot.metadata.metadata, extra, "extra metadata")


def what_is_stored_cannot_be_changed_from_outside(store: "Subject") -> None:
    data = [1]
    store.save_snapshot(SnapshotMetadata("p", 1, 1), data)
    data.append(2)
    _latest(store).data.append(3)
    expect(_latest(store).data, [1], "data")


def an_unencodable_snapshot_changes_nothing(store: "Subject") -> None:
    _save_five(store)
    metadata = SnapshotMetadata("p", 15, 1)
    expect_failure(SnapshotError, store.save_snapshot, metadata, object())
    _expect_load(store, Criteria.latest(), 15)


def ids_are_any_text_and_independent(store: "Subject") -> None:
    for name in AWKWARD_IDS:
        store.save_snapshot(SnapshotMetadata(name, 1, 1), name)
    store.delete_snapshots("a", Criteria.latest())
    expect(_latest(store, "a"), None)
    for name in AWKWARD_IDS[1:]:
        expect(_latest(store, name).data, name)


_RULES = [
    loading_takes_the_highest_match,
    the_latest_is_chosen_by_number_not_by_time,
    one_snapshot_can_be_deleted,
    bulk_deletion_keeps_to_its_criteria,
    saving_a_number_again_replaces_it,
    a_snapshot_comes_back_as_it_was,
    what_is_stored_cannot_be_changed_from_outside,
    an_unencodable_snapshot_changes_nothing,
    ids_are_any_text_and_independent,
]
