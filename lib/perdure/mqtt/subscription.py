"""One actor's subscription to a filter, which passes each retained message on once.

A broker sends its retained messages again for each SUBSCRIBE: at each connection, at each
restart of the actor, and when another actor subscribes.
"""

from binascii import crc32

from perdure.actor.cell import Cell
from perdure.actor.messages import Control

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.ref import ActorRef
    from perdure.mqtt.packets import Request
    from perdure.mqtt.session import MqttMessage

_MAX_TOPICS = 64
_MAX_QUICK_RESTARTS = 3
_QUICK_MS = 60_000


class Subscription:
    # The SUBSCRIBE that was sent for it.
    request: "Request"
    _quick_restarts = 0

    def __init__(
        self, pattern: str, ref: "ActorRef", qos: int, retained: bool, now_ms: int
    ) -> None:
        self.pattern = pattern
        self.ref = ref
        self.qos = qos
        self.retained = bool(retained)
        self._made_ms = now_ms
        # By the hash of a topic, the hash of its last payload: `~hash` if the actor
        # failed on it.
        self._last: dict[int, int] = {}

    def replace(self, earlier: "Subscription") -> bool:
        """Take over from the actor's last incarnation. False if this one is to go
        without the retained messages, as they may be what keeps restarting it."""
        last = earlier._last
        has_failed = earlier.ref is self.ref or getattr(earlier.ref, "failure", None)
        if has_failed and self._made_ms - earlier._made_ms < _QUICK_MS:
            self._quick_restarts = earlier._quick_restarts + 1
        if self._quick_restarts > _MAX_QUICK_RESTARTS:
            self._last = last
            return False
        self._last = {topic: last[topic] for topic in last if last[topic] < 0}
        return True

    def admits(self, message: "MqttMessage") -> bool:
        """Whether the actor is to get a message that matches. It is noted if so."""
        if message.queued and not self.qos:
            return False
        if not self.retained:
            return not message.retained
        last = self._last
        topic, payload = _digests(message)
        if message.retained and last.get(topic) in (payload, ~payload):
            return False
        if topic in last or len(last) < _MAX_TOPICS:
            last[topic] = payload
        return True

    def post(self, message: "MqttMessage") -> None:
        """Deliver even to a full mailbox, since only one message is in flight at a
        time."""
        if self.retained and isinstance(self.ref, Cell):
            self.ref.tell_unbounded(Control(self._deliver, message))
        else:
            self.ref.tell_unbounded(message)

    def _deliver(self, cell: Cell, message: "MqttMessage") -> None:
        try:
            cell.deliver(message)
        except MemoryError:
            raise  # The message did not cause it.
        except Exception:
            topic, payload = _digests(message)
            if topic in self._last:
                self._last[topic] = ~payload
            raise


def _digests(message: "MqttMessage") -> "tuple[int, int]":
    # Thirty bits, because a board allocates any larger number.
    return crc32(message.topic.encode()) >> 2, crc32(message.payload) >> 2
