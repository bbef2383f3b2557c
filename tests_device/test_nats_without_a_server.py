from perdure import ActorSystem
from perdure._io.tcp import parse_url
from perdure.nats import (
    NatsClient,
    NatsJournal,
    NatsOutbox,
    NatsSnapshotStore,
    NatsUnavailable,
    outbox,
)
from perdure.nats.jetstream import token, untoken
from perdure.persistence import (
    InMemoryJournal,
    InMemorySnapshotStore,
    JournalError,
    PersistenceExtensionId,
    PersistentActor,
    PersistentRepr,
)
from perdure.testkit import VirtualToolbox
from support.checks import raises

SCHEMES = ("nats", 4222), ("tls", 4443)


def offline_client(**options):
    """Its network is never up, so it opens no socket."""
    system = ActorSystem(VirtualToolbox(quiet=True))
    client = NatsClient(system, "127.0.0.1", **options)
    client.attempts = []
    client.link_up = lambda: client.attempts.append(system.toolbox.now_ms())
    return system, client


def test_a_nats_url_is_parsed_into_its_parts():
    for url, parts in (
        ("hub", ("hub", 4222, False, None, None)),
        ("tls://hub/", ("hub", 4443, True, None, None)),
        ("nats://t@10.0.0.1:7", ("10.0.0.1", 7, False, "t", None)),
        ("nats://u:p:%40%C3%A9@[::1]:7", ("::1", 7, False, "u", "p:@é")),
        ("[::1]", ("::1", 4222, False, None, None)),
    ):
        assert parse_url(url, *SCHEMES) == parts


def test_a_bad_address_is_refused_without_being_quoted():
    for host in "", "hub:0", "hub:65536", "hub:x", ":7", "a b", "hub/path", "hub\n":
        with raises(ValueError, "looks like nats://host:4222") as caught:
            parse_url("nats://u:s3cret@" + host, *SCHEMES)
        assert "s3cret" not in str(caught.error)
    for url in "http://hub", None, 7, "u:%zz@hub":
        with raises(ValueError, "looks like"):
            parse_url(url, *SCHEMES)


def test_any_text_is_one_token_and_comes_back():
    assert token("a.b *>=é_-Z9") == "a=2Eb=20=2A=3E=3D=C3=A9_-Z9"
    for text in ["", "=", "=2E", "水" * 100] + [chr(code) for code in range(256)]:
        assert untoken(token(text)) == text
        assert all(c in "=-_" or c.isalpha() or c.isdigit() for c in token(text))


def test_long_text_becomes_a_digest_and_strange_tokens_have_no_text():
    assert len(token("." * 5000)) == 66 and token("." * 5000) != token("." * 5001)
    for escaped in token("." * 5000), "=2e", "=41", "=F", "=FF", "a+b":
        assert untoken(escaped) is None


def test_no_subject_or_header_can_inject_a_nats_command():
    _, client = offline_client()
    for subject in "", "a b", "a\r\nPUB b 0", "a\t", "a..b", ".a", "x" * 1501, b"a":
        for call in (
            client.publish,
            client.request,
            lambda s: client.subscribe(s, print),
            lambda s: client.subscribe("a", print, s or " "),
            lambda s: client.publish("a", reply=s or " "),
        ):
            with raises(ValueError, "is not a NATS subject"):
                call(subject)
    for headers in {"a": "b\r\nc: d"}, {"a:": "b"}, {"a\n": "b"}:
        with raises(ValueError, "cannot be sent"):
            client.publish("a", b"", headers)
    with raises(TypeError, "bytes, not str"):
        client.publish("a", "text")
    assert client._backlog == []


def test_bad_arguments_are_named():
    system, client = offline_client()
    for kind, text, call in (
        (ValueError, "needs a server", lambda: NatsClient(system, [])),
        (TypeError, "is text", lambda: NatsClient(system, "a", token=b"t")),
        (ValueError, "not a certificate", lambda: NatsClient(system, "a", tls=b"?")),
        (TypeError, "NatsClient is needed", lambda: NatsJournal("nats://a")),
        (ValueError, "letters, digits", lambda: NatsJournal(client, "a.b")),
        (ValueError, "letters, digits", lambda: NatsJournal(client, "")),
        (ValueError, "1 to 5", lambda: NatsJournal(client, replicas=6)),
        (TypeError, "to a NatsJournal", lambda: NatsOutbox("p", client, "s")),
    ):
        with raises(kind, text):
            call()
    assert system._polled == (client,)


def test_connection_attempts_back_off_with_jitter_and_are_logged_once():
    system, client = offline_client()

    def refused():
        client.attempts.append(system.toolbox.now_ms())
        raise OSError("refused")

    client._connect = refused
    system.run_for(600_000)
    rests = [b - a for a, b in zip(client.attempts, client.attempts[1:])]
    assert 50 <= rests[0] <= 100 and 400 <= rests[3] <= 800
    assert 2000 <= min(rests[6:]) < 2200 and 3800 < max(rests) <= 4000
    assert len(system.toolbox.logged) == 1


def test_a_network_that_is_down_is_asked_often_and_logged_once():
    system, client = offline_client()
    system.run_for(60_000)
    rests = [b - a for a, b in zip(client.attempts, client.attempts[1:])]
    assert 200 <= min(rests) and max(rests) <= 400
    assert system.toolbox.logged == [
        "NATS at 127.0.0.1:4222: OSError: the network is down"
    ]


def test_calls_made_offline_end_in_time_and_leave_nothing_behind():
    system, client = offline_client()
    asking = client.request("a", timeout_ms=100)
    reading = NatsJournal(client).highest_sequence_nr("p")
    system.run_for(18_100)
    with raises(NatsUnavailable, "the network is down"):
        asking.poll()
    with raises(JournalError, "perdure-journal is out of reach"):
        reading.poll()
    assert (client._backlog, client._requests, client._backlog_bytes) == ([], {}, 0)


def test_the_servers_bytes_parse_alike_however_the_reads_are_split():
    sent = b'INFO {"version": "2.10.27", "max_payload": 4096}\r\nPONG\r\n'
    sent += b"MSG a 2 4\r\n\r\n\r\n\r\n"
    sent += b"MSG a 2 2050\r\n" + b"\r\n" * 1026
    sent += b"HMSG a 2 b 18 19\r\nNATS/1.0\r\nK: v\r\n\r\n!\r\n"

    class Stream:
        def readinto(self, buffer):
            size = min(self.size, len(buffer))
            piece, self.left = self.left[:size], self.left[size:]
            buffer[: len(piece)] = piece
            return len(piece) or None

        recv_into = readinto

    for size in 1, 2, 3, 7, 29, 512:
        _, client = offline_client(max_message_bytes=2048)
        seen = []
        client.subscribe("a", seen.append)
        stream = client.stream = Stream()
        stream.left, stream.size, client._conversation = sent, size, client.converse()
        client._need = next(client._conversation)
        while client.read_some():
            pass
        assert [(m.data, m.reply, m.headers) for m in seen] == [
            (b"\r\n\r\n", None, {}),
            (b"!", "b", {"K": "v"}),
        ]
        assert client.dropped == {"too large": 1} and client._partial == b""


def test_an_actor_with_a_local_journal_recovers_without_its_optional_nats_snapshot():
    class Meter(PersistentActor):
        persistence_id = "p"
        snapshot_is_optional = True

        def receive_command(self, command):
            self.persist(command, self.reply)

    system, client = offline_client()
    stores = InMemoryJournal(), NatsSnapshotStore(client)
    system.register_extension(PersistenceExtensionId(*stores))
    reply = system.spawn(Meter).ask(7, 60_000)
    system.run_for(20_000)
    assert reply.poll() == 7


def test_an_outbox_goes_on_after_a_memory_error_at_the_start_of_a_shipment():
    def fail_once(sender):
        outbox._Shipment = shipment_class
        raise MemoryError

    system, client = offline_client()
    local, server = InMemoryJournal(), NatsJournal(client)
    local.write_messages([PersistentRepr("p", 1, "event")])
    system.register_extension(PersistenceExtensionId(local, InMemorySnapshotStore()))
    shipment_class, outbox._Shipment = outbox._Shipment, fail_once
    try:
        system.spawn(lambda: NatsOutbox("p", server, "board"))
        system.run_for(60_000)
        assert outbox._Shipment is shipment_class
    finally:
        outbox._Shipment = shipment_class
    assert any("cannot ship 'p' yet" in line for line in system.toolbox.logged)
