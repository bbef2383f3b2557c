"""Remoting's frames as NATS messages; see docs/fleet-format.md."""

from binascii import hexlify
from hashlib import sha256

from perdure.actor.cell import Queue, is_valid_name
from perdure.nats.jetstream import token, untoken
from perdure.remote.frames import MAX_FRAME
from perdure.remote.transport import Transport
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

    from perdure.actor.system import ActorSystem
    from perdure.nats.client import NatsClient, NatsMessage

# Frames that have been read and not yet taken. The peer sends a dropped one again.
_MAX_WAITING_BYTES = 6144 if MICROPYTHON else 1 << 20
_ENTRY_BYTES = 64  # What a waiting frame takes beside its own bytes.


class NatsTransport(Transport):
    """A node's address is its `name`, which no other in the `namespace` may have."""

    # TCP loses a frame only with its connection.
    resend_ms = 400
    # Called with an address for which the server has no subscriber.
    _on_no_responders: "Callable[[str], object] | None" = None
    _subscription = _waiting_bytes = 0

    def __init__(
        self, client: "NatsClient", name: str, namespace: str = "perdure"
    ) -> None:
        if type(name) is not str or not name:
            raise ValueError("a node's name is text that is not empty: %r" % (name,))
        if token(namespace) != namespace:
            raise ValueError("a namespace is letters, digits, - and _: %r" % namespace)
        self._client = client
        self._namespace = namespace
        self._prefix = namespace + ".v1.frames."
        self.address = self.resolve(name)
        self._token = token(self.address)
        self._waiting: list[tuple[bytes, str]] = Queue()

    def open(self, system: "ActorSystem") -> None:
        if not self._subscription:
            own = self._prefix + self._token + ".*"
            self._subscription = self._client.subscribe(own, self._arrived)

    def close(self) -> None:
        if self._subscription:
            self._client.unsubscribe(self._subscription)
        self._subscription = 0

    def resolve(self, address: str) -> str:
        """A name that could not be part of a ref's path is replaced by its hash."""
        data = address.encode()
        if len(data) <= 64 and is_valid_name(address):
            return address
        return "#" + hexlify(sha256(data).digest()[:16]).decode()

    def send(self, address: str, frame: bytes) -> None:
        # Remoting repeats what is unanswered, so nothing is kept for a reconnection.
        if self._subscription and self._client.connected:
            prefix, own, peer = self._prefix, self._token, token(address)
            reply = prefix + own + "." + peer
            self._client.publish(prefix + peer + "." + own, frame, None, reply)

    def receive(self) -> "tuple[bytes, str] | None":
        waiting = self._waiting
        while waiting:
            arrival = frame, address = waiting[0]
            del waiting[0]
            self._waiting_bytes -= len(frame) + _ENTRY_BYTES
            if frame:
                return arrival
            # An empty one is the server's answer to a frame that nobody subscribes to.
            if self._on_no_responders:
                self._on_no_responders(address)
        return None

    def _own_subject(self, word: str) -> str:
        """The subject of "frames" or "joined" from this address to itself."""
        return "%s.v1.%s.%s.%s" % (self._namespace, word, self._token, self._token)

    def _arrived(self, message: "NatsMessage") -> None:
        data, subject = message.data, message.subject
        address = untoken(subject[subject.rfind(".") + 1 :])
        fits = len(data) <= MAX_FRAME if data else "Status" in message.headers
        if not address or not fits:
            self._client._count("foreign frame")
        elif self._waiting_bytes >= _MAX_WAITING_BYTES:
            self._client._count("too many frames")
        else:
            self._waiting_bytes += len(data) + _ENTRY_BYTES
            self._waiting.append((data, address))
