"""Publishes an outbox's events, and confirms each once the broker has it."""

import json

from perdure.actor.ref import ActorRef
from perdure.mqtt.session import MqttRefused, Request
from perdure.mqtt.topics import topic_field
from perdure.persistence.forwarding import Confirmed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.mqtt.client import MqttClient
    from perdure.persistence.forwarding import Forwarded

const = int  # MicroPython's compiler inlines this, so that it takes no heap.
_PUBLISH_QOS_1 = const(0x32)


class Publisher(ActorRef):
    path = "/system/mqtt"

    def __init__(
        self, client: "MqttClient", to_message: "Callable[[Forwarded], Any]"
    ) -> None:
        if not callable(to_message):
            raise TypeError("destination takes a function")
        self._system = client._system
        self._client = client
        self._to_message = to_message

    def tell(self, event: "Any", sender: "Any" = None) -> bool:
        client = self._client
        # An outbox resends the same object, so this keeps an outage from queueing copies.
        if getattr(event, "_is_queued", False) or not client._has_room():
            return True
        try:
            message = self._to_message(event)
            if message is None:
                sender._post(Confirmed(event.sequence_nr))
            elif isinstance(message, (tuple, list)):
                self._send(client._publication(*message), event, sender, True)
            else:
                raise TypeError("to_message must return a tuple, or None")
        # These are no fault of the event's, and would take the whole backlog with it.
        except (MemoryError, NameError, ImportError) as error:
            self._system._log(sender, "will try its event again", error)
        except Exception as error:
            self._reject(event, sender, error)
        return True

    def _send(
        self, request: Request, event: "Any", outbox: ActorRef, may_reject: bool
    ) -> None:
        def ended() -> None:
            error = request._error
            if error is None:
                outbox._post(Confirmed(event.sequence_nr))
                return
            event._is_queued = False  # The next resend tries again.
            if may_reject and isinstance(error, MqttRefused):
                self._reject(event, outbox, error)

        request._listen(ended)
        event._is_queued = True
        self._client._submit(request)

    def _reject(self, event: "Forwarded", outbox: ActorRef, error: Exception) -> None:
        """A notice takes the event's place, so the rest go on and none goes unseen."""
        topic = self._client.topic_prefix + "/rejected"
        what = "sends event %d to %s" % (event.sequence_nr, topic)
        self._system._log(outbox, what, error)
        notice = {
            "source": event.source,
            "sequence_nr": event.sequence_nr,
            "error": repr(error)[:100],
            "event": repr(event.payload)[:200],
        }
        text = json.dumps(notice).encode()
        self._send(
            Request(_PUBLISH_QOS_1, topic_field(topic), text), event, outbox, False
        )
