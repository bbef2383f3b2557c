"""The member table, as the leases on the server have it.

The server tells nobody when a lease expires. So each member publishes a short beat
after each renewal, and the others ask the server about one whose beats change or stop.
A beat is only ever a reason to ask, or to wait: no clock here drops a member.
"""

from perdure.nats.jetstream import token, untoken
from perdure.nats.lease import Lease
from perdure.nats.provider import Session, _once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.future import Future
    from perdure.nats.client import NatsMessage
    from perdure.nats.jetstream import Stream
    from perdure.nats.lock import NatsPlacementLock
    from perdure.nats.provider import NatsProvider, Peer, Steps

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_MAX_MEMBERS = const(128)
_TICK_MS = const(500)


class Roster(Session):
    """Without a lease it only looks on, as `perdure cluster` does."""

    # The bucket, and how this cluster's subjects in it begin.
    leases: "Stream"
    prefix: str
    lease: "Lease | None" = None
    lock: "NatsPlacementLock | None" = None
    _rest: "Future[None] | None" = None
    _is_following = _changed = False
    # Whether a lease has ended since the last report, and may have left locks behind.
    _ended = True

    def __init__(self, provider: "NatsProvider") -> None:
        super().__init__(provider)
        self.beats = self.subject("beats")
        # The other members, by their names' tokens.
        self.peers: dict[str, Peer] = {}
        # Whom to ask the server about, each with the beat that gave the reason.
        self._doubts: dict[str, bytes] = {}
        self._subscriptions = [self.client.subscribe(self.beats, self._hear)]
        if self.core.member:
            self.lease = Lease(self, self.core.member)
        _once("joining").begin(self, _MAX_MEMBERS)

    def stop(self, graceful: bool) -> "Future[Any] | None":
        self.running = False
        for subscription in self._subscriptions:
            self.client.unsubscribe(subscription)
        if not graceful or not self.lease:
            return None
        removed: Future[None] | None = _once("leaving").give_up(self.lease)
        return removed

    def not_renewed(self, error: Exception) -> None:
        if "maximum messages" in str(error):
            full = "the namespace has %d members, so join as a client" % _MAX_MEMBERS
            error = ValueError(full)
            if self.joined.set_exception(error):
                return
            # Its place was taken during a pause. Only a lock would keep it from hosting.
            if not self.core.config.placement_lock and self.running:
                self.core.log("leaves, as " + full)
                self.core.system.call_soon(self.core.shutdown, False)
                return
        self.note(error)

    def renewed(self) -> None:
        lease: Any = self.lease
        self.note(None)
        self.client.publish(self.beats, lease.beat)
        if not self._is_following:
            self._is_following = True
            self.spawn(self._follow)

    def _hear(self, message: "NatsMessage") -> None:
        beat, lease = message.data, self.lease
        try:
            key, news = beat.decode().split(" ")
            peer = self.peers.get(key)
            if not peer and not untoken(key):
                raise ValueError
        except ValueError:
            self.client._count("foreign beat")
            return
        if lease and key == lease.key:
            if news[:1] == "$" and self.lock:
                self.lock._owe(news)
            elif beat != lease.beat:
                lease.hurry()  # Has it been superseded?
        elif peer and beat == peer.beat:
            peer.due_ms = self.now_ms() + self.provider._lease_ms
        elif news[:1] != "$" and len(self._doubts) < _MAX_MEMBERS:
            if peer and news == "left":
                # The notice may have overtaken the removal.
                peer.due_ms, peer.is_leaving = 0, True
            self._doubts[key] = beat
            if self._rest:
                self._rest.set_result(None)

    def _follow(self) -> "Steps":
        is_loaded = False
        while self.running:
            try:
                if not is_loaded:
                    yield from _once("joining").read_leases(self, 2 * _MAX_MEMBERS)
                    is_loaded = True
                doubts, self._doubts = self._doubts, {}
                now_ms = self.now_ms()
                for key, peer in self.peers.items():
                    if now_ms >= peer.due_ms:
                        doubts.setdefault(key, b"")
                for key in doubts:
                    entry = yield from self.leases.last(self.prefix + key)
                    self._learn(key, entry and entry[1], doubts[key])
                if self.running:
                    self._settle()
            except Exception as error:
                self.note(error)
                self._doubts.clear()  # The next beats will say the same.
            if not self._doubts:
                self._rest = self.pause(_TICK_MS)
                yield self._rest

    def _learn(self, key: str, record: "bytes | None", beat: bytes) -> None:
        peers, block_list = self.peers, self.core.remote.block_list
        known, lease_ms = peers.get(key), self.provider._lease_ms
        if not (known and record and record.startswith(known.beat)):
            peer = self.read(record) if record else None
            if known:
                del peers[key]
                self._changed = self._ended = True
                if peer.id != known.id if peer else known.is_leaving:
                    block_list.block(known.id)
            elif not record and beat and not beat.endswith(b" left"):
                self.client._count("foreign beat")
            if not peer or token(peer.name) != key or len(peers) == _MAX_MEMBERS:
                return
            if block_list.is_blocked(peer.id):
                # It slept through its successor's whole life.
                block_list.unblock(peer.id)
            known = peers[key] = peer
            # How long the lease still has is not known until a beat is heard.
            known.due_ms = self.now_ms() + lease_ms // 8
            self._changed = True
        if beat == known.beat:
            known.due_ms = self.now_ms() + lease_ms - lease_ms // 8

    def _settle(self) -> None:
        core, lease = self.core, self.lease
        if self._changed:
            members: list[Any] = list(self.peers.values())
            self.report(members + [core.member] if lease else members)
            self._changed = False
        if (lease or self.peers) and self.joined.set_result(None) and lease:
            gateway = self.subject("gateway")
            self._subscriptions.append(
                self.client.subscribe(gateway, lease.greet, "members")
            )
        # One member is enough to clear up.
        if self._ended and self.lock and lease:
            if lease.key < min(self.peers, default="~"):
                self.lock._clear_up_soon()
        self._ended = False
