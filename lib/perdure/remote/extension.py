"""`RemoteExtension`: turns messages into envelopes, and delivers those that arrive."""

from perdure import codec
from perdure.actor.system import ExtensionId
from perdure.remote.frames import (
    ENDPOINT,
    TELL,
    TERMINATED,
    pack_envelope,
    unpack_envelope,
)
from perdure.remote.node import Node
from perdure.remote.transport import RemoteError, transient_error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.ref import ActorRef
    from perdure.actor.system import ActorSystem
    from perdure.remote.frames import Envelope
    from perdure.remote.link import Link
    from perdure.remote.refs import Refs
    from perdure.remote.transport import Transport

    # Takes a message, and the address of the peer that sent it.
    Receiver = Callable[[Any, str], object]
    _Id = ExtensionId["RemoteExtension"]
else:
    _Id = ExtensionId

DEFAULT_MAX_PEERS = 72

_MAX_MESSAGE = 4099  # 4,096 bytes and the codec's 3-byte header.
# The largest message, wrapped in a request of the cluster, and 256 bytes of fields that
# a later release may add to a request that this node forwards.
_MAX_FOR_ENDPOINTS = 4864
# The bytes that endpoints may queue for a peer that has missed a resend. One message is
# always allowed.
_MAX_FOR_SILENT_PEER = 2048


class RemoteExtensionId(_Id):
    """Frames are encrypted and signed with `key`. Those made with `second_key` are
    accepted too."""

    def __init__(
        self,
        transport: "Transport",
        key: "bytes | None" = None,
        *,
        second_key: "bytes | None" = None,
        cluster_name: str = "",
        buffer_bytes: int = 16384,
        max_peers: int = DEFAULT_MAX_PEERS,
    ) -> None:
        keys: list[Any] = [key] if second_key is None else [key, second_key]
        for key in keys:
            if type(key) is not bytes or len(key) < 16:
                raise ValueError("remoting needs a secret key: 16 or more bytes")
        if buffer_bytes < 10240 or max_peers < 1:
            raise ValueError("buffer_bytes is at least 10240, max_peers at least 1")
        self._arguments = transport, keys, cluster_name, buffer_bytes, max_peers

    def create_extension(self, system: "ActorSystem") -> "RemoteExtension":
        return RemoteExtension(system, *self._arguments)


class RemoteExtension(Node):
    """Peers reach the actors that are exposed here, refs that were sent out, and
    endpoints. An endpoint is a function by which a part of the library, such as the
    cluster, takes messages without an actor."""

    # If set, it stands in for the codec's registry: it is called with the name, version
    # and fields of each instance of a class in a message.
    rebuild_class: "Callable[[str, int, dict[str, Any]], object] | None" = None
    _refs: "Refs | None" = None
    # The addresses of the nodes that wrote and that read the message being encoded or
    # decoded. Refs inside it are relative to those.
    _writer = _reader = ""

    def __init__(self, *arguments: "Any") -> None:
        self._receivers: dict[bytes, Receiver | None] = {}
        self._unsent_listeners: dict[bytes, Callable[[Any], object] | None] = {}
        super().__init__(*arguments)

    def expose(self, name: str, ref: "ActorRef") -> None:
        """Let peers reach `ref` as `name`, until it stops or another takes the name."""
        self._ref_table().expose(name, ref)

    def ref(self, address: str, name: str) -> "ActorRef":
        """Whichever actor is exposed as `name` at `address`, now or after a reboot."""
        return self._ref_table().named(address, name)

    def serve(
        self,
        name: str,
        receive: "Receiver | None",
        on_unsent: "Callable[[Any], object] | None" = None,
    ) -> None:
        """Call `receive(message, address)` with what peers `send` to this endpoint, and
        `on_unsent(message)` with each of ours that was dropped before it was sent."""
        key = ENDPOINT + name.encode()
        self._receivers[key], self._unsent_listeners[key] = receive, on_unsent

    def send(self, address: str, name: str, message: object) -> None:
        """Queue a message for a peer's endpoint, or raise `RemoteError`."""
        key = ENDPOINT + name.encode()
        self._enqueue(address, TELL, key, message, None, _MAX_FOR_ENDPOINTS)

    def withdraw(
        self, address: str, name: str, is_it: "Callable[[Any], object]"
    ) -> bool:
        """Remove the first unsent message for which `is_it` is true. False if there is
        none."""
        key = ENDPOINT + name.encode()

        def holds_it(envelope: "Envelope") -> object:
            return envelope.key == key and is_it(self.decode(bytes(envelope.payload)))

        return address in self.links and self.links[address].withdraw(holds_it)

    def encode(
        self, message: object, reader: str = "", limit: int = _MAX_MESSAGE
    ) -> bytes:
        """A message, with any refs in it, as bytes. Raises `RemoteError`."""
        self._reader = reader
        try:
            payload = codec.encode(message, self._take_apart)
        except codec.CodecError as error:
            raise RemoteError("the message is not serialisable: %s" % error)
        if len(payload) > limit:
            raise RemoteError(
                "the message is too large: %d bytes, of 4 KiB" % len(payload)
            )
        return payload

    def decode(self, payload: bytes, address: "str | None" = None) -> "Any":
        """What the peer at `address` encoded or, with None, this system."""
        self._writer, self._reader = address or self.address, self.address
        return codec.decode(payload, self._rebuild)

    def _ref_table(self) -> "Refs":
        if self._refs is None:
            # The first ref switches this feature on. A cluster's requests use none.
            from perdure.remote.refs import Refs

            self._refs = Refs(self)
        return self._refs

    def _take_apart(self, value: object) -> object:
        return self._ref_table().take_apart(value)

    def _rebuild(self, name: str, version: int, fields: "dict[str, Any]") -> object:
        if name:
            return (self.rebuild_class or codec.rebuild)(name, version, fields)
        return self._ref_table().rebuild(fields)

    def _enqueue(
        self,
        address: str,
        kind: int,
        key: bytes,
        message: object,
        sender: "ActorRef | None" = None,
        limit: int = _MAX_MESSAGE,
    ) -> None:
        link = self._link(address)
        payload = self.encode(message, link.address, limit)
        packed = b"" if sender is None else self._ref_table().pack(sender)
        # The cluster has a backlog of its own, so it leaves the buffer to live peers.
        must_wait = (
            link.tries > 1
            and key.startswith(ENDPOINT)
            and link.queued > max(_MAX_FOR_SILENT_PEER - len(payload), 0)
        )
        if must_wait or not link.enqueue(pack_envelope(kind, key, packed, payload)):
            raise transient_error("the send buffer is full")

    def _deliver(self, batch: bytes, link: "Link") -> None:
        address, end = link.address, 0
        while end < len(batch):
            kind, key, packed, payload, end = unpack_envelope(batch, end)
            if kind > TERMINATED:
                continue  # A later release's, which may hold anything.
            self._writer, self._reader = address, self.address
            sender = None
            try:
                if packed:
                    sender = self._ref_table().unpack(packed)
                message = codec.decode(payload, self._rebuild)
                receive = self._receivers.get(key)
                if receive and kind == TELL:
                    receive(message, address)
                elif key.startswith(ENDPOINT):
                    self._bounce(sender, "is not served")
                else:
                    self._ref_table().deliver(kind, key, message, sender, link)
            except Exception as error:
                self._report_unreadable(address, sender, error)

    def _report_lost(
        self, batch: bytes, link: "Link", why: str, is_unsent: bool
    ) -> None:
        address, end = link.address, 0
        while end < len(batch):
            kind, key, packed, payload, end = unpack_envelope(batch, end)
            self._writer, self._reader = self.address, address
            sender = None
            try:
                if packed:
                    sender = self._ref_table().unpack(packed)
                message = codec.decode(payload, self._rebuild)
                if key.startswith(ENDPOINT):
                    if is_unsent:
                        self._notify(self._unsent_listeners.get(key), message)
                elif kind == TELL:
                    self._ref_table().refuse(address, key, message, sender, why)
            except Exception as error:
                self._report_unreadable(address, sender, error)

    def _report_unreadable(
        self, address: str, sender: "ActorRef | None", error: Exception
    ) -> None:
        self._count("unreadable", address, error)
        self._bounce(sender, "could not read the message: %r" % error)

    def _bounce(self, sender: "ActorRef | None", why: str) -> None:
        """Tell a sender that awaits a reply why none will come."""
        if sender:
            # An error's text may quote a secret, which the peer would log.
            self._ref_table().bounce(sender, self.system.toolbox.redact(why))
