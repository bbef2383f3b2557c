"""Remote refs, the table of local actors that peers can reach, and remote death watch."""

from binascii import hexlify

from perdure.actor.ask import Asker
from perdure.actor.cell import Cell, is_valid_name
from perdure.actor.messages import Kill, PoisonPill
from perdure.actor.ref import ActorRef
from perdure.remote.frames import (
    ACTOR,
    ASKER,
    BOUNCE,
    ID_BYTES,
    NAMED,
    TELL,
    TERMINATED,
    UNWATCH,
    WATCH,
    pack_envelope,
    pack_ref,
    unpack_ref,
)
from perdure.remote.transport import RemoteError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.future import Future
    from perdure.remote.extension import RemoteExtension
    from perdure.remote.link import Link

_MAX_NAME_BYTES = 64
_MAX_ADDRESS_BYTES = 128
_MAX_BOUNCE_TEXT = 200


class RemoteRef(ActorRef):
    def __init__(self, remote: "RemoteExtension", address: str, key: bytes) -> None:
        self.system = remote.system
        self._remote = remote
        self._address = address
        self._key = key

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        try:
            self._remote._enqueue(self._address, TELL, self._key, message, sender)
            return True
        except RemoteError as error:
            why = "was not sent a message, as %s" % error
            if not error.transient:
                # A fault in the program, so it is logged even when dead letters are not.
                self.system.log(self, why, None)
                self._remote._bounce(self, "could not reply: %s" % error)
            self.system.event_stream.dead_letter(message, sender, self, why)
            return False

    def ask(self, message: object, timeout_ms: int = 5000) -> "Future[Any]":
        asker = Asker(self, timeout_ms)
        try:
            self._remote._enqueue(self._address, TELL, self._key, message, asker)
        except RemoteError as error:
            asker.fail_request(error)
        return asker.future

    def fail_request(self, error: Exception) -> None:
        self._remote._bounce(self, "met %s: %s" % (type(error).__name__, error))

    def add_watcher(self, watcher: "Any") -> None:
        try:
            link = self._remote._link(self._address)
        except RemoteError:
            watcher.watched_stopped(self)
            return
        _watches_of(link).add(watcher, self)

    def remove_watcher(self, watcher: "Any") -> None:
        # On every link, since the address may have led to another one at the time.
        for link in list(self._remote.links.values()):
            if link.watches:
                link.watches.remove(watcher, self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RemoteRef) or other._key != self._key:
            return False
        # An id names one actor, whichever address leads to it.
        return not self._key.startswith(NAMED) or other._address == self._address

    def __hash__(self) -> int:
        return hash(self._key)

    if not TYPE_CHECKING:

        def __getattr__(self, attribute):
            if attribute != "path":
                raise AttributeError("an ActorRef has no attribute %r" % attribute)
            key = self._key
            name = b"$" + hexlify(key[1:]) if _is_id(key) else key[1:]
            return "%s/%s" % (self._address, name.decode())


class Refs:
    """Exposed actors and sent refs, by key. No other actor can be reached."""

    def __init__(self, remote: "RemoteExtension") -> None:
        self._remote = remote
        self._targets: dict[bytes, ActorRef] = {}
        self._prune_at = 4

    def expose(self, name: str, ref: ActorRef) -> None:
        if not isinstance(ref, ActorRef) or _is_private(ref):
            raise TypeError("expose takes the ref of an app's actor, not %r" % (ref,))
        self._add(NAMED + _checked(name, _MAX_NAME_BYTES), ref)

    def named(self, address: str, name: str) -> ActorRef:
        _checked(address, _MAX_ADDRESS_BYTES)
        return self._find(address, NAMED + _checked(name, _MAX_NAME_BYTES))

    def take_apart(self, value: object) -> "list[Any] | None":
        """The name, version and fields that the codec writes for a ref or a signal. No
        user's class can have the empty name."""
        if value is PoisonPill or value is Kill:
            return ["", 1, {"signal": repr(value)}]
        packed = isinstance(value, ActorRef) and self.pack(value)
        return ["", 1, {"ref": packed}] if packed else None

    def rebuild(self, fields: "dict[str, Any]") -> object:
        if "ref" in fields:
            return self.unpack(fields["ref"])
        return {"PoisonPill": PoisonPill, "Kill": Kill}[fields["signal"]]

    def pack(self, ref: ActorRef) -> bytes:
        """A ref as bytes, which makes it reachable. Empty if it may not be sent.

        A node may not know its own address, so neither end's is written out.
        """
        if type(ref) is RemoteRef:
            address = ref._address
            return pack_ref(
                "." if address == self._remote._reader else address, ref._key
            )
        key = ref.remote_key
        if not key:
            if _is_private(ref):
                return b""
            key = ASKER if hasattr(type(ref), "give_up") else ACTOR
            key += self._remote.system.toolbox.random_bytes(ID_BYTES)
            ref.remote_key = key
        if key not in self._targets:
            self._add(key, ref)
        return pack_ref("", key)

    def unpack(self, packed: bytes) -> ActorRef:
        address, key = unpack_ref(packed)
        if not address:
            address = self._remote._writer
        elif address == ".":
            address = self._remote._reader
        else:
            _checked(address, _MAX_ADDRESS_BYTES)
        return self._find(address, key)

    def deliver(
        self,
        kind: int,
        key: bytes,
        message: "Any",
        sender: "ActorRef | None",
        link: "Link",
    ) -> None:
        """Act on an envelope from a peer."""
        target = self._targets.get(key)
        if kind == TELL:
            if target is None:
                why = "has stopped, or is not exposed"
                self.refuse(self._remote.address, key, message, sender, why)
            elif not target.tell(message, sender):
                why = "has a full mailbox" if target.is_alive() else "has stopped"
                self.bounce(sender, why)
        elif kind == BOUNCE:
            self.bounce(target, "".join(x if x >= " " else "?" for x in message))
        else:
            _watches_of(link).receive(kind, key, target)
        if key.startswith(ASKER) and target is not None and not target.is_alive():
            # Removed now, since its future keeps the reply in the heap.
            self._targets.pop(key, None)

    def refuse(
        self,
        address: str,
        key: bytes,
        message: object,
        sender: "ActorRef | None",
        why: str,
    ) -> None:
        """Make a dead letter of a message for the actor with `key` at `address`."""
        events = self._remote.system.event_stream
        events.dead_letter(message, sender, self._find(address, key), why)
        self.bounce(sender, why)

    def bounce(self, sender: "ActorRef | None", why: str) -> None:
        """If `sender` awaits a reply, here or at a peer, tell it why none will come."""
        if type(sender) is not RemoteRef:
            self._remote._notify(getattr(sender, "give_up", None), why)
        elif sender._key.startswith(ASKER):
            try:
                text = why[:_MAX_BOUNCE_TEXT]
                self._remote._enqueue(sender._address, BOUNCE, sender._key, text)
            except RemoteError:
                pass  # The ask will time out instead.

    def _find(self, address: str, key: bytes) -> ActorRef:
        if not _is_id(key):
            _checked(key[1:].decode(), _MAX_NAME_BYTES)
            if address != self._remote.address:
                return RemoteRef(self._remote, address, key)
        return self._targets.get(key) or RemoteRef(self._remote, address, key)

    def _add(self, key: bytes, ref: ActorRef) -> None:
        targets = self._targets
        if len(targets) >= self._prune_at:
            for dead in [old for old in targets if not targets[old].is_alive()]:
                del targets[dead]
            self._prune_at = 2 * len(targets) + 4
        targets[key] = ref


class _Watch:
    """A watcher here, and the remote actor that it watches."""

    batch: "bytearray | None" = None  # The batch that holds its WATCH envelope.

    def __init__(self, watcher: Cell, ref: RemoteRef) -> None:
        self.watcher = watcher
        self.ref = ref


class Watches:
    """Death watch on one link, in both directions."""

    def __init__(self, link: "Link") -> None:
        self._link = link
        self.ours: list[_Watch] = []
        # The actors here that the peer watches, by key.
        self._theirs: dict[bytes, Cell] = {}

    def add(self, watcher: Cell, ref: RemoteRef) -> None:
        watch = _Watch(watcher, ref)
        self.ours.append(watch)
        if self._send(WATCH, ref._key):
            watch.batch = self._link.queue[-1]

    def remove(self, watcher: Cell, ref: RemoteRef) -> None:
        watchers = [x.watcher for x in self.ours if x.ref == ref]
        self.ours = [x for x in self.ours if x.watcher is not watcher or x.ref != ref]
        if watchers == [watcher]:
            self._send(UNWATCH, ref._key)

    def receive(self, kind: int, key: bytes, target: "ActorRef | None") -> None:
        if kind == TERMINATED:
            self._terminate([watch for watch in self.ours if watch.ref._key == key])
        elif kind == UNWATCH:
            self._release(key)
        elif not isinstance(target, Cell) or not target.is_alive():
            self._send(TERMINATED, key)
        elif key not in self._theirs:
            self._theirs[key] = target
            target.add_watcher(self)

    def watched_stopped(self, cell: Cell) -> None:
        """An actor that the peer watches has stopped."""
        for key in [key for key in self._theirs if self._theirs[key] is cell]:
            if self._theirs.pop(key, None):
                self._send(TERMINATED, key)

    def end(self) -> None:
        """The peer is lost. Only a watch whose envelope is still queued goes on."""
        for key in list(self._theirs):
            self._release(key)
        queued = [id(batch) for batch in self._link.queue]
        self._terminate([watch for watch in self.ours if id(watch.batch) not in queued])

    def _send(self, kind: int, key: bytes) -> bool:
        link = self._link
        # These may use the room kept for incoming batches. If even that is gone the link
        # ends, since a needless `Terminated` is better than a missing one.
        if link.enqueue(pack_envelope(kind, key), True):
            return True
        link.node.drop(link.address, "is lost: the send buffer is full")
        return False

    def _release(self, key: bytes) -> None:
        cell = self._theirs.pop(key, None)
        if cell:
            cell.remove_watcher(self)

    def _terminate(self, watches: "list[_Watch]") -> None:
        for watch in watches:
            self.ours.remove(watch)
            watch.watcher.watched_stopped(watch.ref)


def _watches_of(link: "Link") -> Watches:
    link.watches = link.watches or Watches(link)
    return link.watches


def _is_id(key: bytes) -> bool:
    return len(key) == 1 + ID_BYTES and (key.startswith(ASKER) or key.startswith(ACTOR))


def _is_private(ref: ActorRef) -> bool:
    """True of the journal and the library's other actors, and of the two guardians."""
    return type(ref) is Cell and ref.parent in (None, ref.system.system_guardian)


def _checked(name: str, limit: int) -> bytes:
    if not is_valid_name(name) or len(name.encode()) > limit:
        raise ValueError(
            "%r is not 1 to %d bytes of text without '/', control characters or a "
            "'$' in front" % (name, limit)
        )
    return name.encode()
