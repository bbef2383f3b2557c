"""The half of remoting that turns messages and refs into bytes, and back."""

import struct

from perdure import codec
from perdure.actor.cell import Cell
from perdure.actor.extension import ExtensionId
from perdure.actor.lifecycle import _is_valid
from perdure.actor.messages import Kill, PoisonPill
from perdure.actor.ref import ActorRef
from perdure.remote.contracts import RemoteError
from perdure.remote.node import Node, try_later
from perdure.remote.ref import BOUNCE, TELL, TERMINATED, RemoteRef

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem
    from perdure.remote.contracts import Transport
    from perdure.remote.link import Link

    Endpoint = Callable[[Any, ActorRef | None, str, bytes], object]
    _Id = ExtensionId["RemoteExtension"]
else:
    _Id = ExtensionId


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
        for each in keys:
            if type(each) is not bytes or len(each) < 16:
                raise ValueError(
                    "remoting needs a secret key: bytes, 16 or more, as from "
                    "os.urandom(32)"
                )
        if buffer_bytes < 10240 or max_peers < 1:
            raise ValueError("buffer_bytes is at least 10240, and max_peers at least 1")
        self._arguments = transport, keys, buffer_bytes, max_peers
        self._cluster_name = cluster_name

    def create_extension(self, system: "ActorSystem") -> "RemoteExtension":
        remote = RemoteExtension(system, *self._arguments)
        remote._targets = {}
        remote._join(self._cluster_name)
        return remote


class RemoteExtension(Node):
    """Peers reach the actors that are exposed here, and refs that were sent out."""

    # By key: exposed actors, sent refs and endpoints. Nothing else can be reached.
    _targets: "dict[bytes, Any]"
    _prune_at = 16
    # While a message is coded: the addresses of its author and of its reader.
    _author = _reader = ""

    def expose(self, name: str, ref: ActorRef) -> None:
        """Let peers reach `ref` as `name`, until it stops or another takes the name."""
        if not isinstance(ref, ActorRef) or _is_private(ref):
            raise TypeError("expose takes the ref of an app's actor, not %r" % (ref,))
        self._keep(b"/" + _checked(name, 64), ref)

    def ref(self, address: str, name: str) -> ActorRef:
        """Whichever actor is exposed as `name` at `address`, now or after a reboot."""
        _checked(address, 128)
        return self._ref(address, b"/" + _checked(name, 64))

    def _serve(self, name: str, endpoint: "Endpoint | None") -> None:
        key = b"$" + name.encode()
        self._targets[key] = endpoint
        if endpoint is None:
            del self._targets[key]

    def _send(
        self, address: str, name: str, message: object, sender: "ActorRef | None" = None
    ) -> None:
        """Send to an endpoint, which gets room for an envelope around 4 KiB."""
        self._post(address, TELL, b"$" + name.encode(), message, sender, 4352)

    def _bounce(self, sender: "ActorRef | None", why: str) -> None:
        """Tell a sender that awaits a reply why none will come."""
        if type(sender) is RemoteRef:
            if sender._key[:1] == b"?":
                try:
                    self._post(sender._address, BOUNCE, sender._key, why[:200])
                except RemoteError:
                    pass  # Its timeout remains.
        elif sender and hasattr(sender, "give_up"):
            self._call(sender.give_up, why)

    def _post(
        self,
        address: str,
        kind: int,
        key: bytes,
        message: object = None,
        sender: "ActorRef | None" = None,
        limit: int = 1024,
    ) -> "Link":
        link = self._link(address)
        self._reader = link.address
        try:
            body = codec.encode(message, self._take_apart)
        except codec.CodecError as error:
            raise RemoteError("the message is not serialisable: %s" % error)
        if len(body) > limit:
            raise RemoteError(
                "the message is too large: %d bytes, and the limit is 4096" % len(body)
            )
        origin = b"" if sender is None or _is_private(sender) else self._spell(sender)
        head = struct.pack(">BBBH", kind, len(key), len(origin), len(body))
        if not link.enqueue(head + key + origin + body):
            raise try_later("the send buffer is full")
        return link

    def _take_apart(self, value: object) -> "list[Any] | None":
        if value is PoisonPill or value is Kill:
            return ["", 1, {"signal": repr(value)}]
        if isinstance(value, ActorRef) and not _is_private(value):
            return ["", 1, {"ref": self._spell(value)}]
        return None

    def _rebuild(self, name: str, version: int, fields: "dict[str, Any]") -> object:
        if name:
            return codec._rebuild(name, version, fields)
        if "ref" in fields:
            return self._read(fields["ref"])
        return {"PoisonPill": PoisonPill, "Kill": Kill}[fields["signal"]]

    def _spell(self, ref: ActorRef) -> bytes:
        """Where the actor is, a zero and its key. An end may not know its own address,
        so the author's is left out and the reader's is "."."""
        if type(ref) is RemoteRef:
            where = "." if ref._address == self._reader else ref._address
            return where.encode() + b"\0" + ref._key
        key = ref._exported
        if not key:
            key = b"?" if hasattr(type(ref), "give_up") else b"#"
            key = ref._exported = key + self._system.toolbox.random_bytes(8)
        if key not in self._targets:
            self._keep(key, ref)
        return b"\0" + key

    def _read(self, spelling: bytes) -> ActorRef:
        where, key = spelling.split(b"\0", 1)
        address = self._reader if where == b"." else where.decode() or self._author
        if where:
            _checked(address, 128)
        return self._ref(address, _checked_key(key))

    def _ref(self, address: str, key: bytes) -> ActorRef:
        ref: ActorRef | None = self._targets.get(key)
        if isinstance(ref, ActorRef) and (key[0] != 47 or address == self.address):
            return ref
        return RemoteRef(self, address, key)

    def _keep(self, key: bytes, ref: ActorRef) -> None:
        targets = self._targets
        if len(targets) >= self._prune_at:
            for old in list(targets):
                if isinstance(targets[old], ActorRef) and not targets[old]._is_alive():
                    del targets[old]
            self._prune_at = 2 * len(targets) + 16
        targets[key] = ref

    def _open(self, batch: bytes, link: "Link", why_lost: str) -> None:
        address, end = link.address, 0
        boot_id = link.theirs[:8]
        while end < len(batch):
            kind, key_size, origin_size, size = struct.unpack_from(">BBBH", batch, end)
            at = end + 5 + key_size
            key = batch[end + 5 : at]
            end = at + origin_size + size
            self._author, self._reader = (
                (self.address, address) if why_lost else (address, self.address)
            )
            sender = None
            try:
                if origin_size:
                    sender = self._read(batch[at : at + origin_size])
                message = codec._decode(batch[at + origin_size : end], self._rebuild)
                if not why_lost:
                    self._deliver(kind, key, message, sender, link, boot_id)
                elif kind == TELL:
                    self._refuse(message, sender, address, key, why_lost)
            except Exception as error:
                self._count("unreadable", address, error)
                self._bounce(sender, "could not read the message: %r" % error)

    def _deliver(
        self,
        kind: int,
        key: bytes,
        message: "Any",
        sender: "ActorRef | None",
        link: "Link",
        boot_id: bytes,
    ) -> None:
        target = self._targets.get(key)
        if kind == TELL:
            if target is None:
                why = "has stopped, or is not exposed"
                self._refuse(message, sender, self.address, _checked_key(key), why)
            elif key[0] == 36:  # "$"
                target(message, sender, link.address, boot_id)
            elif not target.tell(message, sender):
                why = "has a full mailbox" if target._is_alive() else "has stopped"
                self._bounce(sender, why)
        elif kind == BOUNCE:
            self._bounce(target, repr(message)[1:-1])
        elif kind <= TERMINATED:
            from perdure.remote.watch import watches_of

            watches_of(link).receive(kind, key, target)
        if target and key[0] == 63 and not target._is_alive():  # "?"
            self._targets.pop(key, None)

    def _refuse(
        self, message: object, sender: "Any", address: str, key: bytes, why: str
    ) -> None:
        if key[0] != 36:
            recipient = RemoteRef(self, address, key)
            self._system.event_stream._dead_letter(message, sender, recipient, why)
        self._bounce(sender, why)


def _is_private(ref: ActorRef) -> bool:
    """True of the journal and the library's other actors, and of the two roots."""
    return type(ref) is Cell and ref._parent in (None, ref._system._library)


def _checked(name: str, limit: int) -> bytes:
    if not _is_valid(name) or len(name.encode()) > limit:
        raise ValueError(
            "%r is not 1 to %d bytes of text without '/', control characters or a "
            "'$' in front" % (name, limit)
        )
    return name.encode()


def _checked_key(key: bytes) -> bytes:
    if len(key) != 9 or key[0] not in (35, 63):  # "#" and "?"
        _checked(key[1:].decode(), 64)
    return key
