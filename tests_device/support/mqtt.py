"""A client whose socket is a script, for what no broker can be made to say.

A test that needs only a well-behaved broker takes `Rig.add_broker()`.

The bytes here are spelt out from the standard, and share no code with the client.
"""

from perdure.mqtt import MqttClient
from perdure.testkit import Probe, Rig

CONNACK = b"\x20\x02\x00\x00"
SESSION_PRESENT = b"\x20\x02\x01\x00"
PINGREQ = b"\xc0\x00"
PINGRESP = b"\xd0\x00"


def framed(kind, body):
    length, left = b"", len(body)
    while left > 127:
        length += bytes([128 + left % 128])
        left //= 128
    return bytes([kind]) + length + bytes([left]) + body


def two(number):
    return bytes([number // 256, number % 256])


def text(data):
    return two(len(data)) + data


def publish(topic, payload=b"", packet_id=0, flags=0):
    if packet_id:
        return framed(0x32 | flags, text(topic) + two(packet_id) + payload)
    return framed(0x30 | flags, text(topic) + payload)


def puback(packet_id):
    return b"\x40\x02" + two(packet_id)


class ScriptedSocket:
    def __init__(self):
        self.incoming = self.sent = b""
        self.piece = 512
        self.hung_up = self.closed = self.is_full = False

    def readinto(self, buffer):
        count = min(len(self.incoming), len(buffer), self.piece)
        buffer[:count] = self.incoming[:count]
        self.incoming = self.incoming[count:]
        return count if count or self.hung_up else None

    def write(self, data):
        if self.is_full:
            return None
        self.sent += bytes(data)
        return len(data)

    def close(self):
        self.closed = True

    recv_into = readinto
    send = write


class ScriptedClient(MqttClient):
    def _connect(self):
        self.set_alarm(0)
        if not self._may_connect():
            return
        self.wire = self._socket = self.stream = ScriptedSocket()
        self.set_alarm(5000)

    def is_ready(self, event):
        return True


class Bench:
    """An MQTT client on a scripted socket. The test acts as its broker."""

    def __init__(self, rig=None, **options):
        self.rig = rig or Rig()
        self.system = self.rig.system
        self.system.toolbox._quiet = True
        self.client = ScriptedClient(self.system, "mqtt://broker", "north", **options)
        self.probe = Probe(self.system)

    def take(self):
        """What the client has sent since the last call."""
        self.system.run_until_idle()
        wire = self.client.wire
        sent, wire.sent = wire.sent, b""
        return sent

    def say(self, data):
        """Sends `data` as the broker, and returns the client's answer."""
        wire = self.client.wire
        wire.incoming += data
        left = None
        while left != len(wire.incoming):
            left = len(wire.incoming)
            self.system.run_until_idle()
        return self.take()

    def await_connect(self):
        self.system.run_until_idle()
        while self.client.wire.closed:
            self.system.run_for(50)
        return self.take()

    def accept(self):
        """Accepts the connection and acknowledges the client's "online" message.
        Returns what the client sends after that message."""
        self.await_connect()
        online, rest = self.say(CONNACK).split(b"online", 1)
        return rest + self.say(b"\x40\x02" + online[-2:])

    def hang_up(self):
        self.client.wire.hung_up = True
        self.system.run_until_idle()

    def logged(self, part):
        return [line for line in self.system.toolbox.logged if part in line]


def subscribed(ref=None, bench=None, retained=False, **options):
    """A connected bench whose probe, or `ref`, gets every topic."""
    bench = bench or Bench(**options)
    bench.client.subscribe("#", ref or bench.probe.ref, retained=retained)
    assert bench.accept() == b"\x82\x06\x00\x02\x00\x01#\x01"
    assert bench.say(b"\x90\x03\x00\x02\x01") == b""
    return bench
