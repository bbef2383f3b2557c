"""What is said to the broker, and what is made of its packets.

Requests go out in order, without waiting for each other's answers. Those that a lost
connection left unanswered go again singly, which shows the one that a broker hangs up on.
"""

from perdure._io.tcp import Connection
from perdure.future import PENDING, Future
from perdure.mqtt.topics import filter_field, matches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure._io.tcp import Conversation
    from perdure.mqtt.subscription import Subscription

const = int  # MicroPython's compiler inlines these, so that they take no heap.
# A packet's first byte.
_CONNACK = const(0x20)
_PUBLISH = const(0x30)
_PUBACK = const(0x40)
_PUBREC = const(0x50)
_PUBREL = const(0x62)
_PUBCOMP = const(0x70)
_SUBSCRIBE = const(0x82)
_SUBACK = const(0x90)
_PINGRESP = const(0xD0)
_RETAIN = const(1)
_QOS_1 = const(2)
_QOS = const(6)
_DUPLICATE = const(8)

_READABLE = const(1)
_MOST_HANG_UPS = const(5)
_MOST_MISSES = const(3)
# An RP2's `write` blocks for up to 10 s once 32 segments are unacknowledged. Yet
# answers must keep up with the 20 commands that Mosquitto has on their way.
_MOST_IN_FLIGHT = const(24)
_MOST_UNSENT_PACKETS = const(64)
_ENOUGH_UNSENT_BYTES = const(512)
# Twice what Mosquitto queues. An unbroken stream of new messages would never end a backlog.
_LONGEST_BACKLOG = const(2000)


class MqttError(Exception):
    """The broker is away or breaks the protocol, or too much is waiting for it."""


class MqttRefused(MqttError):
    """The broker turned down this client, a subscription or a message."""


class MqttConnected:
    """Published each time the broker accepts the client."""


class MqttDisconnected:
    """Published when the connection is lost, or an attempt fails for a new reason."""

    def __init__(self, error: MqttError) -> None:
        self.error = error


class MqttMessage:
    """`retained` marks what the broker had kept from before the subscription, and
    `queued` what it may have kept while this client was away. Either can be of any age.
    """

    def __init__(
        self, topic: str, payload: bytes, retained: bool, queued: bool = False
    ) -> None:
        self.topic = topic
        self.payload = payload
        self.retained = retained
        self.queued = queued


class Request(Future):  # type: ignore[type-arg]
    """A packet that waits for its acknowledgement. Its id goes between the two parts."""

    _id = b""
    _hang_ups = 0
    _is_repeated = False
    _is_renewed = False  # Made anew for each connection.

    def __init__(self, kind: int, before: bytes, after: bytes) -> None:
        self._kind = kind
        self._before = before
        self._after = after


def packet(kind: int, body: bytes) -> bytes:
    header, size = [kind], len(body)
    while size > 127:
        header.append(size & 127 | 128)
        size >>= 7
    return bytes(header + [size]) + body


class Session(Connection):
    # Why it is not connected; None while it is, and before the first attempt ends.
    error: "MqttError | None" = None
    # Messages given up on, in either direction.
    dropped = 0

    _hello: bytes
    _status_topic: bytes
    _max_bytes: int
    _requests: "list[Request]"
    _subscriptions: "list[Subscription]"
    # [message or None, its acknowledgement]. The first is with its subscribers.
    _inbox: "list[list[Any]]"
    _handled: "list[Future[bool]] | None" = None
    _in_flight = 0  # So many of the requests, from the first on.
    _overdue: "Request | None" = None
    _last_id = 0
    _misses = 0  # Failures in a row, while there was a network.
    # How many more messages count as queued. A broker sends those a window at a time, and
    # does not mark the last. So they end when it answers something that was sent after
    # every acknowledgement, with no message in between.
    _backlog = 0
    _is_probing = False
    _pings = 0  # Those that are unanswered.

    def converse(self) -> "Conversation":
        if self.tls:
            self.start_tls()
        self.write(self._hello)
        while True:
            kind, byte = yield 2
            size, shift = byte & 127, 7
            while byte > 127 and shift < 28:
                byte = (yield 1)[0]
                size |= (byte & 127) << shift
                shift += 7
            if byte > 127 or self.connected == (kind == _CONNACK):
                break
            if kind & 0xF0 == _PUBLISH and size > 2:
                high, low = yield 2
                length, qos = high << 8 | low, kind & _QOS
                size -= length + (4 if qos else 2)
                if size < 0 or not length or qos == _QOS:
                    break
                fits = length + size <= self._max_bytes
                topic = yield length if fits else -length
                packet_id = (yield 2) if qos else b""
                payload = (yield size if fits else -size) if size else b""
                try:
                    name = topic.decode()
                except UnicodeError:
                    break
                if packet_id == b"\0\0" or "\0" in name or "+" in name or "#" in name:
                    break
                message = None
                retained = bool(kind & _RETAIN)
                queued = bool(self._backlog) and not retained
                if self._backlog:
                    self._backlog, self._is_probing = self._backlog - 1, False
                if fits:
                    message = MqttMessage(name, payload, retained, queued)
                else:
                    self._give_up("a message is over max_message_bytes")
                # QoS 2 is never asked for, but an earlier firmware's session may have it.
                answer = _PUBACK if qos == _QOS_1 else _PUBREC
                self._inbox.append([message, packet_id and packet(answer, packet_id)])
                del message, payload
            elif kind == _PINGRESP and not size:
                self._pings = max(self._pings - 1, 0)
                self._answered()
            else:
                if size != (3 if kind == _SUBACK else 2):
                    break
                if not self._accept(kind, (yield size)):
                    break
        raise MqttError("the broker sent a malformed packet (type 0x%02x)" % kind)

    def _accept(self, kind: int, body: bytes) -> bool:
        """False if the broker had no business sending this."""
        code = body[-1]
        if kind == _CONNACK and body[0] < 2:
            if code:
                why = "the client id" if code == 2 else "service"
                why = "the user or password" if code in (4, 5) else why
                raise MqttRefused("the broker refuses %s (code %d)" % (why, code))
            self._backlog = _LONGEST_BACKLOG if body[0] else 0  # "Session present"
            self._is_probing, self._pings = True, 0  # "online" is the first probe.
            self._begin()
            return True
        if kind == _PUBREL:
            self.write(packet(_PUBCOMP, body))
            return True
        for request in self._requests[: self._in_flight]:
            # Each answer's type is the one after its request's.
            if body[:2] == request._id and kind == (request._kind & 0xF0) + 16:
                self._in_flight -= 1
                self._requests.remove(request)
                self._answered()
                if kind == _SUBACK and code > 1:
                    why = "the broker refuses the filter %r"
                    why %= request._after[2:-1].decode()
                    self.system.toolbox.log("MQTT: " + why)
                    request.set_exception(MqttRefused(why))
                request.set_result(None)
                return True
        return False

    def _answered(self) -> None:
        if self._is_probing and not self._pings:
            self._backlog = 0

    def _wish(self, pattern: str) -> bytes:
        """The broker has one subscription for a filter, which must serve every actor."""
        qos = 0
        for each in self._subscriptions:
            if each.pattern == pattern and each.ref.is_alive():
                qos |= each.qos
        return filter_field(pattern) + bytes([qos])

    def _begin(self) -> None:
        renewed = [Request(_PUBLISH | _QOS_1 | _RETAIN, self._status_topic, b"online")]
        # Even if the broker has the session, it may have it from an old backup.
        asked = [each._after for each in self._requests if each._kind == _SUBSCRIBE]
        for subscription in self._subscriptions:
            wish = self._wish(subscription.pattern)
            if wish not in asked and subscription.ref.is_alive():
                asked.append(wish)
                renewed.append(Request(_SUBSCRIBE, b"", wish))
        for request in renewed:
            request._is_renewed = True
        self._requests = renewed + self._requests
        self.error, self._misses = None, 0
        self.mark_established()
        self.system.event_stream.publish(MqttConnected())

    def _send_more(self) -> None:
        requests = self._requests
        while self.connected and self._in_flight < min(len(requests), _MOST_IN_FLIGHT):
            request = requests[self._in_flight]
            must_wait = self._in_flight and (request._id or requests[0]._is_repeated)
            if must_wait or self.unsent_bytes > _ENOUGH_UNSENT_BYTES:
                return
            kind, request._is_repeated = request._kind, bool(request._id)
            if not request._id:
                self._last_id = self._last_id % 65535 + 1
                request._id = self._last_id.to_bytes(2, "big")
            elif kind < _SUBSCRIBE:
                kind |= _DUPLICATE
            self.write(packet(kind, request._before + request._id + request._after))
            self._in_flight += 1

    def send_ping(self) -> None:
        request = self._requests[0] if self._in_flight else None
        if request:
            request._hang_ups = 0  # It was not hung up on.
        if len(self._inbox) > 1:
            self._heard, request = True, None  # It is this side that does not listen.
        if request and request is self._overdue:
            raise MqttError("the broker does not acknowledge")
        self._overdue = request
        self._send_ping()

    def _send_ping(self) -> None:
        self._pings += 1
        self.write(b"\xc0\0")

    def on_lost(self, error: Exception) -> None:
        if self._in_flight and isinstance(error, OSError):
            self._requests[0]._hang_ups += 1
        if not self.link_up or self.link_up():
            self._misses += 1
        self._in_flight, self._overdue, inbox = 0, None, self._inbox
        # The broker repeats those of QoS 1. Their ids mean nothing from here on.
        while len(inbox) > bool(self._handled):
            message, acknowledgement = inbox.pop()
            if message and not acknowledgement:
                self._give_up("the connection ended behind a busy actor")
        if inbox:
            inbox[0][1] = b""
        if not isinstance(error, MqttError):
            error = MqttError("no connection to the broker: %r" % error)
        waiting, self._requests = self._requests, []
        for request in waiting:
            if self.is_closed:
                request.set_exception(error)
            elif request._hang_ups == _MOST_HANG_UPS:
                why = "the broker hangs up on a request"
                request.set_exception(MqttRefused(self._give_up(why)))
            elif not request._is_renewed:
                self._requests.append(request)
        if str(error) != str(self.error):
            self.system.event_stream.publish(MqttDisconnected(error))
        self.error = error

    def _give_up(self, why: str) -> str:
        count = self.dropped = self.dropped + 1
        if not count & count - 1:
            self.system.toolbox.log("MQTT: %s (%d dropped so far)" % (why, count))
        return why

    def is_busy(self) -> object:
        """A deep sleep waits while it is."""
        return self._misses < _MOST_MISSES and (self._requests or self._inbox)

    def _is_behind(self) -> bool:
        """While it is, nothing is read, and TCP holds the broker back."""
        return len(self._inbox) > 1 or len(self._queue) > _MOST_UNSENT_PACKETS

    def _watch(self, events: int) -> None:
        super()._watch(events & ~_READABLE if self._is_behind() else events)

    def _read(self) -> bool:
        self._hand_over()
        has_read = not self._is_behind() and super()._read()
        self._send_more()
        return has_read

    def _hand_over(self) -> None:
        """One message at a time, acknowledged once its subscribers have handled it."""
        inbox = self._inbox
        while inbox:
            message, acknowledgement = inbox[0]
            is_ending = self.system.is_stopping()
            if message and self._handled is None:
                if is_ending:
                    return
                self._handled = self._tell_subscribers(message)
            for handled in self._handled or ():
                outcome = handled.poll()
                # What a shutdown has cut off is left to the broker, for the next boot.
                if outcome is PENDING or is_ending and not outcome:
                    return
            self._handled = None
            del inbox[0]
            if acknowledgement:
                self.write(acknowledgement)
        if self._backlog and self.connected and not self._is_probing:
            self._is_probing = True
            self._send_ping()

    def _tell_subscribers(self, message: MqttMessage) -> "list[Future[bool]]":
        # Those that want retained messages come first, as they note each failure.
        matching = [
            each
            for wants_retained in (True, False)
            for each in self._subscriptions
            if each.retained == wants_retained
            and each.ref.is_alive()
            and matches(each.pattern, message.topic)
        ]
        refs = []
        for subscription in matching:
            if subscription.admits(message) and subscription.ref not in refs:
                refs.append(subscription.ref)
                subscription.post(message)
        if not refs and not (message.retained and matching and matching[0].retained):
            if not matching:
                why = "no actor subscribes to %r"
            elif message.retained:
                why = "ignores a retained message on %r; retained=True would take it"
            else:
                why = "ignores a queued message on %r, as its subscriber has qos=0"
            self._give_up(why % message.topic[:80])
        return [ref.caught_up() for ref in refs]
