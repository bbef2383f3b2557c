"""A placement lock on NATS: one key for each activation, valid while its member's lease
is.

The key's value, a claim, is the holder's beat (its key and lease id), a space and a
serial number.
"""

from perdure.cluster.placement_lock import PlacementLock
from perdure.future import Future, ready
from perdure.nats.errors import NatsUnavailable
from perdure.nats.jetstream import token, untoken

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.cluster.core import ClusterCore
    from perdure.nats.client import NatsClient
    from perdure.nats.jetstream import Steps, StoredMessage, Stream
    from perdure.nats.membership import Lease, Membership

# How long to wait for a live holder. After a change of members it is about to release.
_HANDOVER_MS = 1200
_RETRY_MS = 1000


class NatsPlacementLock(PlacementLock):
    """Needs a `NatsProvider` on the same client, whose lease keeps the locks valid."""

    def __init__(self, client: "NatsClient") -> None:
        self._client = client

    def attach(self, core: "ClusterCore") -> None:
        if getattr(core.provider, "_client", None) is not self._client:
            raise ValueError("NatsPlacementLock needs a NatsProvider on its client")

    def acquire(self, kind: str, identity: str) -> "Future[str | None]":
        key = token(kind) + "." + token(identity)
        self._held[key] = None
        return Future(self._acquire(key))

    def release(self, kind: str, identity: str) -> "Future[None]":
        key = token(kind) + "." + token(identity)
        self._held.pop(key, None)
        self._delete_soon(key)
        return ready(None)

    def _start(
        self, session: "Membership", lease: "Lease", locks: "Stream", prefix: str
    ) -> None:
        self._session, self._lease = session, lease
        self._locks, self._prefix = locks, prefix
        self.expires_ms = 0
        # The keys that this member holds or is claiming, and those it has yet to delete.
        self._held: dict[str, None] = {}
        self._to_delete: list[str] = []
        self._is_sweeping = self._must_sweep = False
        # The beat of the last lease that was found to have ended. None ever comes back.
        self._ended_beat = b""

    def _acquire(self, key: str) -> "Steps[str | None]":
        session, locks, subject = self._session, self._locks, self._prefix + key
        beat, fence = self._lease.beat, 0
        give_up_ms = session.now_ms() + _HANDOVER_MS
        while True:
            # Written anew even if it is ours, since its deletion may be on the way.
            claim = beat + (" %d" % session.core.system.next_serial()).encode()
            if (yield from locks.append(subject, claim, fence)):
                if beat != self._lease.beat:
                    raise NatsUnavailable("the lease ran out during the claim")
                return None
            entry = yield from locks.last(subject)
            while entry and not entry.data.startswith(beat):
                holder = yield from self._live_holder(entry.data)
                if not holder:
                    break
                if session.now_ms() >= give_up_ms:
                    # The holder may not know, if the answer to its claim was lost.
                    self._client.publish(session.beats, (holder + " $" + key).encode())
                    self._held.pop(key, None)
                    return untoken(holder)
                yield session.pause(100)
                entry = yield from locks.last(subject)
            fence = entry.seq if entry else 0

    def _live_holder(self, claim: bytes) -> "Steps[str | None]":
        """The key of the claim's member, or None if the server says its lease ended."""
        session = self._session
        beat, _, _ = claim.rpartition(b" ")
        try:
            key, _lease_id = beat.decode().split(" ")
            if not untoken(key):
                raise ValueError
        except ValueError:
            self._client._count("foreign lock")
            return None
        if beat != self._ended_beat:
            entry = yield from session.leases.last(session.prefix + key)
            if entry and entry.data.startswith(beat + b"\n"):
                return key
            self._ended_beat = beat
        return None

    def _on_wanted(self, key: str) -> None:
        """Another member has asked this one to delete a lock, unless it is in use."""
        if key.count(".") != 1 or None in list(map(untoken, key.split("."))):
            self._client._count("foreign beat")
        else:
            self._delete_soon(key)

    def _delete_soon(self, key: str) -> None:
        config, queue = self._session.core.config, self._to_delete
        if len(queue) > config.max_activations + config.max_requests:
            self._sweep_soon()
        elif queue:
            # Next in the queue, since another member may be waiting for this lock.
            queue.insert(1, key)
        else:
            # The queue is kept only once its task exists, in case the heap is full.
            queue = [key]
            self._session.spawn(lambda: self._delete_all(queue))
            self._to_delete = queue

    def _delete_all(self, queue: "list[str]") -> "Steps[None]":
        session, lease, held = self._session, self._lease, self._held
        while queue:
            try:
                key = queue[0]
                entry = yield from self._locks.last(self._prefix + key)
                if entry and entry.data.startswith(lease.beat) and key not in held:
                    yield from self._locks.remove(entry.seq)
                del queue[0]
            except Exception as error:
                if not session.running:
                    return  # The locks end with the lease.
                session.report_trouble(error)
                yield session.pause(_RETRY_MS)

    def _sweep_soon(self) -> None:
        """Go through all locks, and delete those that nobody will release."""
        self._must_sweep = True
        if not self._is_sweeping:
            self._session.spawn(self._sweep)
            self._is_sweeping = True

    def _sweep(self) -> "Steps[None]":
        session, seq = self._session, 0
        # Not at once, since taking over the actors is more urgent.
        yield session.pause(session.provider._lease_ms // 4)
        self._must_sweep = False
        while session.running:
            try:
                entry = yield from self._locks.next(self._prefix + ">", seq + 1)
                if entry:
                    if not (yield from self._is_in_use(entry)):
                        yield from self._locks.remove(entry.seq)
                    seq = entry.seq
                elif self._must_sweep:  # Another lease has ended meanwhile.
                    self._must_sweep, seq = False, 0
                else:
                    self._is_sweeping = False
                    return
            except Exception as error:
                session.report_trouble(error)
                yield session.pause(_RETRY_MS)

    def _is_in_use(self, entry: "StoredMessage") -> "Steps[object]":
        claim = entry.data
        if claim.startswith(self._lease.beat):
            return entry.subject[len(self._prefix) :] in self._held
        for peer in self._session.peers.values():
            if claim.startswith(peer.beat):
                return True
        return (yield from self._live_holder(claim))
