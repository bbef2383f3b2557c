"""`MqttClient`: publish, subscribe, and the checks of their arguments."""

from perdure._io.tcp import parse_url
from perdure.actor.ref import ActorRef, check_ms
from perdure.future import ready
from perdure.mqtt.packets import (
    SUBSCRIBE,
    UNSUBSCRIBE,
    Request,
    connect_packet,
    publish_request,
)
from perdure.mqtt.session import MqttError, Session
from perdure.mqtt.subscription import Subscription
from perdure.mqtt.topics import field, filter_field, topic_field, topic_level

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.future import Future
    from perdure.mqtt.destination import Skip, ToMessage

_MAX_REQUESTS = 32
_MAX_SUBSCRIPTIONS = 16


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
        id_field = field(client_id, "a client id")
        self.client_id = client_id
        self.topic_prefix = topic_prefix or "perdure/" + topic_level(client_id)
        self._status_topic = topic_field(self.topic_prefix + "/status")
        keep_alive_ms = min(keep_alive_ms, 65_535_000)
        self._connect_packet = connect_packet(
            id_field,
            self._status_topic + field("offline", "a will"),
            field(user, "a user") if user else b"",
            field(password, "a password") if password else b"",
            keep_alive_ms,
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

    def publish_once(self, topic: str, payload: bytes, retain: bool) -> "Future[None]":
        """For a state that is sent anew at each connection. If this one is lost first,
        the message is dropped, and its future never completes."""
        request = publish_request(topic_field(topic), payload, retain)
        request.is_per_connection = True
        return self._submit(request)

    def free_requests(self) -> int:
        """How many more messages can wait for the broker. Subscriptions have spare
        places, and can take this below 0."""
        return _MAX_REQUESTS - len(self._requests)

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
        if len(others) == _MAX_SUBSCRIPTIONS:
            others = [each for each in others if each.ref.is_alive()]
        if len(others) == _MAX_SUBSCRIPTIONS:
            raise MqttError("there are already 16 subscriptions")
        now_ms = self.system.toolbox.now_ms()
        subscription = Subscription(topic_filter, ref, qos, retained, now_ms)
        needs_retained = retained and (not earlier or subscription.replace(earlier))
        if retained and not needs_retained:
            self.system.log(
                ref, "keeps restarting, so it gets no retained message again", None
            )
        self._subscriptions = others + [subscription]
        payload = self._subscribe_payload(topic_filter)
        # An actor that keeps restarting must not fill the queue, or flood the broker.
        if (
            earlier
            and earlier.request.tail == payload
            and not earlier.request.exception()
        ):
            request = earlier.request
            if request in self._requests or earlier.ref == ref and not needs_retained:
                subscription.request = request
                return request
        subscription.request = Request(SUBSCRIBE, b"", payload)
        return self._submit(subscription.request, _MAX_SUBSCRIPTIONS)

    def unsubscribe(self, topic_filter: str, ref: ActorRef) -> "Future[None]":
        """The broker forgets the filter too, unless another actor has it."""
        payload = filter_field(topic_filter)
        self._subscriptions = [
            each
            for each in self._subscriptions
            if each.pattern != topic_filter or (each.ref != ref and each.ref.is_alive())
        ]
        for each in self._subscriptions:
            if each.pattern == topic_filter:
                return ready(None)
        return self._submit(Request(UNSUBSCRIBE, b"", payload), _MAX_SUBSCRIPTIONS)

    def destination(
        self, to_message: "ToMessage", skip: "Skip | None" = None
    ) -> ActorRef:
        """For an `Outbox`. `to_message(forwarded)` returns the arguments of `publish`
        as a tuple, or None for an event that is not to be published. The outbox stops
        at one that cannot be, unless `skip(forwarded, error)` returns true."""
        from perdure.mqtt.destination import Publisher

        return Publisher(self, to_message, skip)

    def json_destination(self, topic: str, skip: "Skip | None" = None) -> ActorRef:
        """A `destination` that publishes each event's number, time and value as JSON."""
        from perdure.mqtt.entries import json_on

        return self.destination(json_on(topic), skip)

    def subscribers(self) -> "list[ActorRef]":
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
        return publish_request(name, bytes(payload), retain)

    def _submit(self, request: Request, spare: int = 0) -> Request:
        if self.is_closed:
            request.set_exception(MqttError("the system has shut down"))
        elif self.free_requests() + spare > 0:
            self._requests.append(request)
            self._send_more()
        else:
            why = "32 requests already wait for the broker"
            request.set_exception(MqttError(self._note_dropped(why)))
        return request
