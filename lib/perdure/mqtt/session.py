"""The session with the broker: requests going out, and messages coming in.

Requests go out in order, without waiting for each other's answers. Those that a lost
connection left unanswered are resent one at a time, to find any that makes the broker
disconnect.
"""

from perdure._io.tcp import Connection, is_silence
from perdure.future import PENDING, Future
from perdure.mqtt.packets import (
    CONNACK,
    DUPLICATE,
    PINGREQ,
    PINGRESP,
    PUBACK,
    PUBCOMP,
    PUBLISH,
    PUBREC,
    PUBREL,
    QOS_1,
    QOS_MASK,
    RETAIN,
    SUBACK,
    SUBSCRIBE,
    TYPE_MASK,
    Request,
    packet,
    publish_request,
)
from perdure.mqtt.topics import filter_field, matches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure._io.tcp import Conversation
    from perdure.mqtt.subscription import Subscription

_MAX_HANG_UPS = 5
_MAX_FAILED_ATTEMPTS = 3
# So many connections in a row, each ended by the broker this soon, suggest a takeover.
_TAKEOVERS = 3
_TAKEOVER_MS = 15_000
# Above Mosquitto's 20 messages in flight, so that an app can answer each.
_MAX_IN_FLIGHT = 24
_MAX_UNSENT_PACKETS = 64
_ENOUGH_UNSENT_BYTES = 512
# At most this many messages count as `queued`, or an unbroken stream of new ones would
# count for ever. It is twice Mosquitto's default queue.
_LONGEST_BACKLOG = 2000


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


class _Inbound:
    """A message from the broker, or None if it was too large, and the packet, if any,
    that acknowledges it."""

    def __init__(self, message: "MqttMessage | None", acknowledgement: bytes) -> None:
        self.message = message
        self.acknowledgement = acknowledgement


def _is_hang_up(error: Exception) -> bool:
    return isinstance(error, OSError) and not is_silence(error)


class Session(Connection):
    # Why it is not connected; None while it is, and before the first attempt ends.
    error: "MqttError | None" = None
    # Messages given up on, in either direction.
    dropped = 0
    # A Home Assistant device's bridge, which hears of those and of a deep sleep. It
    # has subscriptions, and says "online" itself.
    observer: "Any" = None

    client_id: str
    _connect_packet: bytes
    _status_topic: bytes
    _max_bytes: int
    _requests: "list[Request]"
    _subscriptions: "list[Subscription]"
    # The first message is with its subscribers. `_handled` has a future for each of them,
    # which completes once that actor has handled it.
    _inbox: "list[_Inbound]"
    _handled: "list[Future[bool]] | None" = None
    _in_flight = 0  # How many of the first `_requests` have been sent.
    # The oldest unanswered request at the last ping.
    _overdue: "Request | None" = None
    _last_id = 0
    _failed_attempts = 0  # Failures in a row, while there was a network.
    # How many more messages are marked `queued`. A broker sends its queue a window at a
    # time, and does not mark the last. So once all are acknowledged a ping is sent as a
    # probe, and the queue has ended if the answer comes before another message.
    _backlog = 0
    _is_probing = False
    _payload = b""  # Of the message being read.
    _accepted_ms = _takeovers = 0
    ping_packet = bytes([PINGREQ, 0])

    def converse(self) -> "Conversation":
        if self.tls:
            self.start_tls()
        self.write(self._connect_packet)
        while True:
            kind, byte = yield 2
            size, shift = byte & 127, 7
            while byte > 127 and shift < 28:
                byte = (yield 1)[0]
                size |= (byte & 127) << shift
                shift += 7
            if byte > 127 or self.connected == (kind == CONNACK):
                break
            if kind & TYPE_MASK == PUBLISH and size > 2:
                high, low = yield 2
                length, qos = high << 8 | low, kind & QOS_MASK
                size -= length + (4 if qos else 2)
                if size < 0 or not length or qos == QOS_MASK:
                    break
                fits = length + size <= self._max_bytes
                topic = yield length if fits else -length
                packet_id = (yield 2) if qos else b""
                # Not a local, which MicroPython's generator would keep alive.
                self._payload = (yield size if fits else -size) if size else b""
                try:
                    name = topic.decode()
                except UnicodeError:
                    break
                if packet_id == b"\0\0" or "\0" in name or "+" in name or "#" in name:
                    break
                self._take_message(kind, name, packet_id, fits)
            elif kind == PINGRESP and not size:
                self.note_pong()
                self._end_backlog_if_probed()
            else:
                if size != (3 if kind == SUBACK else 2):
                    break
                if not self._accept(kind, (yield size)):
                    break
        raise MqttError("the broker sent a malformed packet (type 0x%02x)" % kind)

    def _take_message(
        self, kind: int, topic: str, packet_id: bytes, fits: bool
    ) -> None:
        payload, self._payload = self._payload, b""
        message = None
        retained = bool(kind & RETAIN)
        queued = bool(self._backlog) and not retained
        if self._backlog:
            self._backlog, self._is_probing = self._backlog - 1, False
        if fits:
            message = MqttMessage(topic, payload, retained, queued)
        else:
            self._note_dropped("a message is over max_message_bytes")
        # QoS 2 is never asked for, but an earlier firmware's session may have it.
        answer = PUBACK if kind & QOS_MASK == QOS_1 else PUBREC
        self._inbox.append(_Inbound(message, packet_id and packet(answer, packet_id)))

    def _accept(self, kind: int, body: bytes) -> bool:
        """Act on a packet other than a PUBLISH. False if it breaks the protocol."""
        code = body[-1]
        if kind == CONNACK and body[0] < 2:
            if code:
                why = "the client id" if code == 2 else "service"
                why = "the user or password" if code in (4, 5) else why
                raise MqttRefused("the broker refuses %s (code %d)" % (why, code))
            self._backlog = _LONGEST_BACKLOG if body[0] else 0  # "Session present"
            # Publishing "online", or else subscribing, is the first probe.
            self._is_probing = True
            self._begin()
            return True
        if kind == PUBREL:
            self.write(packet(PUBCOMP, body))
            return True
        for request in self._requests[: self._in_flight]:
            if request.is_answered_by(kind, body):
                self._in_flight -= 1
                self._requests.remove(request)
                self._end_backlog_if_probed()
                if kind == SUBACK and code > 1:
                    refused = request.tail[2:-1].decode()
                    why = "the broker refuses the filter %r" % refused
                    self.system.toolbox.log("MQTT: " + why)
                    request.set_exception(MqttRefused(why))
                request.set_result(None)
                return True
        return False

    def _end_backlog_if_probed(self) -> None:
        if self._is_probing and not self.pings:
            self._backlog = 0

    def _subscribe_payload(self, pattern: str) -> bytes:
        """A SUBSCRIBE's payload. The broker keeps one subscription for each filter, so
        it asks for the highest QoS that any actor wants."""
        qos = 0
        for each in self._subscriptions:
            if each.pattern == pattern and each.ref.is_alive():
                qos |= each.qos
        return filter_field(pattern) + bytes([qos])

    def _begin(self) -> None:
        """The broker has accepted the client: say "online", and subscribe again."""
        online = publish_request(self._status_topic, b"online", retain=True)
        renewed = [] if self.observer else [online]
        # Even if the broker has the session, it may have it from an old backup.
        asked = [each.tail for each in self._requests if each.kind == SUBSCRIBE]
        for subscription in self._subscriptions:
            payload = self._subscribe_payload(subscription.pattern)
            if payload not in asked and subscription.ref.is_alive():
                asked.append(payload)
                renewed.append(Request(SUBSCRIBE, b"", payload))
        for request in renewed:
            request.is_per_connection = True
        self._requests = renewed + self._requests
        self.error, self._failed_attempts = None, 0
        self._accepted_ms = self.system.toolbox.now_ms()
        self.mark_established()
        self.system.event_stream.publish(MqttConnected())

    def _send_more(self) -> None:
        requests = self._requests
        while self.connected and self._in_flight < min(len(requests), _MAX_IN_FLIGHT):
            request = requests[self._in_flight]
            must_wait = self._in_flight and (request.packet_id or requests[0].is_resent)
            if must_wait or self.unsent_bytes > _ENOUGH_UNSENT_BYTES:
                return
            kind, request.is_resent = request.kind, bool(request.packet_id)
            if not request.packet_id:
                self._last_id = self._last_id % 65535 + 1
                request.packet_id = self._last_id.to_bytes(2, "big")
            elif kind < SUBSCRIBE:
                kind |= DUPLICATE
            head, tail = request.head + request.packet_id, request.tail
            self.write(packet(kind, head, len(tail)), tail)
            self._in_flight += 1

    def send_ping(self) -> None:
        request = self._requests[0] if self._in_flight else None
        if request:
            request.hang_ups = 0  # The connection survived this request.
        if len(self._inbox) + self.lacks_heap > 1:
            # This side has stopped reading, so the broker's silence means nothing.
            self.has_heard, request = True, None
        if request and request is self._overdue:
            raise MqttError("the broker does not acknowledge")
        self._overdue = request
        self.write(self.ping_packet)

    def reconnect(self, error: Exception) -> None:
        """Name the likely cause if the broker keeps hanging up for no visible reason.

        That is all that MQTT 3.1.1 shows of another client's taking the session over.
        """
        oldest = self._requests[0] if self._in_flight else None
        is_takeover = (
            self.connected
            and _is_hang_up(error)
            and not (oldest and (oldest.hang_ups or oldest.is_per_connection))
            and self.system.toolbox.now_ms() - self._accepted_ms < _TAKEOVER_MS
        )
        self._takeovers = self._takeovers + 1 if is_takeover else 0
        if self._takeovers >= _TAKEOVERS:
            error = OSError(
                "the broker keeps hanging up, as it does if another client has the same "
                "client id, %r. Give each its own" % self.client_id
            )
        super().reconnect(error)

    def on_lost(self, error: Exception) -> None:
        if self._in_flight and _is_hang_up(error):
            self._requests[0].hang_ups += 1
        if not self.is_put_off:
            self._failed_attempts += 1
        self._payload = b""
        self._in_flight, self._overdue, inbox = 0, None, self._inbox
        # The broker resends unacknowledged QoS 1 messages, and packet ids are valid only
        # on their connection.
        while len(inbox) > bool(self._handled):
            inbound = inbox.pop()
            if inbound.message and not inbound.acknowledgement:
                self._note_dropped("the connection ended behind a busy actor")
        if inbox:
            inbox[0].acknowledgement = b""
        if not isinstance(error, MqttError):
            error = MqttError("no connection to the broker: %r" % error)
        waiting, self._requests = self._requests, []
        for request in waiting:
            if self.is_closed:
                request.set_exception(error)
            elif request.hang_ups == _MAX_HANG_UPS:
                why = "the broker hangs up on a request"
                request.set_exception(MqttRefused(self._note_dropped(why)))
            elif not request.is_per_connection:
                self._requests.append(request)
        if str(error) != str(self.error):
            self.system.event_stream.publish(MqttDisconnected(error))
        self.error = error

    def _note_dropped(self, why: str) -> str:
        """Count a dropped message, and log the 1st, 2nd, 4th and so on."""
        count = self.dropped = self.dropped + 1
        if not count & count - 1:
            self.system.toolbox.log("MQTT: %s (%d dropped so far)" % (why, count))
        if self.observer:
            self.observer.message_dropped()
        return why

    def is_busy(self) -> object:
        return self._failed_attempts < _MAX_FAILED_ATTEMPTS and (
            self._requests or self._inbox
        )

    def is_behind(self) -> bool:
        return len(self._inbox) > 1 or len(self.outgoing) > _MAX_UNSENT_PACKETS

    def read_some(self) -> bool:
        self._deliver_inbox()
        has_read = not self.is_behind() and super().read_some()
        self._send_more()
        return has_read

    def _deliver_inbox(self) -> None:
        """Deliver one message at a time, and acknowledge it once it has been handled."""
        inbox = self._inbox
        while inbox:
            message, acknowledgement = inbox[0].message, inbox[0].acknowledgement
            is_ending = self.system.is_stopping()
            if message and self._handled is None:
                if is_ending:
                    return
                self._handled = self._tell_subscribers(message)
            for handled in self._handled or ():
                outcome = handled.poll()
                # A message that a shutdown left unhandled is not acknowledged, so the
                # broker resends it at the next boot.
                if outcome is PENDING or is_ending and not outcome:
                    return
            self._handled = None
            del inbox[0]
            if acknowledgement:
                self.write(acknowledgement)
        if self._backlog and self.connected and not self._is_probing:
            self._is_probing = True
            self.write(self.ping_packet)

    def _tell_subscribers(self, message: MqttMessage) -> "list[Future[bool]]":
        # An actor gets a message through only one subscription. Those with `retained`
        # come first, since they record whether the actor failed on it.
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
            topic = message.topic[:80]
            if not matching:
                why = "no actor subscribes to %r" % topic
            elif message.retained:
                why = (
                    "ignores a retained message on %r; retained=True would take it"
                    % topic
                )
            else:
                why = (
                    "ignores a queued message on %r, as its subscriber has qos=0"
                    % topic
                )
            self._note_dropped(why)
        return [ref.caught_up() for ref in refs]
