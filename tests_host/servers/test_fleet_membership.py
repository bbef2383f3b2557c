"""Members, locks and clients on a real server."""

import asyncio
import contextlib
import hashlib
import hmac
import re
import sys

import cbor2
import nats
import pytest
from fleet_actors import HOMES, KINDS

from dev.crowd import KEY, SERVER_CONFIG, Crowd
from dev.servers import NatsServer
from perdure.cluster import (
    AttemptsExhausted,
    ClusterError,
    ClusterIdentity,
    StartClientFailed,
    StartMemberFailed,
)
from perdure.cluster.identity_lookup import rendezvous
from perdure.nats import NatsProvider, NatsUnavailable, membership
from perdure.testkit import Probe
from support.board_scripts import ROOT

LOCKS, LEASES = "KV_perdure-locks-v1", "KV_perdure-members-v1"
PUBLISH = "perdure.topic", "alarms", ["publish", "leak"]
ODD = ["a.b", "*", ">", "two words", "$SYS", "a/b", "=41", "Grüße 🐄", "#"]


@pytest.fixture
def server(tmp_path):
    with NatsServer(tmp_path / "nats", config=SERVER_CONFIG) as server:
        yield server


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(NatsProvider, "_lease_ms", 6000)


@pytest.fixture
def crowd(server):
    with Crowd([server.url], kinds=KINDS, homes=HOMES) as crowd:
        yield crowd
        for node in crowd.nodes:
            print(node.name, node.log)


def observe(server, look):
    """Runs `look` with a connection of nats-py's."""

    async def run():
        async with await nats.connect(server.url) as connection:
            result = await look(connection)
            await connection.flush()
            return result

    return asyncio.run(run())


def stored(server, stream):
    (account,) = server.monitor("jsz?streams=1")["account_details"]
    (detail,) = [each for each in account["stream_detail"] if each["name"] == stream]
    return detail["state"]["messages"]


def ask(crowd, node, *request):
    """Retries a request, as an app would, since a member's view can lag briefly."""
    for _ in range(30):
        try:
            return crowd.result(node.cluster.request(*request))
        except ClusterError as error:
            last = error
    raise last


def owned_by(name, names, kind="tank", count=1):
    identities = (f"i{number}" for number in range(1000))
    return [i for i in identities if rendezvous(kind, i, names) == name][:count]


def test_members_that_start_at_once_make_the_buckets_and_share_the_work(crowd, server):
    names = [f"m{number}" for number in range(8)]
    members = crowd.members(names)
    for number in range(40):
        identity = f"i{number}"
        owner = rendezvous("where", identity, names)
        assert ask(crowd, members[0], "where", identity, 0) == [owner, identity, 1]
        assert ask(crowd, members[1], "where", identity, 0) == [owner, identity, 2]
    assert (stored(server, LEASES), stored(server, LOCKS)) == (8, 40)
    assert members[0].cluster.core.gossiper is None


def test_any_text_is_a_name_and_an_identity(crowd):
    members = crowd.members(ODD, cluster_name="my farm.*")
    assert members[0].cluster.members() == sorted(ODD)
    for text in ODD + ["", "\0\r\nPUB x 0", "é" * 120]:
        for total in 1, 2:
            assert ask(crowd, members[total], "tank", text, 1)[1] == total
    for name in ODD:
        assert ask(crowd, members[0], "valve", name, 0) == [name, name, 1]


def test_two_clusters_on_one_server_do_not_see_each_other(crowd):
    (one,) = crowd.members(["one"])
    (two,) = crowd.members(["two"], cluster_name="orchard")
    assert ask(crowd, one, "where", "x", 0) == ["one", "x", 1]
    assert ask(crowd, two, "where", "x", 0) == ["two", "x", 1]
    assert (one.cluster.members(), two.cluster.members()) == (["one"], ["two"])


def test_a_dead_members_actors_move_and_its_other_locks_are_cleared(
    crowd, server, short_lease
):
    a, b = crowd.members("ab")
    moved, *idle = owned_by("b", ["a", "b"], count=6)
    for identity in moved, *idle:
        assert ask(crowd, a, "tank", identity, 5) == ["b", 5]
    crowd.pause(b)
    assert ask(crowd, a, "tank", moved, 1) == ["a", 6]
    assert a.cluster.members() == ["a"]
    crowd.run_until(lambda: stored(server, LOCKS) == 1)

    crowd.resume(b)
    crowd.run_until(lambda: a.cluster.members() == ["a", "b"])
    assert "cluster: its lease had run out, and it takes a new one" in b.log
    assert ask(crowd, a, "tank", moved, 1) == ["b", 7]


def test_a_member_that_is_cut_off_stops_all_but_its_homed_actors(
    crowd, server, short_lease
):
    (a,) = crowd.members("a")
    ask(crowd, a, "where", "x", 0), ask(crowd, a, "valve", "a", 0)
    server.pause()
    crowd.run_until(lambda: a.cluster.virtual_actor_count() == 1)
    assert ask(crowd, a, "valve", "a", 0) == ["a", "a", 2]
    with pytest.raises(AttemptsExhausted, match="has no lease"):
        crowd.result(a.cluster.request("where", "x", 0))


def test_a_renewal_whose_answer_was_lost_is_not_mistaken_for_a_later_one(
    crowd, short_lease
):
    (a,) = crowd.members("a")
    leases, records = a.provider._session.leases, []

    def lose_the_answer(subject, record, fence):
        records.append((fence, record))
        raise NatsUnavailable("the outcome is unknown")

    leases.append = lose_the_answer
    crowd.run_until(lambda: len(records) >= 2)
    assert records[0][0] == records[1][0] and records[0][1] != records[1][1]


def test_lease_renewals_and_the_member_table_survive_a_full_heap(crowd, short_lease):
    (a,) = crowd.members("a")
    session, failures = a.provider._session, set()

    def pause(ms):
        failures.add(sys._getframe(1).f_code.co_name)
        raise MemoryError

    session.pause = pause
    crowd.run_until(lambda: failures >= {"keep", "_follow"})
    del session.pause
    expires_ms = session.lease.expires_ms
    crowd.members("b")
    crowd.run_until(lambda: session.lease.expires_ms > expires_ms + 1000)
    crowd.run_until(lambda: a.cluster.members() == ["a", "b"])


def test_a_restart_supersedes_at_once_and_a_live_member_with_that_name_leaves(
    crowd, monkeypatch
):
    monkeypatch.setattr(NatsProvider, "_lease_ms", 600_000)  # So no expiry can help.
    a, old = crowd.members("ab")
    (identity,) = owned_by("b", ["a", "b"])
    assert ask(crowd, a, "tank", identity, 1) == ["b", 1]
    first = a.cluster.member("b").id
    crowd.kill(old)
    (new,) = crowd.members("b")
    assert ask(crowd, a, "tank", identity, 1) == ["b", 2]
    assert a.cluster.blocked_members() == [first]

    (twin,) = crowd.members("b")
    crowd.run_until(lambda: not new.cluster.members())
    assert "cluster: leaves, as another member has the name 'b'" in new.log
    assert ask(crowd, a, "tank", identity, 1) == ["b", 3]
    assert twin.cluster.virtual_actor_count() == 1


@pytest.mark.parametrize("whole_system", [False, True])
def test_a_member_that_leaves_is_dropped_at_once(crowd, monkeypatch, whole_system):
    monkeypatch.setattr(NatsProvider, "_lease_ms", 600_000)
    a, b = crowd.members("ab")
    (identity,) = owned_by("b", ["a", "b"])
    ask(crowd, a, "tank", identity, 1)
    crowd.result((b.system if whole_system else b.cluster).shutdown())
    crowd.run_until(lambda: a.cluster.members() == ["a"])
    assert ask(crowd, a, "tank", identity, 1) == ["a", 2]
    if not whole_system:
        crowd.result(b.cluster.start_member())
        crowd.run_until(lambda: a.cluster.members() == ["a", "b"])
        assert ask(crowd, a, "tank", identity, 1) == ["b", 3]


def test_the_locks_of_stopped_actors_are_deleted(crowd, server):
    (a,) = crowd.members("a", idle_timeout_ms=500)
    crowd.results([a.cluster.request("where", str(n), 0) for n in range(50)])
    crowd.run_until(lambda: stored(server, LOCKS) == 0)
    assert a.cluster.virtual_actor_count() == 0


def test_of_members_that_race_for_a_lock_one_wins(crowd):
    members = crowd.members("abcd")
    locks = [member.cluster.core.config.placement_lock for member in members]
    races = [[lock.acquire("k", str(n)) for lock in locks] for n in range(10)]
    for member, claims in zip(members, zip(*races)):
        for claim in claims:
            member.system.pipe(claim, Probe(member.system).ref)
    for race in races:
        holders = crowd.results(race)
        assert holders.count(None) == 1
        assert set(holders) == {None, "abcd"[holders.index(None)]}


def test_a_lock_that_its_holder_has_forgotten_is_freed_when_it_is_wanted(crowd):
    a, b = crowd.members("ab")
    (identity,) = owned_by("a", ["a", "b"], "where")
    lock = b.cluster.core.config.placement_lock
    assert crowd.result(lock.acquire("where", identity)) is None
    # As if the server stored the claim after "b" had given up on it.
    lock._held.clear()
    assert ask(crowd, a, "where", identity, 0) == ["a", identity, 1]


def test_a_wanted_lock_is_deleted_before_others_that_were_released(crowd, server):
    a, b = crowd.members("ab")
    (wanted,) = owned_by("a", ["a", "b"], "where")
    identities = [str(number) for number in range(400)]
    identities[200] = wanted
    lock = b.cluster.core.config.placement_lock
    claims = [lock.acquire("where", identity) for identity in identities]
    crowd.run_until(lambda: all([claim.poll() is None for claim in claims]))
    remove = lock._locks.remove

    def on_a_slow_disk(place):
        yield b.provider._session.pause(100)
        yield from remove(place)

    lock._locks.remove = on_a_slow_disk
    for identity in identities:
        lock.release("where", identity)
    assert ask(crowd, a, "where", wanted, 0) == ["a", wanted, 1]
    assert stored(server, LOCKS) > 220


def test_a_member_beyond_the_limit_is_told_to_be_a_client(crowd, server, monkeypatch):
    monkeypatch.setattr(membership, "_MAX_MEMBERS", 3)
    a, *_ = crowd.members("abc")
    with pytest.raises(StartMemberFailed, match="has 3 members, so join as a client"):
        crowd.members("d")
    crowd.run_until(lambda: a.cluster.members() == list("abc"))
    assert stored(server, LEASES) == 3


def test_of_too_many_members_that_start_at_once_only_the_surplus_fails(
    crowd, monkeypatch
):
    monkeypatch.setattr(membership, "_MAX_MEMBERS", 3)
    starts = {node: node.cluster.start_member() for node in map(crowd.add, "abcde")}
    joined = []
    for node, started in starts.items():
        with contextlib.suppress(StartMemberFailed):
            crowd.result(started)
            joined.append(node)
    assert len(joined) == 3
    names = [node.name for node in joined]
    crowd.run_until(lambda: all(n.cluster.members() == names for n in joined))
    crowd.kill(joined[0])
    crowd.members(names[0])  # A restarted member does not count twice.


@pytest.mark.parametrize("first", [Crowd.members, Crowd.clients])
def test_a_client_whose_name_is_in_use_leaves(crowd, first):
    (a,) = crowd.members("a")
    (old,) = first(crowd, ["north"])
    assert ask(crowd, a, "valve", "north", 0)[2] == 1
    twin = crowd.add("north")
    twin.cluster.start_client()
    crowd.run_until(lambda: twin.log and not twin.cluster.members(), 10)
    assert twin.log[0].endswith("another node has the name 'north'")
    assert ask(crowd, a, "valve", "north", 0)[2] > 1
    assert old.cluster.virtual_actor_count() == 1


def test_of_clients_that_start_at_once_with_one_name_one_stays(crowd):
    (a,) = crowd.members("a")
    twins = [crowd.add("north") for _ in range(4)]
    for twin in twins:
        twin.cluster.start_client()
    crowd.run_until(lambda: sum(bool(twin.log) for twin in twins) >= 3, 10)
    assert ask(crowd, a, "valve", "north", 0)[0] == "north"
    assert [t.cluster.virtual_actor_count() for t in twins if not t.log] == [1]


def test_a_client_leaves_when_a_member_takes_its_name(crowd):
    (a,) = crowd.members("a")
    (client,) = crowd.clients(["north"])
    (member,) = crowd.members(["north"])
    crowd.run_until(lambda: not client.cluster.members(), 10)
    assert client.log == ["cluster: leaves, as another node has the name 'north'"]
    assert ask(crowd, a, "valve", "north", 0)[0] == "north"
    assert member.cluster.virtual_actor_count() == 1


def test_a_client_that_restarts_has_no_name_conflict_with_its_last_boot(crowd):
    (a,) = crowd.members("a")
    (old,) = crowd.clients(["north"])
    crowd.pause(old)
    (new,) = crowd.clients(["north"])
    for _ in range(3):
        crowd.result(new.cluster.shutdown())
        crowd.result(new.cluster.start_client())
    assert ask(crowd, a, "valve", "north", 0)[0] == "north"
    assert new.cluster.members() == ["a"]


def test_a_client_knows_one_member_and_hosts_only_its_homed_kinds(crowd):
    a, *_ = crowd.members("abc")
    north, south = crowd.clients(["north", "south"])
    (laptop,) = crowd.clients(["laptop"], kinds=None, homes=None)
    assert len(north.cluster.members()) == 1
    for number in range(9):
        owner = rendezvous("where", str(number), list("abc"))
        assert ask(crowd, north, "where", str(number), 0)[0] == owner
    for count, node in enumerate([a, south, laptop, north], 1):
        assert ask(crowd, node, "valve", "north", 0) == ["north", "north", count]
    assert ask(crowd, north, "valve", "b", 0) == ["b", "b", 1]
    assert crowd.result(a.cluster.status("north"))["kinds"] == {"valve": 1}
    assert a.cluster.members() == list("abc")

    crowd.kill(north)
    # After 1 s of silence, remoting probes a peer before it sends to it.
    crowd.run_for(1)
    for name in "north", "nobody":
        for asker in south, laptop:  # The laptop hears it from a member.
            with pytest.raises(AttemptsExhausted, match=f"its home '{name}' is away"):
                crowd.result(asker.cluster.request("valve", name, 0))


@pytest.mark.parametrize("end", [Crowd.kill, Crowd.pause])
def test_a_client_finds_another_member_when_its_own_has_gone(crowd, end):
    members = {member.name: member for member in crowd.members("ab")}
    (client,) = crowd.clients(["client"])
    end(crowd, members.pop(*client.cluster.members()))
    (identity,) = owned_by(*members, ["a", "b"], "where")
    assert ask(crowd, client, "where", identity, 0)[0] == next(iter(members))
    assert client.cluster.members() == list(members)


def test_a_publish_that_was_never_sent_goes_through_another_member(crowd):
    members = {member.name: member for member in crowd.members("ab")}
    (client,) = crowd.clients(["client"])
    crowd.result(members.pop(*client.cluster.members()).system.shutdown())
    (heir,) = members.values()
    crowd.run_until(lambda: heir.cluster.members() == [heir.name])
    probe = Probe(heir.system)
    crowd.result(heir.cluster.subscribe("alarms", probe.ref))
    crowd.result(client.cluster.request(*PUBLISH, 30_000, 10))
    crowd.run_until(lambda: probe.messages)
    assert probe.messages == ["leak"]


def test_a_topic_reaches_members_and_more_clients_than_gossip_has_room_for(crowd):
    members = crowd.members("ab")
    clients = crowd.clients(f"client-{number}" for number in range(140))
    probes = {node: Probe(node.system) for node in members + clients}
    valve = ClusterIdentity("valve", "client-7")
    subscribing = [n.cluster.subscribe("alarms", p.ref) for n, p in probes.items()]
    crowd.results(subscribing + [members[0].cluster.subscribe("alarms", valve)])
    crowd.result(clients[0].cluster.publish("alarms", "leak"))
    crowd.result(members[1].cluster.publish("alarms", "fire"))
    crowd.run_until(lambda: all(len(p.messages) == 2 for p in probes.values()))
    assert {tuple(probe.messages) for probe in probes.values()} == {("leak", "fire")}
    assert ask(crowd, members[0], "valve", "client-7", 0)[2] == 3


def test_a_fleet_keeps_to_18_library_frames(crowd):
    """A Pico W's stack has about 31, and no emulator here has a network."""
    deepest = []

    def gauge(frame, event, argument):
        names = []
        while frame and event == "call":
            if frame.f_code.co_filename.startswith(library):
                names.append(frame.f_code.co_name)
            frame = frame.f_back
        deepest[:] = max(deepest, names, key=len)

    library = str(ROOT / "lib")
    sys.setprofile(gauge)
    try:
        a, b = crowd.members("ab")
        (laptop,) = crowd.clients(["laptop"], kinds=None, homes=None)
        (identity,) = owned_by("b", ["a", "b"])
        ask(crowd, laptop, "tank", identity, 1)
        with pytest.raises(AttemptsExhausted):
            crowd.result(laptop.cluster.request("valve", "nobody", 0))
        crowd.members(["b", "laptop"])
        crowd.run_until(lambda: not b.cluster.members() + laptop.cluster.members())
        ask(crowd, a, "tank", identity, 1)
        crowd.result(a.cluster.shutdown())
    finally:
        sys.setprofile(None)
    assert 12 < len(deepest) <= 18, " ".join(deepest)


def test_foreign_messages_on_our_subjects_are_counted_drops(crowd, server):
    (a,) = crowd.members("a")

    async def litter(connection):
        for subject, data in [
            ("perdure.v1.frames.a.b", b"x" * 60),
            ("perdure.v1.frames.a.b", b"x" * 5000),
            ("perdure.v1.frames.a.=zz", b"x" * 60),
            ("perdure.v1.beats.farm", b"\xff\xfe"),
            ("perdure.v1.beats.farm", b"* 1"),
            ("perdure.v1.beats.farm", b"a $>"),
            ("perdure.v1.beats.farm", b"ghost 0123456789abcdef"),
            ("perdure.v1.gateway.farm", b"hello"),
            ("$KV.perdure-members-v1.farm.fake", b"fake 1\n" + b"x" * 40),
            ("perdure.v1.beats.farm", b"fake 1"),
            ("$KV.perdure-locks-v1.farm.where.x", b"\xff"),
        ]:
            await connection.publish(subject, data)
            if subject[0] == "$":
                await connection.jetstream().publish(subject, data)

    ask(crowd, a, "where", "makes the bucket", 0)
    observe(server, litter)
    assert ask(crowd, a, "where", "x", 0) == ["a", "x", 1]
    expected = {
        "foreign frame": 2,
        "foreign beat": 4,
        "foreign question": 1,
        "foreign lease, or another cluster key": 1,
        "foreign lock": 1,
    }
    crowd.run_until(lambda: a.nats.dropped == expected)
    assert a.system.remoting.dropped == {"wrong key or cluster name": 1}
    assert a.cluster.members() == ["a"]


def test_a_member_with_another_key_is_no_member(crowd):
    (a,) = crowd.members("a")
    (stranger,) = crowd.members("b", key="another key of 16 bytes")
    crowd.run_until(lambda: a.nats.dropped and stranger.nats.dropped)
    assert (a.cluster.members(), stranger.cluster.members()) == (["a"], ["b"])


def test_a_node_with_the_same_name_and_another_key_does_not_take_the_lease(crowd):
    (a,) = crowd.members("a")
    stranger = crowd.add("a", key="another key of 16 bytes", join_timeout_ms=300)
    with pytest.raises(StartMemberFailed, match="'a' .* another cluster key"):
        crowd.result(stranger.cluster.start_member())
    assert ask(crowd, a, "where", "x", 0) == ["a", "x", 1]
    assert a.log == []


def test_the_buckets_refuse_a_value_that_a_board_could_not_read(crowd, server):
    longest = {"é" * 31 + str(number): KINDS["where"] for number in range(9)}
    (a,) = crowd.members(["é" * 32], kinds=longest, cluster_name="é" * 32)
    ask(crowd, a, min(longest), "é" * 127, 0)

    async def litter(connection):
        for bucket in "members", "locks":
            with pytest.raises(nats.js.errors.APIError, match="exceeds maximum"):
                subject = f"$KV.perdure-{bucket}-v1.farm.x"
                await connection.jetstream().publish(subject, bytes(3000))

    observe(server, litter)


def test_members_make_deleted_buckets_again(crowd, server):
    a, b = crowd.members("ab")
    (identity,) = owned_by("b", ["a", "b"])
    ask(crowd, a, "tank", identity, 1)

    async def wipe(connection):
        for stream in LEASES, LOCKS:
            await connection.jetstream().delete_stream(stream)

    observe(server, wipe)
    for node in a, b:
        node.provider._session.lease.renew_now()
    crowd.run_until(lambda: not b.cluster.virtual_actor_count())
    crowd.run_until(lambda: a.cluster.members() == b.cluster.members() == ["a", "b"])
    assert ask(crowd, a, "tank", identity, 1)[1] == 2
    crowd.run_until(lambda: stored(server, LEASES) == 2)


@pytest.mark.parametrize(
    "options, words",
    [
        (None, "NatsUnavailable: no connection to 127.0.0.1"),
        ({"jetstream": False}, "JetStreamError: JetStream is off"),
        ({"token": "right"}, "NatsAuthError: the server refuses the credentials"),
    ],
)
def test_a_server_that_cannot_serve_fails_the_start_by_name(tmp_path, options, words):
    server = NatsServer(tmp_path, **options or {})
    with Crowd([server.url], token="wrong", join_timeout_ms=500) as crowd:
        try:
            if options:
                server.start()
            member = crowd.add("a").cluster.start_member()
            client = crowd.add("b").cluster.start_client()
            with pytest.raises(StartMemberFailed, match=words):
                crowd.result(member)
            with pytest.raises(StartClientFailed, match=words):
                crowd.result(client)
        finally:
            server.close()


def test_the_subjects_and_buckets_are_those_of_version_1(crowd, server):
    """What every later release has to read and write; see docs/fleet-format.md."""
    (a,) = crowd.members(["a.1"], cluster_name="my farm")
    ask(crowd, a, "where", "x/é", 0)
    (client,) = crowd.clients(["c 2"], cluster_name="my farm")
    crowd.pause(client)

    async def look(connection):
        heard = await connection.subscribe("perdure.v1.>")
        await connection.flush()
        await asyncio.to_thread(talk)
        messages = {}
        while len(messages) < 3:
            message = await heard.next_msg(30)
            messages[message.subject] = message
        jetstream = connection.jetstream()
        leases = await jetstream.key_value("perdure-members-v1")
        locks = await jetstream.key_value("perdure-locks-v1")
        ages = [(await bucket.status()).ttl for bucket in (leases, locks)]
        lease = await leases.get("my=20farm.a=2E1")
        lock = await locks.get("my=20farm.where.x=2F=C3=A9")
        return messages, ages, lease.value, lock.value

    def talk():
        crowd.resume(client)
        ask(crowd, client, "where", "x/é", 0)
        lease = a.provider._session.lease
        expires_ms = lease.expires_ms
        crowd.run_until(lambda: lease.renew_now() or lease.expires_ms > expires_ms)
        crowd.run_for(0.1)

    messages, ages, lease, lock = observe(server, look)
    there, back = "perdure.v1.frames.a=2E1.c=202", "perdure.v1.frames.c=202.a=2E1"
    assert (messages[there].reply, messages[back].reply) == (back, there)
    beat = messages["perdure.v1.beats.my=20farm"].data
    assert re.fullmatch(rb"a=2E1 [0-9a-f]{16}", beat)
    assert re.fullmatch(beat + rb" \d+", lock)
    assert ages == [20.0, 0]
    assert lease.startswith(beat + b"\n")
    id, kinds, _ = cbor2.loads(lease[len(beat) + 1 : -16])
    assert id == a.cluster.member("a.1").id
    assert list(kinds) == ["perdure.topic", "tank", "valve", "where"]
    key = hmac.digest(KEY.encode(), b"perdure frames:my farm", "sha256")
    assert lease[-16:] == hmac.digest(key, lease[:-16], "sha256")[:16]
    subscriptions = server.monitor("connz?subs=detail")["connections"][0]
    assert {"subject": "perdure.v1.gateway.my=20farm", "qgroup": "members"} in [
        {"subject": each["subject"], "qgroup": each.get("qgroup")}
        for each in subscriptions["subscriptions_list_detail"]
    ]
    hashed = "#" + hashlib.sha256(b"a/b").hexdigest()[:32]
    assert a.system.remoting.transport.resolve("a/b") == hashed
