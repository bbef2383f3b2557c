"""One conversation, byte for byte, with the test kit's broker and with Mosquitto."""

import contextlib
import socket

import pytest

from perdure_tools.board import BrokerServer

PING, PONG = b"\xc0\x00", b"\xd0\x00"


def text(data):
    return len(data).to_bytes(2, "big") + data


def packet(kind, body):
    return bytes([kind, len(body)]) + body


def publish(topic, payload, packet_id=0, flags=0):
    number = packet_id.to_bytes(2, "big") if packet_id else b""
    return packet(0x30 | flags | 2 * bool(packet_id), text(topic) + number + payload)


def puback(packet_id):
    return packet(0x40, packet_id.to_bytes(2, "big"))


class Client:
    def __init__(self, url, name, clean=False, will=False, keep_alive_s=60):
        port = int(url.rpartition(":")[2])
        self.socket = socket.create_connection(("127.0.0.1", port), 15)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        head = text(b"MQTT") + bytes([4, 2 * clean | 0x04 * will, 0, keep_alive_s])
        last_will = (text(b"will") + text(name)) * will
        self.socket.sendall(packet(0x10, head + text(name) + last_will))
        self.had_session = self.read(4) == b"\x20\x02\x01\x00"

    def read(self, count):
        data = b""
        while len(data) < count and (more := self.socket.recv(count - len(data))):
            data += more
        return data

    def say(self, data=b""):
        """All that the broker has sent, up to its answer to a ping after `data`."""
        self.socket.sendall(data + PING)
        heard = b""
        while (head := self.read(2)) not in (PONG, b""):
            heard += head + self.read(head[1])
        return heard

    def subscribe(self, topic_filter, qos):
        return self.say(packet(0x82, b"\0\1" + text(topic_filter) + bytes([qos])))

    def leave(self, last_words=b""):
        self.socket.sendall(last_words)
        self.socket.shutdown(socket.SHUT_WR)
        assert self.read(1) == b""


@pytest.fixture(params=["test kit", "mosquitto"])
def connect(request):
    with contextlib.ExitStack() as stack:
        if request.param == "mosquitto":
            url = request.getfixturevalue("mosquitto").url
        else:
            url = stack.enter_context(BrokerServer()).url

        def connect(name, **options):
            client = Client(url, name, **options)
            stack.enter_context(client.socket)
            return client

        yield connect


def test_both_brokers_say_the_same(connect):
    home, board = connect(b"home", clean=True), connect(b"board", will=True)
    assert not board.had_session
    assert home.subscribe(b"will", 0) == b"\x90\x03\0\1\0"

    # A retained message is replaced, deleted, and flagged only at a subscription.
    for topic, payload in (b"a/x", b"1"), (b"a/x", b"2"), (b"a/y", b"3"), (b"a/y", b""):
        assert home.say(publish(topic, payload, 9, flags=1)) == puback(9)
    assert board.subscribe(b"a/+", 1) == b"\x90\x03\0\1\1" + publish(b"a/x", b"2", 1, 1)
    home.say(publish(b"a/x", b"4", 9, flags=1) + publish(b"a/z", b"5"))
    home.say(publish(b"a/x/deeper", b"6") + publish(b"a", b"7"))
    assert board.say(puback(1)) == publish(b"a/x", b"4", 2) + publish(b"a/z", b"5")

    # A lost connection sends the will. The session repeats, and queues QoS 1 alone.
    board.leave()
    assert home.say() == publish(b"will", b"board")
    home.say(publish(b"a/q", b"0"))
    for number in range(21):
        home.say(publish(b"a/q", b"%d" % number, 9))
    board = connect(b"board", will=True)
    queued = [publish(b"a/q", b"%d" % number, number + 3) for number in range(21)]
    assert board.had_session
    assert board.say() == publish(b"a/x", b"4", 2, flags=8) + b"".join(queued[:19])
    assert board.say(b"".join(map(puback, range(2, 22)))) == b"".join(queued[19:])
    assert board.say(puback(22) + puback(23)) == b""

    # Taking a session over sends no will, and nor does a DISCONNECT.
    earlier, board = board, connect(b"board", will=True)
    assert board.had_session and earlier.read(1) == b""
    assert board.say(packet(0xA2, b"\0\2" + text(b"a/+"))) == b"\xb0\x02\0\2"
    home.say(publish(b"a/x", b"8", 9))
    assert board.say() == b""
    board.leave(b"\xe0\x00")
    assert home.say() == b""

    # A clean session forgets, and a breach of the protocol sends the will.
    board = connect(b"board", clean=True, will=True)
    assert not board.had_session
    board.socket.sendall(publish(b"a/#", b"9"))
    assert board.read(1) == b"" and home.say() == publish(b"will", b"board")

    # So does silence.
    connect(b"mute", will=True, keep_alive_s=1)
    assert home.read(12) == publish(b"will", b"mute")
