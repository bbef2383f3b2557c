"""The handle of an actor in another system."""

from binascii import hexlify

from perdure.actor.ref import ActorRef
from perdure.remote.contracts import RemoteError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.cell import Cell
    from perdure.future import Future
    from perdure.remote.extension import RemoteExtension

# What a message on the ordered channel is for.
TELL, BOUNCE, WATCH, UNWATCH, TERMINATED = 0, 1, 2, 3, 4


class RemoteRef(ActorRef):
    """`key` is "/" and an exposed name, "$" and the name of a library's endpoint, or
    8 random bytes after "#" for an actor or "?" for what awaits a reply."""

    def __init__(self, remote: "RemoteExtension", address: str, key: bytes) -> None:
        self._system = remote._system
        self._remote = remote
        self._address = address
        self._key = key

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        try:
            self._send(message, sender)
            return True
        except RemoteError as error:
            why = "cannot be sent this: %s" % error
            if not error.transient:
                # A fault in the program, which the pause in dead letters must not hide.
                self._system._log(self, why, None)
                self._remote._bounce(self, "could not reply: %s" % error)
            self._system.event_stream._dead_letter(message, sender, self, why)
            return False

    def ask(self, message: object, timeout_ms: int = 5000) -> "Future[Any]":
        from perdure.actor.ask import Asker

        asker = Asker(self, timeout_ms)
        try:
            self._send(message, asker)
        except RemoteError as error:
            self._system._scheduler.cancel(asker._alarm)
            asker.future.set_exception(error)
        return asker.future

    def _send(self, message: object, sender: "ActorRef | None") -> None:
        # With 3 bytes for the codec, so that 4,096 of text or bytes fit.
        self._remote._post(self._address, TELL, self._key, message, sender, 4099)

    def _watched(self, watcher: "Cell", on: bool) -> None:
        from perdure.remote import watch

        (watch.watch if on else watch.unwatch)(self, watcher)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RemoteRef) or other._key != self._key:
            return False
        # An id names one actor, whichever address leads to it.
        return self._key[:1] != b"/" or other._address == self._address

    def __hash__(self) -> int:
        return hash(self._key)

    if not TYPE_CHECKING:

        def __getattr__(self, attribute):
            if attribute != "path":
                raise AttributeError("an ActorRef has no attribute %r" % attribute)
            key = self._key
            name = key[1:] if key[:1] in b"/$" else b"$" + hexlify(key[1:])
            return "%s/%s" % (self._address, name.decode())
