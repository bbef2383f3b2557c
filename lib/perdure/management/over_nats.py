"""Management through the app's NATS server."""

from perdure.management.listener import Listener
from perdure.nats.jetstream import token

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# How long a board that is about to sleep waits for a laptop that is listening.
_GREETING_MS = 3000


def nats_subject(namespace: str, level: str, direction: str) -> str:
    return namespace + ".v1.manage." + level + "." + direction


def roll_call_subject(namespace: str) -> str:
    """Every board listens here too, since the server keeps no hello."""
    return namespace + ".v1.manage.all"


class NatsListener(Listener):
    def pre_start(self) -> None:
        client = self.client
        for subject in self._subject("in"), roll_call_subject(self._namespace()):
            client.subscribe(subject, self.ref.tell)
        client.connect_listeners.append(lambda: self.ref.tell_unbounded(self.greet))
        self.tick()

    def post_restart(self, error: BaseException) -> None:
        self.tick()  # The subscriptions are still there.

    def receive(self, message: "Any") -> None:
        if callable(message):
            message()
        else:
            self.take(message.data)

    def transmit(self, message: bytes) -> None:
        self.client.publish(self._subject("out"), message)

    def greet(self) -> None:
        # As a request, which the server fails at once if no laptop is listening.
        subject = self._subject("out")
        self._greeting = self.client.request(subject, self.hello(), None, _GREETING_MS)

    def _subject(self, direction: str) -> str:
        return nats_subject(self._namespace(), token(self.node_name), direction)

    def _namespace(self) -> str:
        own: Any = self.settings.nats
        return str(own.namespace)
