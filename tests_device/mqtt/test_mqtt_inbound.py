from perdure import Actor
from perdure.mqtt import MqttError
from perdure.persistence import PersistentActor
from perdure.testkit import Probe
from perdure.testkit.virtual_toolbox import Random
from support.mqtt import (
    CONNACK,
    PINGREQ,
    PINGRESP,
    Bench,
    framed,
    puback,
    publish,
    subscribed,
    text,
)


def seen(probe):
    return [(m.topic, m.payload, m.retained) for m in probe.take()]


class Valve(PersistentActor):
    persistence_id = "valve"

    def receive_command(self, message):
        self.persist(message.payload, self.receive_recover)

    def receive_recover(self, event):
        pass


def busy_valve(**options):
    bench = Bench(**options)
    release = bench.rig.journal.hold("write_messages")
    return subscribed(bench.system.spawn(Valve, mailbox_size=1), bench), release


def test_each_actor_gets_a_message_once_however_many_of_its_filters_match():
    bench = subscribed(retained=True)
    other = Probe(bench.system)
    bench.client.subscribe("a/+", bench.probe.ref, retained=True)
    bench.client.subscribe("a/+", other.ref, retained=True)
    bench.take()
    packets = publish(b"a/\xc3\xa9", b"\xff", 7, flags=1) + publish(b"b")
    assert bench.say(packets) == puback(7)
    assert seen(bench.probe) == [("a/é", b"\xff", True), ("b", b"", False)]
    assert seen(other) == [("a/é", b"\xff", True)]


def test_a_command_is_acknowledged_only_once_its_event_is_stored():
    bench, release = busy_valve()
    assert bench.say(publish(b"a", b"open", 1)) == b""
    release()
    assert bench.take() == puback(1) and bench.rig.events("valve") == [b"open"]


def test_a_message_of_qos_2_from_an_older_session_is_taken_like_any_other():
    bench, release = busy_valve()
    assert bench.say(framed(0x3C, text(b"a") + b"\0\7open")) == b""
    release()
    assert bench.take() == b"\x50\x02\0\7" and bench.rig.events("valve") == [b"open"]
    assert bench.say(b"\x62\x02\0\7") == b"\x70\x02\0\7"


def test_a_full_mailbox_holds_the_broker_back_and_loses_nothing():
    bench, release = busy_valve(keep_alive_ms=2000)
    bench.client.wire.piece = 64
    numbers = range(1, 101)
    assert bench.say(b"".join([publish(b"a", b"%d" % n, n) for n in numbers])) == b""
    bench.system.run_for(4000)
    assert bench.take() == PINGREQ * 4 and len(bench.client.wire.incoming) > 700
    # A socket that is still watched would keep waking the system.
    assert bench.system.toolbox._streams == ()
    release()
    assert bench.say(b"") == b"".join([puback(n) for n in numbers])
    assert bench.rig.events("valve") == [b"%d" % n for n in numbers]
    assert (bench.client.dropped, bench.system.event_stream.dead_letter_count) == (0, 0)


def test_no_acknowledgement_of_a_lost_connection_goes_on_the_next():
    bench, release = busy_valve()
    bench.say(publish(b"a", b"1", 1) + publish(b"a", b"2", 2) + publish(b"a", b"3"))
    bench.client.reconnect(OSError("reset"))
    bench.accept()
    release()
    assert bench.take() == b"" and bench.client.dropped == 1
    assert bench.say(publish(b"a", b"2", 2, flags=8)) == puback(2)
    assert bench.rig.events("valve") == [b"1", b"2"]


def test_a_message_that_a_shutdown_leaves_unhandled_is_not_acknowledged():
    bench, release = busy_valve()
    bench.say(publish(b"a", b"1", 1) + publish(b"a", b"2", 2))
    bench.system.shutdown()
    assert bench.client.wire.sent == b""


def test_a_message_that_fails_its_actor_or_has_none_does_not_block_the_rest():
    class Fragile(Actor):
        def receive(self, message):
            raise ValueError

    bench = Bench()
    fragile = bench.system.spawn(Fragile)
    subscribed(fragile, bench)
    assert bench.say(publish(b"a", b"", 1)) == puback(1) and not bench.client.dropped
    bench.system.stop(fragile)
    bench.take()
    assert bench.say(publish(b"a\x1b", b"", 2)) == puback(2)
    assert bench.logged("no actor subscribes to 'a\\x1b' (1 dropped")


def test_an_oversize_message_is_a_counted_drop_and_acknowledged_in_its_turn():
    bench = subscribed(max_message_bytes=64)
    packets = publish(b"a", bytes(63), 1) + publish(b"a", bytes(64), 2)
    packets += publish(b"t" * 900, b"", 3) + publish(b"a", bytes(20_000))
    assert bench.say(packets + publish(b"b", b"", 4)) == b"".join(
        [puback(n) for n in (1, 2, 3, 4)]
    )
    assert seen(bench.probe) == [("a", bytes(63), False), ("b", b"", False)]
    assert bench.client.dropped == 3


def test_a_broker_that_reads_nothing_cannot_pile_up_acknowledgements():
    bench = subscribed()
    wire = bench.client.wire
    wire.is_full, wire.piece = True, 70
    bench.say(publish(b"a", b"", 1) * 200)
    assert bench.client.unsent_bytes < 400 and wire.incoming
    wire.is_full = False
    assert bench.say(b"") == puback(1) * 200


def test_each_malformed_packet_ends_the_connection_with_a_named_error():
    for packet in (
        CONNACK,
        b"\x00\x00",
        b"\xf0\x00",
        PINGREQ,
        b"\xd1\x00",
        b"\xd0\x02\x00\x00",
        b"\x30\x80\x80\x80\x80\x01",
        b"\x30\x00",
        b"\x30\x03\x00\x02a",
        b"\x32\x03\x00\x01a",
        publish(b"", b"a"),
        publish(b"\xff"),
        publish(b"a\0"),
        publish(b"a/+"),
        publish(b"#"),
        framed(0x32, text(b"a") + b"\0\0"),
        framed(0x34, text(b"a") + b"\0\0"),
        b"\x60\x02\x00\x03",
        framed(0x36, text(b"a") + b"\0\1"),
        puback(4),
        b"\x41\x02\x00\x03",
        b"\x40\x03\x00\x03\x00",
        b"\x90\x03\x00\x03\x01",
        b"\x50\x02\x00\x03",
    ):
        bench = subscribed()
        bench.client.publish("a", b"")
        bench.take()
        bench.say(packet)
        assert "malformed" in str(bench.client.error), packet
        assert seen(bench.probe) == [] and len(bench.client._requests) == 1
    for packet in publish(b"a"), PINGRESP, b"\x20\x02\x02\x00", b"HTTP/1.1 400":
        bench = Bench()
        bench.take()
        bench.say(packet)
        assert "malformed" in str(bench.client.error), packet


def random_traffic(random):
    packets, messages = b"", []
    for number in range(1, 6):
        topic = "é/a"[: 1 + random.below(3)]
        payload = bytes([random.below(256)]) * (0, 1, 122, 130, 300)[random.below(5)]
        flags = random.below(2)
        if flags:  # A retained message that repeats the last would be left out.
            payload = bytes([random.below(256), random.below(256)]) + payload[2:]
        packets += publish(topic.encode(), payload, number * random.below(2), flags)
        packets += PINGRESP * random.below(2)
        if len(payload) < 300:
            messages.append((topic, payload, bool(flags)))
    return packets, messages


def test_packets_cut_into_any_pieces_read_the_same():
    bench = subscribed(retained=True, max_message_bytes=256)
    for seed in range(40):
        random = Random(seed)
        packets, messages = random_traffic(random)
        while packets:
            cut = 1 + random.below((3, 200)[random.below(2)])
            bench.say(packets[:cut])
            packets = packets[cut:]
        assert seen(bench.probe) == messages, seed


def test_damaged_traffic_raises_nothing_else_and_the_client_comes_back():
    bench, endings = subscribed(max_message_bytes=256, keep_alive_ms=1000), set()
    client = bench.client
    for seed in range(150):
        random = Random(seed)
        damaged = bytearray(random_traffic(random)[0])
        for _ in range(1 + random.below(4)):
            reach = (8, len(damaged))[random.below(2)]
            damaged[random.below(reach)] = random.below(256)
        bench.say(bytes(damaged))
        assert len(client._partial) <= 256
        while client.connected:
            bench.system.run_for(50)
        assert type(client.error) is MqttError
        endings.add("malformed" in str(client.error))
        assert "malformed" in str(client.error) or "not answer" in str(client.error)
        assert all(0 < len(topic) + len(p) <= 256 for topic, p, _ in seen(bench.probe))
        asked = bench.accept()
        bench.say(b"\x90\x03" + asked[2:4] + b"\x01" + publish(b"a", b"well"))
        assert seen(bench.probe) == [("a", b"well", False)], seed
    assert len(endings) == 2
