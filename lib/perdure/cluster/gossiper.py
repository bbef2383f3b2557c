"""Membership with no server: heartbeats and state spread from peer to peer.

Each round sends a digest to a few peers: every live member's token, heartbeat and state
version. A version in a digest is both the sender's watermark and its acknowledgement,
so nothing is kept per pair of members, and in a settled cluster nobody answers.
docs/cluster-format.md has the bytes.
"""

from struct import pack, unpack_from

from perdure import codec
from perdure.cluster import _once, _part
from perdure.cluster.member_list import ClusterProvider, ClusterTopology, Member
from perdure.future import Future
from perdure.remote.frames import MAX_DATAGRAM

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from perdure.cluster.core import ClusterCore

# In a cluster that is over half full, a member counts only from this heartbeat on. By
# then it has heard of those that join at the same time, and knows if there is room.
ADMISSION_BEAT = 4

const = int  # MicroPython's compiler inlines these, so that they take no heap.
# A sender whose news of somebody is older than ours by more rounds than this is answered.
_LAG = const(3)
_FORMAT = const(1)
_HEADER_BYTES = const(8)
_ENTRY_BYTES = const(12)
# The flag of a digest that is not itself an answer.
_ROUND = const(1)
# The kinds of item that may follow the digest.
_BLOCKED = const(0)
_MEMBER = const(1)
_STATE = const(2)
_NO_ROOM = const(3)


class Peer(Member):
    """A member, live or silent. A silent one is kept so that it can be found again."""

    def __init__(self, name: str, id: str, address: str, kinds: "list[str]") -> None:
        super().__init__(name, id, address, kinds)
        self.token = int(id[-8:], 16)
        self.beat = self.version = 0
        # Our own round in which its heartbeat last rose. Counting rounds rather than
        # time is what keeps a member that was stalled from blaming its peers.
        self.heard = 0
        # Key -> sequence number and encoded value. None while it is silent.
        self.state: Any = {}


class Gossiper:
    # This member, or None on a client.
    me: "Any" = None
    # As many as fit a digest.
    _max_members = 64
    _round = 0
    _changed = _running = _has_arrived = False
    # The id that this member has just found itself to supersede, and the lowest ever.
    _predecessor = ousted = ""

    def __init__(self, core: "ClusterCore", seeds: "list[str]") -> None:
        self._core = core
        self._remote = core.remote
        self._seeds = seeds
        self.peers: dict[int, Peer] = {}
        self.live: list[Peer] = []
        self.joined: Future[None] = Future()

    def start(self) -> None:
        _once("joining").begin(self)

    def stop(self, graceful: bool) -> None:
        if graceful and self.me:
            self.announce([_BLOCKED, self.me.id])
        self._running = False
        self._remote._on_datagram = None

    def announce(self, *items: "list[Any]") -> None:
        """Tell every peer at once. One that misses it hears of it from the others."""
        for peer in self.live:
            if peer is not self.me:
                self._send(peer.address, 0, False, items)

    def set(self, key: str, value: bytes) -> None:
        self.me.version += 1
        self.me.state[key] = self.me.version, value

    def arrive(self) -> bool:
        """It has heard of everybody, or waited long enough. True the first time."""
        is_first, self._has_arrived = not self._has_arrived, True
        if not self.me or self.me.beat >= ADMISSION_BEAT or not self._is_large():
            self.joined.set_result(None)
        return is_first

    def _is_large(self) -> bool:
        return 2 * len(self.live) > self._max_members

    def _gossip(self, _: None) -> None:
        if not self._running:
            return
        config = self._core.config
        self._core.after(config.gossip_interval_ms, self._gossip, None)
        me = self.me
        self._round = now = self._round + 1
        if me:
            me.beat = me.heard = now
        for peer in self.live:
            if (now - peer.heard - 1) * config.gossip_interval_ms >= (
                config.heartbeat_expiry_ms
            ):
                peer.state, peer.version = None, 0
                self._changed = True
        if self._changed:
            self._report()
        if me and now == ADMISSION_BEAT:
            if self._is_large():
                self.announce(record(me))
            if self._has_arrived:
                self.arrive()

        present = [peer.address for peer in self.live if peer is not me]
        absent = [peer.address for peer in self.peers.values() if peer.state is None]
        absent = sorted([at for at in absent + self._seeds if at not in present])
        # Now and then one of the absent, which is how the halves of a cluster merge.
        probe = not now % 3
        data = None
        for chance in self._core.system.toolbox.random_bytes(config.gossip_fanout):
            pool = absent if absent and (probe or not present) else present
            probe = False
            if pool:
                data = data or self._pack(_ROUND, True, ())
                self._remote._send_datagram(pool.pop(chance % len(pool)), data)

    def _send(self, address: str, flags: int, digest: bool, items: "Any") -> None:
        data = self._pack(flags, digest, items)
        if flags or len(data) > _HEADER_BYTES:
            self._remote._send_datagram(address, data)

    def _pack(self, flags: int, digest: bool, items: "Any") -> bytes:
        """One datagram. The items that do not fit are asked for again later."""
        live = self.live if digest else []
        tail: list[bytes] = []
        room = MAX_DATAGRAM - _HEADER_BYTES - _ENTRY_BYTES * len(live) - 2
        for item in items:
            encoded = codec.encode(item)
            room -= len(encoded)
            if room < 0:
                if tail:
                    break
                live = []
            tail.append(encoded)
        token = self.me.token if self.me else 0
        parts = [pack(">BBIBB", _FORMAT, flags, token, len(live), _ENTRY_BYTES)]
        for peer in live:
            parts.append(pack(">III", peer.token, peer.beat, peer.version))
        if tail:
            parts.append(pack("BB", 0x98, len(tail)))  # A CBOR array of that many.
        return b"".join(parts + tail)

    def _receive(self, data: bytes, address: str, boot_id: bytes) -> None:
        form, flags, sender, count, stride = unpack_from(">BBIBB", data)
        if form != _FORMAT or not self._running:
            return
        peers = self.peers
        end = _HEADER_BYTES + count * stride
        # What to send back, beside the members and state that the digest lacks.
        notes: list[Any] = []
        items = codec.decode(data[end:]) if len(data) > end else []
        newcomer = None
        for item in items:
            if item[0] == _BLOCKED:
                if self.me and item[1] == self.me.id:
                    _once("namesakes").give_way(self, items)
                    return
                self._block(item[1])
            elif item[0] == _MEMBER:
                if self._meet(item, sender, notes) == sender:
                    newcomer = item[1]
            elif item[0] == _STATE:
                self._merge(item)
            elif item[0] == _NO_ROOM and self.me and item[1] == self.me.id:
                # One that has started may have risen since, and sees for itself.
                if not self._core.joined:
                    _part("member_limit").leave(self)
                    return
        if sender in peers:
            peers[sender].address = address

        versions = {}
        differs = strangers = False
        for at in range(_HEADER_BYTES, end, stride):
            token, beat, version = unpack_from(">III", data, at)
            peer = peers.get(token)
            if peer is None:
                suffix = "#%08x" % token
                for id in self._core.blocked_members():
                    if id.endswith(suffix):
                        notes.append([_BLOCKED, id])
                        break
                else:
                    strangers = True
                continue
            if beat > peer.beat:
                self._hear(peer, beat)
            elif beat + _LAG < peer.beat:
                differs = True
            versions[token] = version
            if version > peer.version and peer.state is not None:
                differs = True
        if self._changed:
            self._report()
        if not self._running:
            return
        if newcomer and sender not in peers:
            notes.append([_NO_ROOM, newcomer])
        arrived = count and sender and not strangers and self.arrive()
        if self._predecessor:
            self.announce([_BLOCKED, self._predecessor], record(self.me))
            self._predecessor = ""
        elif arrived and self.me:
            # The sooner the others know, the shorter two activations overlap.
            self.announce(record(self.me))

        if self.me and (count or flags & _ROUND):
            ahead = [p for p in self.live if versions.get(p.token, -1) < p.version]
            # With the digest, a newcomer can tell when it has heard of everybody.
            wanted = (
                differs or strangers or not sender or len(versions) < len(self.live)
            )
            digest = bool(flags & _ROUND and wanted)
            if digest or ahead or notes:
                self._send(address, 0, digest, self._news(notes, ahead, versions))
        elif self.me and notes:
            self._send(address, 0, False, notes)

    def _news(
        self, notes: "list[Any]", ahead: "list[Peer]", versions: "dict[int, int]"
    ) -> "Iterator[Any]":
        """What a peer lacks, the most urgent first."""
        yield from notes
        # From a moving start, lest everybody send the same few that fit.
        start = (self._round + self.me.token) % (len(ahead) or 1)
        ahead = ahead[start:] + ahead[:start]
        for peer in ahead:
            if peer.token not in versions:
                for id in reversed(self._core.blocked_members()):
                    if id[:-9] == peer.name:
                        yield [_BLOCKED, id]
                        break
                yield record(peer)
        for peer in ahead:
            since = versions.get(peer.token, 0)
            for (number, value), key in sorted([(e, k) for k, e in peer.state.items()]):
                if number > since:
                    yield [_STATE, peer.token, since, number, key, value]
                    since = number

    def _hear(self, peer: Peer, beat: int) -> None:
        if peer.beat < ADMISSION_BEAT <= beat and self._is_large():
            self._changed = True
        peer.beat, peer.heard = beat, self._round
        if peer.state is None:
            peer.state = {}
            self._changed = True

    def _meet(self, item: "list[Any]", sender: int, notes: "list[Any]") -> "int | None":
        """Returns the member's token if it is new to the table."""
        _, id, address, kinds, beat = item[:5]
        peer = Peer(id[:-9], id, address, kinds)
        peers = self.peers
        known = peers.get(peer.token)
        if known:
            if beat > known.beat:
                self._hear(known, beat)
            return None
        if id in self._core.blocked_members():
            if peer.token == sender:
                notes.append([_BLOCKED, id])
            return None
        for rival in list(peers.values()):
            if rival.kinds == kinds:
                peer.kinds = rival.kinds  # Most offer the same, and one list will do.
            if rival.name != peer.name:
                continue
            # With no clock, only a running member knows that it is the newer of two.
            # So it is told of its namesake, and it alone may block it.
            if rival is self.me:
                config = self._core.config
                # A boot that has just died may have had fewer heartbeats than this one.
                if (beat, rival.token) > (rival.beat, peer.token) or (
                    peer.token != sender
                    and rival.beat * config.gossip_interval_ms
                    <= config.heartbeat_expiry_ms
                ):
                    self._block(id)
                    self._predecessor = id
                    self.ousted = min(self.ousted or id, id)
                elif peer.token != sender:
                    # The others hold the newer one, and would never tell it of this.
                    self._send(address, 0, False, [record(rival)])
                return None
            if peer.token == sender:
                notes.append(record(rival))
            if rival.state is not None:
                return None
            del peers[rival.token]
        if len(peers) >= self._max_members:
            # If none is silent, the report that follows decides who goes.
            silent = [(p.heard, p.token) for p in peers.values() if p.state is None]
            if silent:
                del peers[min(silent)[1]]
        peers[peer.token] = peer
        self._hear(peer, beat)
        self._changed = True
        return peer.token

    def _block(self, id: str) -> None:
        self._remote.block_list.block(id)
        if self.peers.pop(int(id[-8:], 16), None):
            self._changed = True

    def _merge(self, item: "list[Any]") -> None:
        _, token, since, number, key, value = item[:6]
        peer = self.peers.get(token)
        if peer and peer.state is not None and since <= peer.version < number:
            peer.version = number
            peer.state[key] = number, value
            if key[0] != "$":
                self._core.emit("GossipUpdate", peer.name, key, value)

    def _report(self) -> None:
        live = [peer for peer in self.peers.values() if peer.state is not None]
        limit = 2 * len(live) > self._max_members and _part("member_limit")
        if limit:
            live = limit.evict(self, live)
        self.live = sorted(live, key=lambda peer: peer.name)
        if self._running:
            members = limit.admitted(self) if limit else self.live
            self._core.on_topology(ClusterTopology(members))
        self._changed = False


def record(peer: Peer) -> "list[Any]":
    return [_MEMBER, peer.id, peer.address, peer.kinds, peer.beat]


class SeedProvider(ClusterProvider):
    """Finds the cluster through any of `seeds`, a list of addresses."""

    # boot() replaces it with one that is true until Wi-Fi has had its first chance.
    _link_pending: "Any" = bool

    def __init__(self, seeds: "list[str]") -> None:
        self._seeds: list[str] = _once("config_rules").checked_seeds(seeds)

    def start_member(self) -> "Future[None]":
        self._gossiper = self.gossiper = Gossiper(self.core, self._seeds)
        return self._gossiper.joined

    def start_client(self) -> "Future[None]":
        joined: Future[None] = _once("joining").follow(self)
        return joined

    def shutdown(self, graceful: bool) -> None:
        # A member's notice goes out once more, in case the first was lost.
        self._gossiper.stop(graceful)
