"""An MQTT 3.1.1 broker for tests. It has no sockets: each `Peer` is fed bytes.

Where the standard leaves a choice it does as Mosquitto does. It takes any password, and
hangs up on QoS 2.
"""

from perdure.mqtt.topics import filter_field, matches, topic_field

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

_CONNECT, _CONNACK, _PUBLISH, _PUBACK = 0x10, 0x20, 0x30, 0x40
_SUBSCRIBE, _SUBACK, _UNSUBSCRIBE, _UNSUBACK = 0x82, 0x90, 0xA2, 0xB0
_PINGREQ, _PINGRESP, _DISCONNECT = 0xC0, 0xD0, 0xE0
_RETAIN, _DUPLICATE = 1, 8
_CLEAN_SESSION, _WILL, _WILL_RETAIN = 0x02, 0x04, 0x20

_MAX_IN_FLIGHT = 20
# A session's newest messages are dropped beyond this.
_MAX_QUEUED = 1000
_MAX_PUBLISHED = 100_000
# Of sessions, of retained topics, and of one session's filters.
_MAX_ENTRIES = 10_000
# Of a packet, and of what a client has not read.
_MAX_BYTES = 1 << 20


class Message:
    """`client_id` is the publisher's, or None for the test's own."""

    def __init__(
        self,
        topic: str,
        payload: bytes,
        qos: int,
        retain: bool,
        client_id: "str | None",
    ) -> None:
        self.topic = topic
        self.payload = payload
        self.qos = qos
        self.retain = retain
        self.client_id = client_id

    def __repr__(self) -> str:
        return "<%s: %r>" % (self.topic, self.payload)


class Broker:
    """`Rig.add_broker()` makes one.

    `catch_up` is called before the test looks or acts, and after it has acted.
    """

    def __init__(
        self, now_ms: "Callable[[], int]", catch_up: "Callable[[], object]" = bool
    ) -> None:
        self.now_ms = now_ms
        self.is_up = True
        self._catch_up = catch_up
        self._published: "list[Message]" = []
        self._retained: "dict[str, Message]" = {}
        self._sessions: "dict[str, _Session]" = {}
        self._peers: "list[Peer]" = []

    def messages(self, topic_filter: str = "#") -> "list[Message]":
        """What clients have published, and their wills, oldest first."""
        filter_field(topic_filter)
        self._settle()
        return [each for each in self._published if matches(topic_filter, each.topic)]

    def payloads(self, topic_filter: str = "#") -> "list[bytes]":
        return [each.payload for each in self.messages(topic_filter)]

    def retained(self, topic: str) -> "bytes | None":
        self._settle()
        message = self._retained.get(topic)
        return message.payload if message else None

    def clients(self) -> "list[str]":
        """The ids of those that it takes to be connected."""
        self._settle()
        return sorted(name for name, each in self._sessions.items() if each.peer)

    def publish(
        self, topic: str, payload: "bytes | str", retain: bool = False, qos: int = 1
    ) -> None:
        """As another client would."""
        topic_field(topic)
        data = payload.encode() if isinstance(payload, str) else payload
        if not isinstance(data, bytes) or qos not in (0, 1):
            raise ValueError("a payload is bytes or text, and a qos is 0 or 1")
        if not self.is_up:
            raise RuntimeError("the broker is stopped, so nobody can publish")
        self._settle()
        self._route(Message(topic, data, qos, retain, None))
        self._settle()

    def stop(self, forget: bool = False) -> None:
        """Go down, sending no wills. It may `forget` sessions and retained messages."""
        self._settle()
        self.is_up = False
        for peer in self._peers[:]:
            peer.close(sends_will=False)
        if forget:
            self._sessions.clear()
            self._retained.clear()
        self._settle()

    def start(self) -> None:
        self.is_up = True

    def accept(self, on_output: "Callable[[], object]") -> "Peer":
        """A new connection. `on_output` is called when it has bytes to read, or ends."""
        self.expire()
        peer = Peer(self, on_output)
        self._peers.append(peer)
        return peer

    def expire(self) -> None:
        """Hang up on clients that have been silent for 1.5 times their keep-alive."""
        for peer in self._peers[:]:
            if peer.patience_ms and self.now_ms() - peer.heard_ms > peer.patience_ms:
                peer.close()

    def _settle(self) -> None:
        self._catch_up()
        self.expire()

    def _route(self, message: Message) -> None:
        if message.client_id is not None:
            del self._published[: 1 - _MAX_PUBLISHED]
            self._published.append(message)
        if message.retain:
            self._retained.pop(message.topic, None)
            if message.payload and len(self._retained) < _MAX_ENTRIES:
                self._retained[message.topic] = message
        for session in list(self._sessions.values()):
            granted = [
                qos
                for pattern, qos in session.filters.items()
                if matches(pattern, message.topic)
            ]
            if granted:
                session.deliver(message, max(granted), 0)


class _Session:
    peer: "Peer | None" = None
    _last_id = 0

    def __init__(self, client_id: str, is_clean: bool) -> None:
        self.client_id = client_id
        self.is_clean = is_clean
        self.filters: "dict[str, int]" = {}
        # Each has a message and its retain flag. One in flight also has its packet id.
        self._queued: "list[tuple[Message, int]]" = []
        self._in_flight: "list[tuple[Message, int, bytes]]" = []

    def deliver(self, message: Message, granted_qos: int, flags: int) -> None:
        if not (message.qos and granted_qos):
            self._send(message, flags, b"")
        elif len(self._queued) < _MAX_QUEUED:
            self._queued.append((message, flags))
            self._send_queued()

    def resume(self) -> None:
        for message, flags, packet_id in self._in_flight:
            self._send(message, flags | _DUPLICATE, packet_id)
        self._send_queued()

    def acknowledge(self, packet_id: bytes) -> None:
        self._in_flight = [each for each in self._in_flight if each[2] != packet_id]
        self._send_queued()

    def _send_queued(self) -> None:
        while self.peer and self._queued and len(self._in_flight) < _MAX_IN_FLIGHT:
            self._last_id = self._last_id % 65535 + 1
            message, flags = self._queued.pop(0)
            self._in_flight.append((message, flags, self._last_id.to_bytes(2, "big")))
            self._send(*self._in_flight[-1])

    def _send(self, message: Message, flags: int, packet_id: bytes) -> None:
        if self.peer:
            topic = message.topic.encode()
            body = len(topic).to_bytes(2, "big") + topic + packet_id + message.payload
            self.peer.send(_PUBLISH | flags | 2 * bool(packet_id), body)


class _Fields:
    """A packet's body. Reading past its end raises ValueError."""

    def __init__(self, body: bytes) -> None:
        self.rest = body

    def take(self, count: int) -> bytes:
        if count > len(self.rest):
            raise ValueError
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def number(self) -> int:
        return int.from_bytes(self.take(2), "big")

    def data(self) -> bytes:
        return self.take(self.number())

    def text(self) -> str:
        return self.data().decode()


class Peer:
    """The broker's end of one connection. Whoever carries it empties `output`."""

    is_closed = False
    output = _input = b""
    patience_ms = 0
    _session: "_Session | None" = None
    _will: "Message | None" = None

    def __init__(self, broker: Broker, on_output: "Callable[[], object]") -> None:
        self._broker = broker
        self._on_output = on_output
        self.heard_ms = broker.now_ms()

    def feed(self, data: bytes) -> None:
        """Take in what the client sent. A breach of the protocol ends the connection."""
        self._broker.expire()
        self._input += data
        try:
            while not self.is_closed and (packet := self._next_packet()):
                self.heard_ms = self._broker.now_ms()
                self._handle(packet[0], _Fields(packet[1]))
        except ValueError:
            self.close()

    def close(self, sends_will: bool = True) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        broker, session = self._broker, self._session
        broker._peers.remove(self)
        if session:
            session.peer = None
            if session.is_clean:
                del broker._sessions[session.client_id]
        if self._will and sends_will:
            broker._route(self._will)
        self._on_output()

    def send(self, kind: int, body: bytes = b"") -> None:
        head, left = [kind], len(body)
        while left > 127:
            head.append(128 | left & 127)
            left >>= 7
        unread = len(self.output)
        if unread > _MAX_BYTES:
            return self.close()
        self.output += bytes(head + [left]) + body
        if not unread:
            self._on_output()

    def _next_packet(self) -> "tuple[int, bytes] | None":
        data, size = self._input, 0
        for at in range(1, min(len(data), 5)):
            size |= (data[at] & 127) << 7 * (at - 1)
            if size > _MAX_BYTES or at == 4 and data[at] > 127:
                raise ValueError
            if data[at] < 128:
                end = at + 1 + size
                if len(data) < end:
                    break
                self._input = data[end:]
                return data[0], data[at + 1 : end]
        return None

    def _handle(self, kind: int, fields: _Fields) -> None:
        session = self._session
        if kind == _CONNECT and not session:
            self._connect(fields)
        elif not session:
            raise ValueError
        elif kind & 0xF4 == _PUBLISH:  # At QoS 0 or 1.
            qos, topic = kind >> 1 & 1, fields.text()
            topic_field(topic)
            packet_id, retain = fields.take(2 * qos), bool(kind & _RETAIN)
            self._broker._route(
                Message(topic, fields.rest, qos, retain, session.client_id)
            )
            if qos:
                self.send(_PUBACK, packet_id)
        elif kind == _PUBACK:
            session.acknowledge(fields.take(2))
        elif kind == _SUBSCRIBE:
            self._subscribe(session, fields)
        elif kind == _UNSUBSCRIBE:
            packet_id = fields.take(2)
            while fields.rest:
                session.filters.pop(fields.text(), None)
            self.send(_UNSUBACK, packet_id)
        elif kind == _PINGREQ:
            self.send(_PINGRESP)
        else:
            self.close(sends_will=kind != _DISCONNECT)

    def _connect(self, fields: _Fields) -> None:
        if fields.data() != b"MQTT" or fields.take(1) != b"\x04":
            return self._refuse(1)
        flags, keep_alive_s, client_id = (
            fields.take(1)[0],
            fields.number(),
            fields.text(),
        )
        is_clean, sessions = bool(flags & _CLEAN_SESSION), self._broker._sessions
        if not client_id and is_clean:
            client_id = "anonymous-%x" % id(self)
        if not client_id or client_id not in sessions and len(sessions) == _MAX_ENTRIES:
            return self._refuse(2)
        if flags & _WILL:
            topic, payload = fields.text(), fields.data()
            topic_field(topic)
            qos, retain = min(flags >> 3 & 3, 1), bool(flags & _WILL_RETAIN)
            self._will = Message(topic, payload, qos, retain, client_id)
        earlier = sessions.get(client_id)
        if earlier and earlier.peer:
            # A client that takes its own session over is not reported as gone.
            earlier.peer.close(sends_will=is_clean or earlier.is_clean)
        kept = None if is_clean else sessions.get(client_id)
        session = sessions[client_id] = kept or _Session(client_id, is_clean)
        session.peer, self._session = self, session
        self.patience_ms = 1500 * keep_alive_s
        self.send(_CONNACK, b"\1\0" if kept else b"\0\0")
        session.resume()

    def _refuse(self, code: int) -> None:
        self.send(_CONNACK, bytes([0, code]))
        self.close()

    def _subscribe(self, session: _Session, fields: _Fields) -> None:
        packet_id = fields.take(2)
        granted: "list[tuple[str, int]]" = []
        while fields.rest or not granted:
            pattern, qos = fields.text(), fields.take(1)[0]
            filter_field(pattern)
            if qos > 2 or len(session.filters) == _MAX_ENTRIES:
                raise ValueError
            session.filters[pattern] = min(qos, 1)
            granted.append((pattern, min(qos, 1)))
        self.send(_SUBACK, packet_id + bytes([qos for _, qos in granted]))
        retained = self._broker._retained
        for pattern, qos in granted:
            # Sorted, so that a run is the same on each interpreter.
            for topic in sorted(retained):
                if matches(pattern, topic):
                    session.deliver(retained[topic], qos, _RETAIN)
