"""What an app asks of the broker. Each argument is checked here."""

from perdure._io.tcp import parse_url
from perdure.actor.ref import ActorRef, check_ms
from perdure.future import ready
from perdure.mqtt.session import MqttError, Request, Session, packet
from perdure.mqtt.subscription import Subscription
from perdure.mqtt.topics import field, filter_field, topic_field, topic_level

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem
    from perdure.future import Future
    from perdure.persistence.forwarding import Forwarded

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_CONNECT = const(0x10)
_PUBLISH_QOS_1 = const(0x32)
_SUBSCRIBE = const(0x82)
_UNSUBSCRIBE = const(0xA2)
# A retained will of QoS 1, and a session that the broker keeps.
_WILL_FLAGS = const(0x2C)
_USER_FLAG = const(0x80)
_PASSWORD_FLAG = const(0x40)

_MOST_REQUESTS = const(32)
_MOST_SUBSCRIPTIONS = const(16)


class MqttClient(Session):
    """Connects once `system` runs, and again whenever it must. It is usable at once.

    `<topic_prefix>/status` says "online" or, by the last will, "offline".
    """

    def __init__(
        self,
        system: "ActorSystem",
        broker: str,
        client_id: str,
        *,
        user: "str | None" = None,
        password: "str | None" = None,
        tls: object = None,
        topic_prefix: "str | None" = None,
        keep_alive_ms: int = 60_000,
        max_message_bytes: int = 2048,
    ) -> None:
        host, port, secure, url_user, url_password = parse_url(
            broker, ("mqtt", 1883), ("mqtts", 8883)
        )
        user, password = user or url_user, password or url_password
        check_ms("keep_alive_ms", keep_alive_ms, 1000)
        if tls and not secure:
            raise ValueError("tls= needs an mqtts:// address")
        if password and not user:
            raise ValueError("a password needs a user")
        if type(max_message_bytes) is not int or not 0 < max_message_bytes <= 1 << 27:
            raise ValueError("max_message_bytes is from 1 to 2**27")
        flags, fields = _WILL_FLAGS, field(client_id, "a client id")
        self.client_id = client_id
        self.topic_prefix = topic_prefix or "perdure/" + topic_level(client_id)
        self._status_topic = topic_field(self.topic_prefix + "/status")
        fields += self._status_topic + b"\0\7offline"
        if user:
            flags |= _USER_FLAG
            fields += field(user, "a user")
        if password:
            flags |= _PASSWORD_FLAG
            fields += field(password, "a password")
        keep_alive_ms = min(keep_alive_ms, 65_535_000)
        seconds = ((keep_alive_ms + 999) // 1000).to_bytes(2, "big")
        self._hello = packet(
            _CONNECT, b"\0\4MQTT\4" + bytes([flags]) + seconds + fields
        )
        self._max_bytes = max_message_bytes
        self._requests = []
        self._subscriptions = []
        self._inbox = []
        super().__init__(
            system, "MQTT", [(host, port)], tls or secure, keep_alive_ms // 2
        )

    def publish(
        self, topic: str, payload: "bytes | str", retain: bool = False
    ) -> "Future[None]":
        """At QoS 1. The future completes once the broker has acknowledged it."""
        return self._submit(self._publication(topic, payload, retain))

    def subscribe(
        self, topic_filter: str, ref: ActorRef, qos: int = 1, retained: bool = False
    ) -> "Future[None]":
        """Tell `ref` each matching `MqttMessage`, until it stops. With `qos=0` it gets
        none that came while this client was away. With `retained` it also gets each
        topic's retained message, once: that suits state, and never commands."""
        filter_field(topic_filter)
        if not isinstance(ref, ActorRef) or not isinstance(qos, int) or qos >> 1:
            raise ValueError("subscribe takes a ref, and a qos of 0 or 1")
        earlier = self._predecessor(topic_filter, ref)
        others = [each for each in self._subscriptions if each is not earlier]
        if len(others) == _MOST_SUBSCRIPTIONS:
            others = [each for each in others if each.ref.is_alive()]
        if len(others) == _MOST_SUBSCRIPTIONS:
            raise MqttError("there are already 16 subscriptions")
        toolbox = self.system.toolbox
        subscription = Subscription(topic_filter, ref, qos, retained, toolbox.now_ms())
        needs_retained = retained and (not earlier or subscription.replace(earlier))
        if retained and not needs_retained:
            why = "keeps restarting, so it gets no retained message again"
            self.system.log(ref, why, None)
        self._subscriptions = others + [subscription]
        wish = self._wish(topic_filter)
        # An actor that keeps restarting must not fill the queue, or flood the broker.
        if earlier and earlier.request._after == wish and not earlier.request._error:
            request = earlier.request
            if request in self._requests or earlier.ref == ref and not needs_retained:
                subscription.request = request
                return request
        subscription.request = Request(_SUBSCRIBE, b"", wish)
        return self._submit(subscription.request, _MOST_SUBSCRIPTIONS)

    def unsubscribe(self, topic_filter: str, ref: ActorRef) -> "Future[None]":
        """The broker forgets the filter too, unless another actor has it."""
        wish = filter_field(topic_filter)
        self._subscriptions = [
            each
            for each in self._subscriptions
            if each.pattern != topic_filter or (each.ref != ref and each.ref.is_alive())
        ]
        for each in self._subscriptions:
            if each.pattern == topic_filter:
                return ready(None)
        return self._submit(Request(_UNSUBSCRIBE, b"", wish), _MOST_SUBSCRIPTIONS)

    def destination(
        self,
        to_message: "Callable[[Forwarded], Any]",
        skip: "Callable[[Forwarded, Exception], object] | None" = None,
    ) -> ActorRef:
        """For an `Outbox`. `to_message(forwarded)` returns the arguments of `publish`
        as a tuple, or None for an event that is not to be published. The outbox stops
        at one that cannot be, unless `skip(forwarded, error)` returns true."""
        from perdure.mqtt.destination import Publisher

        return Publisher(self, to_message, skip)

    def subscribers(self) -> "list[ActorRef]":
        """For the cluster, which does not passivate these."""
        return [each.ref for each in self._subscriptions]

    def _predecessor(self, topic_filter: str, ref: ActorRef) -> "Subscription | None":
        """The actor's own subscription, or else that of one which has stopped."""
        stopped = None
        for each in self._subscriptions:
            if each.pattern == topic_filter:
                if each.ref == ref:
                    return each
                if not each.ref.is_alive():
                    stopped = each
        return stopped

    def _publication(self, topic: str, payload: "Any", retain: bool = False) -> Request:
        name = topic_field(topic)
        if type(payload) is str:
            payload = payload.encode()
        if not isinstance(payload, (bytes, bytearray)):
            raise TypeError("a payload is bytes or text")
        if len(name) - 2 + len(payload) > self._max_bytes:
            raise ValueError("the message to %r is over max_message_bytes" % topic)
        return Request(_PUBLISH_QOS_1 | bool(retain), name, bytes(payload))

    def _has_room(self, spare: int = 0) -> bool:
        return len(self._requests) < _MOST_REQUESTS + spare

    def _submit(self, request: Request, spare: int = 0) -> Request:
        if self.is_closed:
            request.set_exception(MqttError("the system has shut down"))
        elif self._has_room(spare):
            self._requests.append(request)
            self._send_more()
        else:
            why = "32 requests already wait for the broker"
            request.set_exception(MqttError(self._give_up(why)))
        return request
