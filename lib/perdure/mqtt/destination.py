"""Publishes an outbox's events, and confirms each once the broker has it."""

import json

from perdure.actor.ref import ActorRef
from perdure.mqtt.packets import publish_request
from perdure.mqtt.session import MqttRefused
from perdure.mqtt.topics import topic_field

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.mqtt.client import MqttClient
    from perdure.mqtt.packets import Request

    # Each is given an outbox's `Forwarded` event.
    ToMessage = Callable[[Any], Any]
    Skip = Callable[[Any, Exception], object]

# The pause before a failed event is tried again. A try may take five reconnections.
_FIRST_PAUSE_MS = 5000
_LONGEST_PAUSE_MS = 600_000


class Publisher(ActorRef):
    path = "/system/mqtt"

    def __init__(
        self, client: "MqttClient", to_message: "ToMessage", skip: "Skip | None"
    ) -> None:
        if not callable(to_message) or not (skip is None or callable(skip)):
            raise TypeError("destination takes a function, and another as skip")
        self.system = client.system
        self._client = client
        self._to_message = to_message
        self._skip = skip
        # An outbox has one event under way, and resends that same object.
        self._attempts: dict[ActorRef, Attempt] = {}

    def tell(self, event: "Any", sender: "Any" = None) -> bool:
        attempt = self._attempts.get(sender)
        if attempt is None or attempt.event is not event:
            for stopped in [each for each in self._attempts if not each.is_alive()]:
                del self._attempts[stopped]
            attempt = self._attempts[sender] = Attempt(self, event, sender)
        attempt.make()
        return True


class Attempt:
    """The delivery of one event, retried until it is published or the app skips it."""

    _is_queued = _is_reported = False
    _due_ms = _pause_ms = 0

    def __init__(self, publisher: Publisher, event: "Any", outbox: ActorRef) -> None:
        self._publisher = publisher
        self._client = publisher._client
        self.event = event
        self._outbox = outbox

    def make(self) -> None:
        client = self._client
        is_due = client.system.toolbox.now_ms() >= self._due_ms
        if self._is_queued or not is_due or client.free_requests() <= 0:
            return
        try:
            message = self._publisher._to_message(self.event)
            if message is None:
                self._confirm()
            elif isinstance(message, (tuple, list)):
                self._send(client._publication(*message), self._published)
            else:
                raise TypeError("to_message must return a tuple, or None")
        except MemoryError as error:
            client.system.log(self._outbox, "will try its event again", error)
        except Exception as error:
            self._failed(error)

    def _send(
        self, request: "Request", then: "Callable[[BaseException | None], None]"
    ) -> None:
        def ended(value: None, error: "BaseException | None") -> None:
            self._is_queued = False
            then(error)

        self._client.system.when_done(request, ended)
        self._client._submit(request)
        # Last, so that a full heap cannot leave it marked and not queued.
        self._is_queued = True

    def _confirm(self) -> None:
        self._outbox.tell_unbounded(self.event.confirmation())
        if self._publisher._attempts.get(self._outbox) is self:
            del self._publisher._attempts[self._outbox]

    def _published(self, error: "BaseException | None") -> None:
        if error is None:
            self._confirm()
        elif isinstance(error, MqttRefused):
            self._failed(error)

    def _failed(self, error: Exception) -> None:
        system, event, skip = self._client.system, self.event, self._publisher._skip
        self._pause_ms = min(2 * self._pause_ms or _FIRST_PAUSE_MS, _LONGEST_PAUSE_MS)
        self._due_ms = system.toolbox.now_ms() + self._pause_ms
        is_skipped = False
        try:
            is_skipped = bool(skip and skip(event, error))
        except Exception as skip_error:
            system.log(self._outbox, "failed in its destination's skip", skip_error)
        which = event.sequence_nr, event.source
        if is_skipped:
            what = "skips event %d of %r, which cannot be published" % which
        else:
            what = (
                "stops at event %d of %r, which cannot be published. It and the rest are "
                "kept. Mend to_message, or have it return None to skip the event"
                % which
            )
        system.log(self._outbox, what, error)
        if is_skipped or not self._is_reported:
            self._report(error, is_skipped)

    def _report(self, error: Exception, is_skipped: bool) -> None:
        """Publish a notice, without the event or the error's text, which may quote it."""
        notice = {
            "source": self.event.source,
            "sequence_nr": self.event.sequence_nr,
            "error": type(error).__name__,
            "skipped": is_skipped,
        }

        def reported(failure: "BaseException | None") -> None:
            # A broker that hangs up on notices must not hold up what the app skips.
            if failure is None or isinstance(failure, MqttRefused):
                self._is_reported = True
                if is_skipped:
                    self._confirm()

        topic = topic_field(self._client.topic_prefix + "/rejected")
        text = json.dumps(notice).encode()
        self._send(publish_request(topic, text), reported)
