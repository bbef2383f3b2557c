"""The half of remoting that turns messages into bytes, and back."""

import struct

from perdure import codec
from perdure.actor.system import ExtensionId
from perdure.remote.contracts import RemoteError, try_later
from perdure.remote.node import Node

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.ref import ActorRef
    from perdure.actor.system import ActorSystem
    from perdure.remote.contracts import Transport
    from perdure.remote.link import Link
    from perdure.remote.refs import Refs

    # Takes the message, its sender, and the peer's address and boot id.
    Endpoint = Callable[[Any, ActorRef | None, str, bytes], object]
    _Id = ExtensionId["RemoteExtension"]
else:
    _Id = ExtensionId

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_TELL = const(0)
_MAX_MESSAGE = const(4099)  # So that 4,096 bytes fit, with the codec's 3.
_MAX_FOR_ENDPOINTS = const(4608)  # A message and the library's envelope.
_MAX_FOR_SILENT = const(2048)  # Or one message, for a peer that has missed a resend.


class RemoteExtensionId(_Id):
    """Frames are signed with `key`. Those signed with `second_key` are accepted too."""

    def __init__(
        self,
        transport: "Transport",
        key: "bytes | None" = None,
        *,
        second_key: "bytes | None" = None,
        cluster_name: str = "",
        buffer_bytes: int = 16384,
        max_peers: int = 72,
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
    """Peers reach the actors that are exposed here, and refs that were sent out."""

    _table: "Refs | None" = None
    # Given each message for an endpoint that was dropped before it had set out.
    _on_unsent: "Callable[[Any], object] | None" = None
    # While a message is coded: the addresses of its author and of its reader.
    _author = _reader = ""

    def expose(self, name: str, ref: "ActorRef") -> None:
        """Let peers reach `ref` as `name`, until it stops or another takes the name."""
        self._refs().expose(name, ref)

    def ref(self, address: str, name: str) -> "ActorRef":
        """Whichever actor is exposed as `name` at `address`, now or after a reboot."""
        return self._refs().named(address, name)

    def _refs(self) -> "Refs":
        if self._table is None:
            from perdure.remote.refs import Refs

            self._table = Refs(self)
        return self._table

    def _serve(self, name: str, endpoint: "Endpoint | None") -> None:
        """Let peers reach a part of the library, or with None no longer."""
        self._endpoints[b"$" + name.encode()] = endpoint

    def _send(
        self, address: str, name: str, message: object, sender: "ActorRef | None" = None
    ) -> None:
        """Send to an endpoint, or raise `RemoteError`."""
        key = b"$" + name.encode()
        self._post(address, _TELL, key, message, sender, _MAX_FOR_ENDPOINTS)

    def _without_secrets(self, text: str) -> str:
        """For an error's text that a peer is sent, since frames are not encrypted."""
        for secret in getattr(self.system.toolbox, "_secrets", ()):
            text = text.replace(secret, "***")
        return text

    def _bounce(self, sender: "ActorRef | None", why: str) -> None:
        """Tell a sender that awaits a reply why none will come."""
        if sender:
            self._refs().bounce(sender, self._without_secrets(why))

    def _post(
        self,
        address: str,
        kind: int,
        key: bytes,
        message: object,
        sender: "ActorRef | None" = None,
        limit: int = _MAX_MESSAGE,
    ) -> None:
        link = self._link(address)
        body = self._encode(message, limit, link.address)
        origin = self._refs().spell(sender) if sender is not None else b""
        head = struct.pack(">BBBH", kind, len(key), len(origin), len(body))
        # A cluster's messages can wait elsewhere, and leave the room to live peers.
        must_wait = (
            link.tries > 1
            and key[0] == 36  # "$"
            and link.queued > max(_MAX_FOR_SILENT - len(body), 0)
        )
        if must_wait or not link.enqueue(head + key + origin + body):
            raise try_later("the send buffer is full")

    def _encode(
        self, message: object, limit: int = _MAX_MESSAGE, reader: str = ""
    ) -> bytes:
        self._reader = reader
        try:
            body = codec.encode(message, self._take_apart)
        except codec.CodecError as error:
            raise RemoteError("the message is not serialisable: %s" % error)
        if len(body) > limit:
            raise RemoteError(
                "the message is too large: %d bytes, of 4 KiB" % len(body)
            )
        return body

    def _decode(self, data: bytes, address: "str | None") -> "Any":
        """What the peer at `address` encoded or, with None, this system."""
        self._author, self._reader = address or self.address, self.address
        return codec.decode(data, self._rebuild)

    def _take_apart(self, value: object) -> object:
        return self._refs().take_apart(value)

    def _rebuild(self, name: str, version: int, fields: "dict[str, Any]") -> object:
        if name:
            return codec.rebuild(name, version, fields)
        return self._refs().rebuild(fields)

    def _open(
        self, batch: bytes, link: "Link", why_lost: str, is_unsent: bool = False
    ) -> None:
        address, boot_id, end = link.address, link.theirs[:8], 0
        while end < len(batch):
            kind, key_size, origin_size, size = struct.unpack_from(">BBBH", batch, end)
            at = end + 5 + key_size
            key = batch[end + 5 : at]
            end = at + origin_size + size
            self._author = self.address if why_lost else address
            self._reader = address if why_lost else self.address
            sender = None
            try:
                if origin_size:
                    sender = self._refs().read(batch[at : at + origin_size])
                message = codec.decode(batch[at + origin_size : end], self._rebuild)
                endpoint = self._endpoints.get(key)
                if endpoint and kind == _TELL and not why_lost:
                    endpoint(message, sender, address, boot_id)
                elif key[0] == 36:  # "$"
                    self._bounce(sender, why_lost or "is not served")
                    if is_unsent:
                        self._call(self._on_unsent, message)
                elif not why_lost:
                    self._refs().deliver(kind, key, message, sender, link)
                elif kind == _TELL:
                    self._refs().refuse(address, key, message, sender, why_lost)
            except Exception as error:
                self._count("unreadable", address, error)
                self._bounce(sender, "could not read the message: %r" % error)
