"""Refs to actors in other systems, and which actors here a peer can reach.

A cluster's requests need none of this, so it is loaded with the first ref.
"""

from binascii import hexlify

from perdure.actor.ask import Asker
from perdure.actor.cell import Cell, is_valid_name
from perdure.actor.messages import Kill, PoisonPill
from perdure.actor.ref import ActorRef
from perdure.remote.contracts import RemoteError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.future import Future
    from perdure.remote.extension import RemoteExtension
    from perdure.remote.link import Link

const = int  # MicroPython's compiler inlines these, so that they take no heap.
# What a message is for. The rest, up to the last, are about death watch.
_TELL = const(0)
_BOUNCE = const(1)
_LAST_KIND = const(4)
# The first byte of a key. A name follows the first, and a random id the others.
_NAMED = const(0x2F)  # "/": an exposed actor
_ACTOR = const(0x23)  # "#"
_ASKER = const(0x3F)  # "?": it awaits a reply, and wants to know if none can come


class RemoteRef(ActorRef):
    def __init__(self, remote: "RemoteExtension", address: str, key: bytes) -> None:
        self.system = remote.system
        self._remote = remote
        self._address = address
        self._key = key

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        try:
            self._remote._post(self._address, _TELL, self._key, message, sender)
            return True
        except RemoteError as error:
            why = "was not sent a message, as %s" % error
            if not error.transient:
                # A fault in the program, which the pause in dead letters must not hide.
                self.system.log(self, why, None)
                self._remote._bounce(self, "could not reply: %s" % error)
            self.system.event_stream.dead_letter(message, sender, self, why)
            return False

    def ask(self, message: object, timeout_ms: int = 5000) -> "Future[Any]":
        asker = Asker(self, timeout_ms)
        try:
            self._remote._post(self._address, _TELL, self._key, message, asker)
        except RemoteError as error:
            self.system.scheduler.cancel(asker._alarm)
            asker.future.set_exception(error)
        return asker.future

    def fail_request(self, error: Exception) -> None:
        self._remote._bounce(self, "met %s: %s" % (type(error).__name__, error))

    def add_watcher(self, watcher: "Any") -> None:
        from perdure.remote.watch import watch

        watch(self, watcher)

    def remove_watcher(self, watcher: "Any") -> None:
        from perdure.remote.watch import unwatch

        unwatch(self, watcher)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RemoteRef) or other._key != self._key:
            return False
        # An id names one actor, whichever address leads to it.
        return self._key[0] != _NAMED or other._address == self._address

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
    def __init__(self, remote: "RemoteExtension") -> None:
        self._remote = remote
        # Exposed actors and sent refs, by key. No other actor can be reached.
        self._targets: dict[bytes, ActorRef] = {}
        self._prune_at = 4

    def expose(self, name: str, ref: ActorRef) -> None:
        if not isinstance(ref, ActorRef) or _is_private(ref):
            raise TypeError("expose takes the ref of an app's actor, not %r" % (ref,))
        self._keep(b"/" + _checked(name, 64), ref)

    def named(self, address: str, name: str) -> ActorRef:
        _checked(address, 128)
        return self._find(address, b"/" + _checked(name, 64))

    def take_apart(self, value: object) -> "list[Any] | None":
        """For the codec. No user's class can have the empty name."""
        if value is PoisonPill or value is Kill:
            return ["", 1, {"signal": repr(value)}]
        spelling = isinstance(value, ActorRef) and self.spell(value)
        return ["", 1, {"ref": spelling}] if spelling else None

    def rebuild(self, fields: "dict[str, Any]") -> object:
        if "ref" in fields:
            return self.read(fields["ref"])
        return {"PoisonPill": PoisonPill, "Kill": Kill}[fields["signal"]]

    def spell(self, ref: ActorRef) -> bytes:
        """Where the actor is, a zero and its key; nothing if it may not be sent.

        An end may not know its own address, so the author's is left out, and the
        reader's is ".".
        """
        if type(ref) is RemoteRef:
            where = "." if ref._address == self._remote._reader else ref._address
            return where.encode() + b"\0" + ref._key
        key = ref.remote_key
        if not key:
            if _is_private(ref):
                return b""
            key = b"?" if hasattr(type(ref), "give_up") else b"#"
            key = ref.remote_key = key + self._remote.system.toolbox.random_bytes(8)
        if key not in self._targets:
            self._keep(key, ref)
        return b"\0" + key

    def read(self, spelling: bytes) -> ActorRef:
        where, key = spelling.split(b"\0", 1)
        address = self._remote._reader if where == b"." else self._remote._author
        if where and where != b".":
            address = _checked(where.decode(), 128).decode()
        return self._find(address, key)

    def deliver(
        self, kind: int, key: bytes, message: "Any", sender: "Any", link: "Link"
    ) -> None:
        target = self._targets.get(key)
        if kind == _TELL:
            if target is None:
                why = "has stopped, or is not exposed"
                self.refuse(self._remote.address, key, message, sender, why)
            elif not target.tell(message, sender):
                why = "has a full mailbox" if target.is_alive() else "has stopped"
                self.bounce(sender, why)
        elif kind == _BOUNCE:
            self.bounce(target, "".join(x if x >= " " else "?" for x in message))
        elif kind <= _LAST_KIND:
            from perdure.remote.watch import watches_of

            watches_of(link).receive(kind, key, target)
        if key[0] == _ASKER and target is not None and not target.is_alive():
            self._targets.pop(key, None)  # Now, since it holds on to the reply.

    def refuse(
        self, address: str, key: bytes, message: object, sender: "Any", why: str
    ) -> None:
        events = self._remote.system.event_stream
        events.dead_letter(message, sender, self._find(address, key), why)
        self.bounce(sender, why)

    def bounce(self, sender: "Any", why: str) -> None:
        if type(sender) is not RemoteRef:
            self._remote._call(getattr(sender, "give_up", None), why)
        elif sender._key[0] == _ASKER:
            try:
                self._remote._post(sender._address, _BOUNCE, sender._key, why[:200])
            except RemoteError:
                pass  # Its timeout remains.

    def _find(self, address: str, key: bytes) -> ActorRef:
        if not _is_id(key):
            _checked(key[1:].decode(), 64)
            if address != self._remote.address:
                return RemoteRef(self._remote, address, key)
        return self._targets.get(key) or RemoteRef(self._remote, address, key)

    def _keep(self, key: bytes, ref: ActorRef) -> None:
        targets = self._targets
        if len(targets) >= self._prune_at:
            for dead in [old for old in targets if not targets[old].is_alive()]:
                del targets[dead]
            self._prune_at = 2 * len(targets) + 4
        targets[key] = ref


def _is_id(key: bytes) -> bool:
    return len(key) == 9 and (key[0] == _ACTOR or key[0] == _ASKER)


def _is_private(ref: ActorRef) -> bool:
    """True of the journal and the library's other actors, and of the two roots."""
    return type(ref) is Cell and ref.parent in (None, ref.system.system_guardian)


def _checked(name: str, limit: int) -> bytes:
    if not is_valid_name(name) or len(name.encode()) > limit:
        raise ValueError(
            "%r is not 1 to %d bytes of text without '/', control characters or a "
            "'$' in front" % (name, limit)
        )
    return name.encode()
