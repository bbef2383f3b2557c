from nats_support import MAX, Member, Tally, events, fresh_name

from perdure import Actor
from perdure.nats import NatsJournal, NatsSnapshotStore
from perdure.nats import journal as journal_module
from perdure.persistence import (
    CaughtUp,
    Confirmed,
    EventsDeleted,
    JournalError,
    Outbox,
    PersistentRepr,
    Retention,
    SequenceMismatch,
    SnapshotError,
    SnapshotMetadata,
    SnapshotSelectionCriteria,
    WriteRejected,
    follow,
    persistence_ids,
)
from perdure.testkit import check_journal, check_snapshot_store
from support.checks import raises

LATEST = SnapshotSelectionCriteria.latest()


def test_the_journal_conforms():
    with Member() as m:
        assert check_journal(lambda: NatsJournal(m.client, fresh_name()), m.wait) >= 10


def test_the_snapshot_store_conforms():
    with Member() as m:
        make = lambda: NatsSnapshotStore(m.client, fresh_name())  # noqa: E731
        assert check_snapshot_store(make, m.wait) >= 9


def test_the_old_owner_cannot_write_between_recovery_and_the_first_write():
    for forgetful in False, True:
        failures = []
        with Member() as old, Member(old.namespace) as new:
            before = old.system.spawn(lambda: Tally(failures))  # noqa: B023
            assert old.ask(before, "a") == 1
            after = new.system.spawn(Tally)
            assert new.ask(after, "read") == ["a"]
            if forgetful:
                old.journal._heads.clear()
            before.tell("stale")
            old.until(lambda: failures)  # noqa: B023
            assert type(failures[0]) is SequenceMismatch
            assert "another writer has claimed 'p'" in str(failures[0])
            assert new.ask(after, "b") == 2
            assert new.payloads() == ["a", "b"]


def test_a_claim_stops_a_writer_that_wins_every_race():
    with Member() as old, Member(old.namespace) as new:
        old.wait(old.journal.claim_writer("p", "old"))
        add, written = new.journal._append, []

        def add_too_late(*arguments):
            number = len(written) + 1
            try:
                old.wait(old.journal.write_messages(events(number, writer="old")))
                written.append("e%d" % number)
            except SequenceMismatch:
                pass
            return add(*arguments)

        new.journal._append = add_too_late
        new.wait(new.journal.claim_writer("p", "new"))
        assert new.payloads() == written == ["e1", "e2"]
        new.wait(new.journal.write_messages(events(3, writer="new")))
        # Three writes and two claims, and no "bar" message (see docs/nats-format.md).
        assert new.stored(new.journal) == 5


def test_a_deletion_by_the_old_owner_cannot_leave_a_hole_in_a_recovery():
    with Member() as old, Member(old.namespace) as new:
        old.wait(old.journal.write_messages(events(1, 2)))
        load, failures = new.snapshots.load_snapshot, []

        def load_just_too_early(*arguments):
            old.wait(old.journal.delete_messages_to("p", 2))
            return load(*arguments)

        new.snapshots.load_snapshot = load_just_too_early
        new.system.spawn(lambda: Tally(failures))
        new.until(lambda: failures)
        assert type(failures[0]) is EventsDeleted


class Obedient(Tally):
    """Calls what it is told to, and reports the stores' answers."""

    def receive_command(self, command):
        if callable(command):
            command(self)
        elif hasattr(command, "instance_id"):
            self.failures.append(getattr(command, "cause", None))
        else:
            super().receive_command(command)


CHANGES = (
    lambda actor: actor.delete_messages(MAX),
    lambda actor: actor.save_snapshot(["stale"]),
    lambda actor: actor.delete_snapshot(1),
    lambda actor: actor.delete_snapshots(LATEST),
)


def test_the_old_owner_can_neither_delete_nor_save_snapshots():
    refusals, answers = [], []
    with Member() as old, Member(old.namespace) as new:
        before = old.system.spawn(lambda: Obedient(refusals))
        old.ask(before, "a")
        after = new.system.spawn(lambda: Obedient(answers))
        after.tell(lambda actor: actor.save_snapshot(actor.kept))
        new.ask(after, "b")
        new.until(lambda: answers)
        for change in CHANGES:
            before.tell(change)
        old.until(lambda: len(refusals) == 4)
        assert {str(error) for error in refusals} == {"another writer has claimed 'p'"}
        assert new.payloads() == ["a", "b"]
        assert new.wait(new.snapshots.load_snapshot("p", LATEST)).data == ["a"]
        for change in CHANGES:
            after.tell(change)
        new.until(lambda: len(answers) == 5)
        assert (answers, new.payloads()) == ([None] * 5, [])


def test_a_deletion_that_a_takeover_overtakes_spares_the_new_events():
    answers = []
    with Member() as old, Member(old.namespace) as new:
        before = old.system.spawn(lambda: Obedient(answers))
        old.ask(before, "a")
        delete = old.journal.delete_messages_to

        def delete_too_late(*arguments):
            new.ask(new.system.spawn(Tally), "b")
            return delete(*arguments)

        old.journal.delete_messages_to = delete_too_late
        before.tell(CHANGES[0])
        old.until(lambda: answers)
        assert new.payloads() == ["b"]


def test_a_successor_in_the_same_system_gets_the_parting_snapshots():
    def part(actor):
        for number in range(5):
            actor.save_snapshot([number])
        actor.stop()

    with Member() as m:
        first = m.system.spawn(lambda: Obedient([]))
        m.ask(first, "a")
        first.tell(part)
        m.system.run_until_idle()
        assert m.ask(m.system.spawn(Tally), "read") == [4]


def test_markers_do_not_pile_up():
    with Member() as m:
        m.wait(m.journal.write_messages(events(1, 2, 3)))
        for number in range(10):
            m.wait(m.journal.claim_writer("p", "writer %d" % number))
        assert m.stored(m.journal) == 2
        for number in 1, 2, 3:
            m.wait(m.journal.delete_messages_to("p", number))
        assert m.stored(m.journal) == 1
        assert m.wait(m.journal.highest_sequence_nr("p")) == 3
        with raises(SequenceMismatch, "claimed"):
            m.wait(m.journal.write_messages(events(4, writer="writer 8")))


class Collector(Actor):
    def __init__(self, seen):
        self.seen = seen

    def receive(self, message):
        self.seen.append("caught up" if type(message) is CaughtUp else message.payload)
        if hasattr(message, "source"):
            self.reply(Confirmed(message.sequence_nr))


def test_a_follower_elsewhere_sees_new_events_and_claims_nothing():
    with Member() as writer, Member(writer.namespace) as reader:
        tally, seen = writer.system.spawn(Tally), []
        writer.ask(tally, "a")
        follow(reader.system, "p", reader.system.spawn(lambda: Collector(seen)))
        reader.until(lambda: len(seen) == 2)
        assert writer.ask(tally, "b") == 2
        reader.until(lambda: len(seen) == 3)
        assert seen == ["a", "caught up", "b"]


def test_an_id_that_was_only_claimed_is_not_listed():
    with Member() as m:
        m.wait(m.journal.claim_writer("idle", "w"))
        m.wait(m.journal.write_messages(events(1, name="a b.>")))
        assert m.wait(persistence_ids(m.system)) == ["a b.>"]


def test_retention_and_an_outbox_keep_the_streams_small_and_lose_nothing():
    with Member() as m:
        seen = []
        collector = m.system.spawn(lambda: Collector(seen))
        m.system.spawn(lambda: Outbox("p", collector, save_every=5))
        tally = m.system.spawn(lambda: Tally(None, Retention(10)))
        for number in range(45):
            m.ask(tally, number)
        m.until(lambda: len(seen) == 45 and m.wait(m.journal.deleted_to("p")) == 30)
        assert seen == list(range(45))
        m.until(lambda: m.stored(m.snapshots) == 3 and m.stored(m.journal) <= 18)
    with Member(m.namespace) as m:
        tally = m.system.spawn(lambda: Tally(None, Retention(10)))
        assert m.ask(tally, "read") == list(range(45))


def test_a_replay_finds_any_range_among_other_ids_and_markers():
    with Member() as m:
        number = 1
        for size in [1, 3, 2, 7] * 5:
            m.wait(m.journal.claim_writer("p", ""))
            m.wait(m.journal.write_messages(events(*range(number, number + size))))
            m.wait(m.journal.claim_writer("other %d" % number, "w"))
            number += size
        m.wait(m.journal.delete_messages_to("p", 8))
        for first in 64, 1, 30, 33, 31, 65, 9, 10, 52, 66:
            found = m.wait(m.journal.replay_messages("p", first, MAX, 3))
            assert found == events(*list(range(max(first, 9), 66))[:3]), first


def test_foreign_messages_are_counted_and_passed_over():
    with Member() as m:

        def intrude():
            for store in m.journal, m.snapshots:
                for data in b"", b"PDJ", b'{"hello": "there"}' * 9:
                    m.wait(m.client.request(store._subject("p"), data))

        for number in 1, 2:
            m.wait(m.journal.write_messages(events(number)))
            metadata = SnapshotMetadata("p", 3 - number)
            m.wait(m.snapshots.save_snapshot(metadata, ["e1", "e2"][: 3 - number]))
            intrude()
        assert m.payloads() == ["e1", "e2"]
        assert m.wait(m.snapshots.load_snapshot("p", LATEST)).data == ["e1", "e2"]
        tally = m.system.spawn(Tally)
        assert m.ask(tally, "e3") == 3
        intrude()
        assert m.ask(tally, "e4") == 4
        assert m.payloads() == ["e1", "e2", "e3", "e4"]
        assert list(m.client.dropped) == ["foreign"]


def test_a_newer_format_is_refused_by_name():
    with Member() as m:
        m.wait(m.journal.write_messages(events(1)))
        m.wait(m.client.request(m.journal._subject("p"), b"PDJ\x02" + bytes(60)))
        with raises(JournalError, "format 2, which needs a newer Perdure"):
            m.payloads()


def test_an_event_that_the_server_lost_fails_the_replay():
    with Member() as m:
        for number in 1, 2, 3:
            m.wait(m.journal.write_messages(events(number)))
        m.wait(m.journal._run(m.journal._stream.remove(2)))
        with raises(JournalError, "the server has lost 2 of 'p'"):
            m.payloads()


def test_whatever_is_accepted_can_be_read_back():
    name = "." * 255
    with Member(max_message_bytes=4096) as m:
        with raises(SnapshotError, "max_message_bytes"):
            m.wait(m.snapshots.save_snapshot(SnapshotMetadata("p", 1), bytes(3000)))
        for size in range(2200, 2000, -1):
            try:
                m.wait(m.journal.write_messages([PersistentRepr(name, 1, bytes(size))]))
                break
            except WriteRejected as error:
                assert "max_message_bytes" in str(error)
        assert size < 2200 and m.payloads(name) == [bytes(size)]


def test_a_message_that_a_larger_member_wrote_is_a_named_error():
    with Member() as large, Member(large.namespace, max_message_bytes=2048) as small:
        large.wait(large.journal.write_messages([PersistentRepr("p", 1, bytes(4000))]))
        with raises(JournalError, "MessageTooLarge"):
            small.payloads()
        assert small.client.connected


def test_the_journals_caches_are_bounded():
    limit, journal_module._IDS_CACHED = journal_module._IDS_CACHED, 4
    try:
        with Member() as m:
            for number in 1, 2:
                for name in "abcdefgh":
                    m.wait(m.journal.write_messages(events(number, name=name)))
                    assert len(m.payloads(name)) == number
            assert len(m.journal._heads) == len(m.journal._cursors) == 4
    finally:
        journal_module._IDS_CACHED = limit
