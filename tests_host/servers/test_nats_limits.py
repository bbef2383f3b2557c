"""Servers that shed load, and accounts that limit their streams."""

import pytest
from fleet_actors import HOMES, KINDS
from on_nats.nats_support import Member, Tally, events

from dev.crowd import Crowd
from dev.servers import NatsCluster, NatsServer
from dev.servers.programs import NEWEST
from perdure.persistence import JournalError, SnapshotMetadata

MIB = 1 << 20
STREAMS = (
    "perdure-journal",
    "perdure-snapshots",
    "KV_perdure-locks-v1",
    "KV_perdure-members-v1",
)


def account(limits):
    """An account that every client is in."""
    users = "users: [{user: u, password: p}]"
    return f"accounts {{A {{jetstream {{{limits}}}, {users}}}}}\nno_auth_user: u\n"


def reserved(server):
    (details,) = server.monitor("jsz?streams=1&config=1")["account_details"]
    streams = details["stream_detail"]
    return {each["name"]: each["config"]["max_bytes"] for each in streams}


def use_every_stream(urls, **options):
    with Crowd(urls, kinds=KINDS, homes=HOMES, **options) as crowd:
        first, _ = crowd.members("ab")
        assert crowd.result(first.cluster.request("tank", "t", 5, 60_000))[1] == 5
    with Member("perdure", urls, stores=options) as member:
        member.wait(member.snapshots.save_snapshot(SnapshotMetadata("p", 1), "state"))


@pytest.fixture
def shedding_server(tmp_path):
    extra = "jetstream {max_buffered_msgs: 20, sync_interval: always}"
    with NatsServer(tmp_path, suite=NEWEST, extra=extra) as server:
        yield server


def test_actors_that_overfill_a_streams_queue_all_store_their_events_once(
    shedding_server,
):
    with Member(url=shedding_server.url) as member:
        kinds = [type("T", (Tally,), {"persistence_id": str(n)}) for n in range(400)]
        tallies = [member.system.spawn(kind) for kind in kinds]
        for count in 1, 2:
            replies = [tally.ask(count, 60_000) for tally in tallies]
            assert [member.wait(reply) for reply in replies] == [count] * 400
        assert (member.stored(member.journal), member.logged) == (3 * 400, [])
    assert "excessive stream ingest" in shedding_server.log


def test_snapshots_that_overfill_a_streams_queue_are_all_stored(shedding_server):
    with Member(url=shedding_server.url) as member:
        store = member.snapshots
        names = map(str, range(1000))
        for saving in [store.save_snapshot(SnapshotMetadata(n, 1), n) for n in names]:
            member.wait(saving)
        assert member.stored(store) == 1000
    assert "excessive stream ingest" in shedding_server.log


def test_locks_that_overfill_their_buckets_queue_are_all_taken(shedding_server):
    with Crowd([shedding_server.url], kinds=KINDS, homes=HOMES) as crowd:
        (node,) = crowd.members("a")
        lock = node.cluster.core.config.placement_lock
        taking = [lock.acquire("where", str(number)) for number in range(400)]
        for each in taking:
            node.system.when_done(each, lambda *outcome: None)
        assert crowd.results(taking) == [None] * 400
    assert "KV_perdure-locks-v1': IPQ" in shedding_server.log


def test_reads_that_a_cluster_drops_from_its_full_queue_are_sent_again(tmp_path):
    extra = "jetstream {request_queue_limit: 20}"
    with NatsCluster(tmp_path, suite=NEWEST, extra=extra) as cluster:
        with Member("farm", cluster.urls, stores={"replicas": 3}) as member:
            member.wait(member.journal.write_messages(events(1)))
        leader = cluster.leader("farm-journal")
        other = next(each for each in cluster.servers if each is not leader)
        with Member("farm", other.url, stores={"timeout_ms": 60_000}) as member:
            reads = [member.journal.highest_sequence_nr("p") for _ in range(100)]
            assert [member.wait(read) for read in reads] == [1] * 100
        assert "queue limit reached" in leader.log


def test_a_write_that_is_repeated_while_it_awaits_its_replicas_is_stored_once(tmp_path):
    with NatsCluster(tmp_path, suite=NEWEST) as cluster:
        with Member("farm", cluster.urls, stores={"replicas": 3}) as member:
            member.wait(member.journal.write_messages(events(1)))
        leader = cluster.leader("farm-journal")
        followers = [each for each in cluster.servers if each is not leader]
        with Member("farm", leader.url, stores={"timeout_ms": 60_000}) as member:
            member.wait(member.journal.write_messages(events(2)))
            for follower in followers:
                follower.pause()
            writing = member.journal.write_messages(events(3))
            member.system.run_for(2000)  # The first try is given 1,500.
            for follower in followers:
                follower.resume()
            member.wait(writing)
            assert member.payloads() == ["e1", "e2", "e3"]


@pytest.mark.parametrize(
    ("limits", "server", "sizes"),
    [
        ("max_file: 64MB", "", [16 * MIB, 8 * MIB, 2 * MIB, MIB // 2]),
        ("max_file: 64MB, disk_max_stream_bytes: 1MB", "", [MIB, MIB, MIB, MIB // 2]),
        ("", "max_file_store: 5GB", [10**9, 5 * 10**8, 125 * 10**6, MIB // 2]),
        ("", "max_file_store: 100MB", [62_500_000, 7_812_500, 31_250_000, MIB // 2]),
    ],
)
def test_each_stream_reserves_a_share_of_an_account_that_requires_sizes(
    tmp_path, limits, server, sizes
):
    extra = account("max_bytes_required: true\n" + limits) + f"jetstream {{{server}}}"
    with NatsServer(tmp_path, extra=extra) as server:
        use_every_stream([server.url])
        assert reserved(server) == dict(zip(STREAMS, sizes))


@pytest.mark.parametrize(
    ("limits", "server", "journals"),
    [
        ("max_file: 96MB", "", [8 * MIB]),
        # In a cluster, 2.10 counts what other streams have reserved, and 2.15 does not.
        ("", "max_file_store: 100MB", [83_333_333, 20_833_333]),
    ],
)
def test_replicated_streams_fit_an_account_that_requires_sizes(
    tmp_path, limits, server, journals
):
    extra = account("max_bytes_required: true\n" + limits) + f"jetstream {{{server}}}"
    with NatsCluster(tmp_path, extra=extra) as cluster:
        use_every_stream(cluster.urls, replicas=3)
        assert reserved(cluster.leader(STREAMS[0]))[STREAMS[0]] in journals


def test_streams_reserve_nothing_unless_the_account_requires_it(tmp_path):
    extra = account("max_file: 64MB, disk_max_stream_bytes: 1MB")
    with NatsServer(tmp_path, extra=extra) as server:
        use_every_stream([server.url])
        assert reserved(server) == dict.fromkeys(STREAMS, -1)


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ("max_streams: 1", "maximum number of streams"),
        ("max_bytes_required: true, max_file: 20000", "insufficient storage"),
    ],
)
def test_a_stream_that_the_account_cannot_have_is_named(tmp_path, limits, cause):
    with NatsServer(tmp_path, extra=account(limits)) as server:
        with Member("first", server.url) as member:
            member.wait(member.journal.write_messages(events(1)))
        with Member("second", server.url) as member:
            text = "second-journal cannot be made: .*" + cause
            with pytest.raises(JournalError, match=text):
                member.wait(member.journal.write_messages(events(1)))
