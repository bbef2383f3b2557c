"""One key for each activation, which counts for as long as its member's lease does."""

from perdure.cluster.locking import PlacementLock
from perdure.future import Future, ready
from perdure.nats.errors import NatsUnavailable
from perdure.nats.jetstream import token, untoken
from perdure.nats.provider import _once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore
    from perdure.nats.client import NatsClient
    from perdure.nats.jetstream import Stream
    from perdure.nats.provider import Steps
    from perdure.nats.roster import Roster

const = int  # MicroPython's compiler inlines these, so that they take no heap.
# After a change of members, the old owner is about to let go.
_HANDOVER_MS = const(1200)
_RETRY_MS = const(1000)


class NatsPlacementLock(PlacementLock):
    """Needs a `NatsProvider` on the same client, whose lease it rests on."""

    def __init__(self, client: "NatsClient") -> None:
        self._client = client

    def attach(self, core: "ClusterCore") -> None:
        if getattr(core.provider, "_client", None) is not self._client:
            raise ValueError("NatsPlacementLock needs a NatsProvider on its client")

    def _serve(self, roster: "Roster", locks: "Stream", prefix: str) -> None:
        self._roster = roster
        self._lease: Any = roster.lease
        self._locks, self._prefix = locks, prefix
        self.expires_ms = 0
        # The keys that this member holds or is claiming, and those it has yet to delete.
        self._held: set[str] = set()
        self._owed: list[str] = []
        self._clearings = 0
        # The last lease that was found to have ended. None ever comes back.
        self._dead = b""

    def acquire(self, kind: str, identity: str) -> "Future[str | None]":
        key = token(kind) + "." + token(identity)
        self._held.add(key)
        return Future(self._acquire(key))

    def release(self, kind: str, identity: str) -> "Future[None]":
        key = token(kind) + "." + token(identity)
        self._held.discard(key)
        self._owe("$" + key)
        return ready(None)

    def _acquire(self, key: str) -> "Steps":
        roster, locks, subject = self._roster, self._locks, self._prefix + key
        yield  # The frame's arrival has used half of the stack.
        beat, fence = self._lease.beat, 0
        give_up_ms = roster.now_ms() + _HANDOVER_MS
        while True:
            # Written anew even if it is ours, since its deletion may be on the way.
            claim = beat + (" %d" % roster.core.system.next_serial()).encode()
            if (yield from locks.append(subject, claim, fence)):
                if beat != self._lease.beat:
                    raise NatsUnavailable("the lease ran out during the claim")
                return None
            entry = yield from locks.last(subject)
            while entry and not entry[1].startswith(beat):
                holder = yield from self._holder(entry[1])
                if not holder:
                    break
                if roster.now_ms() >= give_up_ms:
                    # It may not know: the answer to its own claim can have been lost.
                    self._client.publish(roster.beats, (holder + " $" + key).encode())
                    self._held.discard(key)
                    return untoken(holder)
                yield roster.pause(100)
                entry = yield from locks.last(subject)
            fence = entry[0] if entry else 0

    def _holder(self, claim: bytes) -> "Steps":
        """The token of the claim's member, or None if the server says its lease ended."""
        roster = self._roster
        beat = claim.rpartition(b" ")[0]
        try:
            key, _ = beat.decode().split(" ")
            if not untoken(key):
                raise ValueError
        except ValueError:
            self._client._count("foreign lock")
            return None
        if beat != self._dead:
            entry = yield from roster.leases.last(roster.prefix + key)
            if entry and entry[1].startswith(beat + b"\n"):
                return key
            self._dead = beat
        return None

    def _owe(self, news: str) -> None:
        """Delete the key that follows the "$", if it is this member's and not in use."""
        config, owed = self._roster.core.config, self._owed
        key = news[1:]
        if key.count(".") != 1 or None in list(map(untoken, key.split("."))):
            self._client._count("foreign beat")
        elif len(owed) > config.max_activations + config.max_requests:
            self._clear_up_soon()
        else:
            # Next in turn, lest one that is wanted wait behind a whole handover.
            owed.insert(1, key)
            if len(owed) == 1:
                self._roster.spawn(self._pay)

    def _pay(self) -> "Steps":
        roster, owed, held, lease = self._roster, self._owed, self._held, self._lease
        while owed:
            try:
                entry = yield from self._locks.last(self._prefix + owed[0])
                if entry and entry[1].startswith(lease.beat) and owed[0] not in held:
                    yield from self._locks.remove(entry[0])
                del owed[0]
            except Exception as error:
                if not roster.running:
                    return  # They end with the lease.
                roster.note(error)
                yield roster.pause(_RETRY_MS)

    def _clear_up_soon(self) -> None:
        self._clearings += 1
        if self._clearings == 1:
            self._roster.spawn(self._clear_up)

    def _clear_up(self) -> "Steps":
        roster = self._roster
        # Not at once, since the takeovers are more urgent.
        yield roster.pause(roster.provider._lease_ms // 4)
        if roster.running:
            yield from _once("clearing").clear_up(self)
