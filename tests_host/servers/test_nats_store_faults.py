"""The stores through lost answers, elections, restarts and servers that are unfit."""

import random
import shutil
from types import SimpleNamespace

import pytest
from on_nats.nats_support import MAX, Member, Tally, events
from relay import Relay

from dev.servers import NatsCluster, NatsServer
from dev.servers.programs import OLD
from perdure import PENDING
from perdure.nats import NatsOutbox
from perdure.nats.jetstream import Stream
from perdure.persistence import (
    InMemoryJournal,
    InMemorySnapshotStore,
    JournalError,
    JournalFull,
    PersistentRepr,
    SequenceMismatch,
    SnapshotMetadata,
    SnapshotSelectionCriteria,
)

BRIEF = {"timeout_ms": 500}


@pytest.mark.parametrize("the_answer", [True, False])
def test_a_write_is_stored_once_whether_its_request_or_its_answer_is_lost(
    nats_server, the_answer
):
    with Relay(nats_server) as relay, Member(url=relay.url) as member:
        relay.lose(b"PDJ", the_answer)  # The claim.
        tally = member.system.spawn(Tally)
        assert member.ask(tally, "a") == 1
        relay.lose(b"PDJ", the_answer)
        assert member.ask(tally, "b") == 2
        assert (member.payloads(), relay.losses) == (["a", "b"], 2)
        assert member.stored(member.journal) == 3


@pytest.mark.parametrize(
    ("the_answer", "deleted", "outcome"),
    [(True, 0, type(None)), (False, 0, SequenceMismatch), (True, 2, JournalError)],
)
def test_a_writer_whose_answer_was_lost_learns_the_outcome_after_a_takeover(
    nats_server, the_answer, deleted, outcome
):
    with Relay(nats_server) as relay, Member(url=relay.url) as old:
        old.wait(old.journal.write_messages(events(1)))
        relay.lose(b"PDJ", the_answer, then_close=True)
        writing = old.journal.write_messages(events(2))
        old.until(lambda: relay.losses)
        with Member(old.namespace, nats_server.url) as new:
            if not the_answer:  # A rival stores an identical event.
                new.wait(new.journal.write_messages(events(2)))
            new.wait(new.journal.claim_writer("p", "new"))
            new.wait(new.journal.delete_messages_to("p", deleted))
        relay.open.set()
        try:
            result = old.wait(writing)
        except JournalError as error:
            result = error
        assert type(result) is outcome


def test_a_write_that_may_be_stored_is_never_called_rejected(tmp_path):
    with NatsServer(tmp_path) as server, Relay(server) as relay:
        with Member(url=relay.url, stores={"timeout_ms": 15_000}) as member:
            make_stream(member, max_msgs=2, discard="new")
            member.wait(member.journal.write_messages(events(1)))
            member.journal._stream.timeout_ms = 500
            relay.lose(b"PDJ", the_answer=True, then_close=True)
            with pytest.raises(JournalError, match="outcome is unknown") as caught:
                member.wait(member.journal.write_messages(events(2)))
            assert type(caught.value) is JournalError
            member.journal._stream.timeout_ms = 60_000
            relay.open.set()
            assert member.payloads() == ["e1", "e2"]
            with pytest.raises(JournalFull, match="maximum messages exceeded"):
                member.wait(member.journal.write_messages(events(3)))


def test_shipping_outlasts_an_outage_that_began_with_a_lost_answer(nats_server):
    local = SimpleNamespace(
        journal=InMemoryJournal(), snapshots=InMemorySnapshotStore()
    )
    with Relay(nats_server) as relay:
        with Member(url=relay.url, local=local, stores=BRIEF) as board:
            relay.lose(b"PDJ", the_answer=True, then_close=True)
            board.system.spawn(
                lambda: NatsOutbox("p", board.journal, "n", resend_ms=20)
            )
            tally = board.system.spawn(Tally)
            for number in range(300):
                board.ask(tally, number)
            board.until(lambda: relay.losses and "cannot ship" in "".join(board.logged))
            board.journal._stream.timeout_ms = 60_000
            nats_server.restart()
            relay.open.set()
            board.until(
                lambda: board.wait(board.journal.highest_sequence_nr("n")) == 300
            )
            assert board.payloads("n") == list(range(300))


def test_the_journals_caches_are_dropped_when_the_server_is_wiped(nats_server):
    with Member(url=nats_server.url) as old:
        old.wait(old.journal.claim_writer("p", "old"))
        old.wait(old.journal.write_messages(events(1, writer="old")))
        assert old.payloads() == ["e1"]
        nats_server.stop()
        old.until(lambda: not old.client.connected)
        shutil.rmtree(nats_server.folder / "jetstream")
        nats_server.start()
        old.until(lambda: old.client.connected)
        with Member(old.namespace, nats_server.url) as new:
            # The subject ends at the same sequence number as before, so the fence cannot tell.
            new.wait(new.journal.claim_writer("p", "new"))
            new.wait(new.journal.write_messages(events(1, 2, writer="new")))
        with pytest.raises(SequenceMismatch, match="has claimed"):
            old.wait(old.journal.write_messages(events(2, writer="old")))
        assert old.wait(old.journal.replay_messages("p", 2, MAX, 1))[0].payload == "e2"


@pytest.mark.parametrize(
    "limit",
    [
        "jetstream {max_file_store: 20000}",
        "accounts {A {jetstream {max_file: 20000}, users: [{user: u, password: p}]}}",
    ],
)
def test_a_full_server_or_account_rejects_and_stores_nothing(tmp_path, limit):
    with NatsServer(tmp_path, extra=limit) as server:
        with Member(url=server.url, user="u", password="p") as member:
            with pytest.raises(JournalFull):
                for number in range(1, 30):
                    event = PersistentRepr("p", number, bytes(1000))
                    member.wait(member.journal.write_messages([event]))
            assert len(member.payloads()) == number - 1 > 10


def make_stream(member, **config):
    ours = member.journal
    stream = Stream(member.client, ours._stream.name, [ours._prefix + "*"], **config)
    member.wait(ours._run(stream.api("STREAM.INFO")))


@pytest.mark.parametrize(
    "config",
    [
        {"max_age": 10**12},
        {"max_msgs_per_subject": 5},
        {"max_bytes": 10**6},
        {"storage": "memory"},
    ],
)
def test_a_stream_that_would_forget_events_is_refused(nats_server, config):
    with Member(url=nats_server.url) as member:
        make_stream(member, **config)
        with pytest.raises(JournalError, match="is set to forget messages"):
            member.wait(member.journal.write_messages(events(1)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (None, "NatsUnavailable: .* refused"),
        ({"jetstream": False}, "JetStreamError: .*(is off|not enabled)"),
        ({"token": "s3cret"}, "NatsAuthError"),
    ],
)
def test_an_actors_error_says_why_its_server_is_unfit(tmp_path, options, cause):
    server, failures = NatsServer(tmp_path, **options or {}), []
    try:
        if options:
            server.start()
        with Member(url=server.url, stores=None if options else BRIEF) as member:
            member.system.spawn(lambda: Tally(failures))
            member.until(lambda: failures)
            with pytest.raises(JournalError, match=cause):
                raise failures[0]
    finally:
        server.close()


def test_an_old_server_may_have_one_replica_but_not_three(tmp_path):
    with NatsCluster(tmp_path, suite=OLD) as cluster:
        with Member(url=cluster.urls, stores={"replicas": 3}) as member:
            with pytest.raises(JournalError, match="2.9.10 .* needs 2.10 or later"):
                member.payloads()
        with Member(url=cluster.urls) as member:
            member.wait(member.journal.write_messages(events(1)))
            assert member.payloads() == ["e1"]


def test_members_start_at_once_and_ride_out_an_election(nats_cluster):
    stores = {"replicas": 3, "timeout_ms": 60_000}
    members = [Member("fleet", nats_cluster.urls, stores=stores) for _ in range(6)]

    def write_all(number):
        futures = [
            member.journal.write_messages(events(number, name=str(at)))
            for at, member in enumerate(members)
        ]
        while any(future.poll() is PENDING for future in futures):
            for member in members:
                member.system.run_for(1)

    for number in range(1, 11):
        write_all(number)
        if number == 5:
            nats_cluster.leader("fleet-journal").kill()
    for at, member in enumerate(members):
        with member:
            assert member.payloads(str(at)) == [f"e{n}" for n in range(1, 11)]


def test_both_stores_agree_with_those_in_memory_across_restarts(nats_server):
    chance = random.Random(7)
    journal, snapshots = InMemoryJournal(), InMemorySnapshotStore()
    with Member(url=nats_server.url, stores={"timeout_ms": 60_000}) as member:

        def both(model, method, *arguments):
            real = member.journal if model is journal else member.snapshots
            found = member.wait(getattr(real, method)(*arguments))
            return found, getattr(model, method)(*arguments).poll()

        for step in range(300):
            name, action = chance.choice("abc"), chance.randrange(7)
            highest = journal.highest_sequence_nr(name).poll()
            number = chance.randint(max(0, highest - 12), highest + 1)
            if step % 100 == 50:
                nats_server.restart()
            if action < 2:
                # Large ones, so that the stream spans several of the server's blocks.
                first, data = highest + chance.choice([1, 1, 3]), bytes(100_000)
                numbers = range(first, first + chance.randint(1, 3))
                batch = [PersistentRepr(name, n, (n, data)) for n in numbers]
                both(journal, "write_messages", batch, highest)
            elif action == 2:
                member.wait(member.journal.claim_writer(name, ""))
            elif action == 3:
                both(journal, "delete_messages_to", name, number)
            elif action < 6:
                both(snapshots, "save_snapshot", SnapshotMetadata(name, number), step)
            else:
                criteria = SnapshotSelectionCriteria(number, MAX, number // 2)
                both(snapshots, "delete_snapshots", name, criteria)
            first, most = chance.randint(0, highest + 1), chance.randint(1, 3)
            found, wanted = both(journal, "replay_messages", name, first, MAX, most)
            assert found == wanted, step
            criteria = SnapshotSelectionCriteria(chance.choice([MAX, number]))
            found, wanted = both(snapshots, "load_snapshot", name, criteria)
            assert (found and found.data) == (wanted and wanted.data), step
