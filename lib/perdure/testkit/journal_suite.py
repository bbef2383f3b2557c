"""The rules that every journal keeps."""

from perdure.persistence.errors import SequenceMismatch, WriteRejected
from perdure.persistence.values import MAX_SEQUENCE_NR as MAX
from perdure.persistence.values import PersistentRepr
from perdure.testkit.conformance import (
    AWKWARD_IDS,
    VALUES,
    expect,
    expect_failure,
    run_suite,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

    from perdure.persistence.stores import Journal
    from perdure.testkit.conformance import Subject, Wait


def check_journal(
    make_journal: "Callable[[], Journal]", wait: "Wait | None" = None
) -> int:
    """Raise `AssertionError` listing each rule that is broken, or return their number.

    `make_journal()` gives an empty journal. `wait(future)` gives a future's value,
    for a journal that needs more than polling in order to advance.
    """
    return run_suite(_RULES, make_journal, wait)


def _events(*numbers: int, name: str = "p", writer: str = "") -> "list[PersistentRepr]":
    return [
        PersistentRepr(name, number, "e%d" % number, writer_uuid=writer)
        for number in numbers
    ]


def _write_five(journal: "Subject") -> None:
    for numbers in (1,), (2,), (3,), (4, 5):
        journal.write_messages(_events(*numbers))


def _expect_replay(
    journal: "Subject", bounds: "tuple[int, ...]", *numbers: int
) -> None:
    replayed = journal.replay_messages("p", *bounds)
    expect(replayed, _events(*numbers), "replaying (from, to, max) = %r" % (bounds,))


def _expect_numbers(journal: "Subject", highest: int, deleted_to: int) -> None:
    expect(journal.highest_sequence_nr("p"), highest, "highest_sequence_nr")
    expect(journal.deleted_to("p"), deleted_to, "deleted_to")


def a_replay_keeps_to_its_bounds(journal: "Subject") -> None:
    _write_five(journal)
    _expect_replay(journal, (1, MAX, MAX), 1, 2, 3, 4, 5)
    _expect_replay(journal, (0, MAX, MAX), 1, 2, 3, 4, 5)
    _expect_replay(journal, (3, MAX, MAX), 3, 4, 5)
    _expect_replay(journal, (1, 3, MAX), 1, 2, 3)
    _expect_replay(journal, (1, MAX, 3), 1, 2, 3)
    _expect_replay(journal, (2, 3, MAX), 2, 3)
    _expect_replay(journal, (2, 5, 2), 2, 3)
    _expect_replay(journal, (2, 2, MAX), 2)
    _expect_replay(journal, (2, 4, 1), 2)
    _expect_replay(journal, (5, MAX, MAX), 5)
    for bounds in (2, 4, 0), (3, 2, MAX), (6, MAX, MAX):
        _expect_replay(journal, bounds)
    _expect_numbers(journal, 5, 0)


def an_unknown_id_is_empty(journal: "Subject") -> None:
    journal.delete_messages_to("p", 3)
    journal.write_messages([])
    _expect_replay(journal, (1, MAX, MAX))
    _expect_numbers(journal, 0, 0)


def deleted_events_are_not_replayed(journal: "Subject") -> None:
    _write_five(journal)
    journal.delete_messages_to("p", 3)
    journal.delete_messages_to("p", 1)
    for first in 0, 1, 3, 4:
        _expect_replay(journal, (first, MAX, MAX), 4, 5)
    _expect_replay(journal, (1, 2, MAX))
    _expect_replay(journal, (1, 3, MAX))
    _expect_replay(journal, (1, 4, MAX), 4)
    _expect_replay(journal, (1, MAX, 1), 4)
    _expect_numbers(journal, 5, 3)
    journal.delete_messages_to("p", 4)
    _expect_replay(journal, (1, MAX, MAX), 5)


def the_highest_number_outlives_deletion(journal: "Subject") -> None:
    _write_five(journal)
    journal.delete_messages_to("p", MAX)
    _expect_replay(journal, (1, MAX, MAX))
    _expect_numbers(journal, 5, 5)
    expect_failure(SequenceMismatch, journal.write_messages, _events(1))
    journal.write_messages(_events(6))
    _expect_replay(journal, (1, MAX, MAX), 6)


def expendable_events_stay_while_there_is_room(journal: "Subject") -> None:
    if not journal.offers("mark_expendable"):
        return
    journal.mark_expendable("p", 0)
    if journal.offers("persistence_ids"):
        expect(journal.persistence_ids(), [], "persistence_ids")
    _write_five(journal)
    for mark in 4, 4, 2, 0, 5:
        journal.mark_expendable("p", mark)
        _expect_replay(journal, (1, MAX, MAX), 1, 2, 3, 4, 5)
    journal.delete_messages_to("p", 3)
    journal.write_messages(_events(6))
    _expect_replay(journal, (1, MAX, MAX), 4, 5, 6)
    _expect_numbers(journal, 6, 3)


def a_write_out_of_sequence_stores_nothing(journal: "Subject") -> None:
    _write_five(journal)
    for events, after in (
        (_events(5), None),
        (_events(7), None),
        (_events(6, 8), None),
        (_events(7, 6), 5),
        (_events(5, 6), 5),
        (_events(6), 4),
        (_events(8), 7),
        (_events(6) + _events(7, name="q"), None),
    ):
        expect_failure(SequenceMismatch, journal.write_messages, events, after)
    _expect_replay(journal, (5, MAX, MAX), 5)
    _expect_numbers(journal, 5, 0)


def a_writer_may_skip_numbers_knowingly(journal: "Subject") -> None:
    journal.write_messages(_events(3), 0)
    journal.write_messages(_events(2**40, 2**40 + 1), 3)
    _expect_replay(journal, (1, MAX, 2), 3, 2**40)
    _expect_replay(journal, (4, MAX, MAX), 2**40, 2**40 + 1)
    _expect_numbers(journal, 2**40 + 1, 0)


def an_unencodable_event_rejects_its_whole_write(journal: "Subject") -> None:
    events = _events(1) + [PersistentRepr("p", 2, object())]
    expect_failure(WriteRejected, journal.write_messages, events)
    _expect_numbers(journal, 0, 0)
    journal.write_messages(_events(3), 0)
    _expect_replay(journal, (1, MAX, MAX), 3)


def an_event_comes_back_as_it_was_but_for_its_sender(journal: "Subject") -> None:
    for number, value in enumerate(VALUES, 1):
        writer = "writer %d" % (number // 3)
        event = PersistentRepr(
            "p", number, value, writer_uuid=writer, metadata=value, sender=journal
        )
        journal.write_messages([event])
    replayed = journal.replay_messages("p", 1, MAX, MAX)
    expect(len(replayed), len(VALUES), "the number of events")
    for event, value in zip(replayed, VALUES):
        expect(event.payload, value, "payload")
        expect(event.metadata, value, "metadata")
        expect(event.writer_uuid, "writer %d" % (event.sequence_nr // 3), "writer_uuid")
        expect(event.sender, None, "sender")


def what_is_stored_cannot_be_changed_from_outside(journal: "Subject") -> None:
    payload = [1]
    journal.write_messages([PersistentRepr("p", 1, payload)])
    payload.append(2)
    journal.replay_messages("p", 1, MAX, MAX)[0].payload.append(3)
    expect(journal.replay_messages("p", 1, MAX, MAX)[0].payload, [1], "payload")


def ids_are_any_text_and_independent(journal: "Subject") -> None:
    for name in AWKWARD_IDS:
        journal.write_messages(_events(1, 2, name=name))
    journal.delete_messages_to("a", 2)
    for name in AWKWARD_IDS[1:]:
        replayed = journal.replay_messages(name, 1, MAX, MAX)
        expect(replayed, _events(1, 2, name=name), "replaying %r" % name)
    if journal.offers("persistence_ids"):
        expect(journal.persistence_ids(), sorted(AWKWARD_IDS), "persistence_ids")


def a_claim_fences_off_every_other_writer(journal: "Subject") -> None:
    if not journal.offers("claim_writer"):
        return
    expect(journal.is_shared(), True, "shared, without which no recovery claims,")
    expect(journal.claim_writer("p", "old"), 0, "claim_writer")
    journal.write_messages(_events(1, 2, writer="old"))
    journal.delete_messages_to("p", 1)
    expect(journal.claim_writer("p", "new"), 1, "claim_writer")
    for writer in "old", "":
        stale = _events(3, writer=writer)
        expect_failure(SequenceMismatch, journal.write_messages, stale, 2)
    _expect_numbers(journal, 2, 1)
    journal.write_messages(_events(3, writer="new"), 2)
    journal.delete_messages_to("p", MAX)
    expect_failure(SequenceMismatch, journal.write_messages, _events(4, writer="old"))
    journal.write_messages(_events(1, name="q", writer="old"))


def claimed_by_gives_the_latest_claim(journal: "Subject") -> None:
    if not journal.offers("claimed_by"):
        return
    journal.write_messages(_events(1, writer="unclaimed"))
    expect(journal.claimed_by("p"), "", "claimed_by")
    for writer in "old", "new":
        journal.claim_writer("p", writer)
        expect(journal.claimed_by("p"), writer, "claimed_by")
    journal.delete_messages_to("p", MAX)
    expect(journal.claimed_by("p"), "new", "claimed_by, after a deletion,")
    expect(journal.claimed_by("q"), "", "claimed_by, for another id,")


def a_batch_is_the_start_of_its_replay(journal: "Subject") -> None:
    if not journal.offers("replay_batch"):
        return
    _write_five(journal)
    journal.delete_messages_to("p", 1)
    for bounds in (1, MAX, MAX), (3, 4, MAX), (2, MAX, 2), (6, MAX, MAX):
        batch = journal.replay_batch("p", *bounds)
        start = journal.replay_messages("p", *bounds)[: len(batch) or 1]
        expect(batch, start, "replay_batch (from, to, max) = %r" % (bounds,))


_RULES = [
    a_replay_keeps_to_its_bounds,
    an_unknown_id_is_empty,
    deleted_events_are_not_replayed,
    the_highest_number_outlives_deletion,
    expendable_events_stay_while_there_is_room,
    a_write_out_of_sequence_stores_nothing,
    a_writer_may_skip_numbers_knowingly,
    an_unencodable_event_rejects_its_whole_write,
    an_event_comes_back_as_it_was_but_for_its_sender,
    what_is_stored_cannot_be_changed_from_outside,
    ids_are_any_text_and_independent,
    a_claim_fences_off_every_other_writer,
    claimed_by_gives_the_latest_claim,
    a_batch_is_the_start_of_its_replay,
]
