"""Membership with no server: heartbeats and state spread from peer to peer.

Each round sends a digest to a few peers: every live member's token, heartbeat and state
version. A version in a digest shows how much of that member's state the sender has. So no
acknowledgement is kept per pair of members, and in a settled cluster no digest needs an
answer.
"""

from perdure import codec
from perdure.cluster.events import GossipUpdate
from perdure.cluster.membership import ClusterTopology, Member, name_of, token_of
from perdure.cluster.protocol import (
    Blocked,
    MemberInfo,
    NoRoom,
    StateEntry,
    pack_gossip,
    unpack_gossip,
)
from perdure.future import Future

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable, Iterator

    from perdure.cluster.protocol import Gossip, Item
    from perdure.cluster.seed_provider import SeedProvider

# In a cluster that is over half full, a member counts only from this heartbeat on. By
# then it has heard of those that join at the same time, and knows if there is room.
_ADMISSION_BEAT = 4
# A digest is answered if a heartbeat in it is older than ours by more rounds than this.
_MAX_LAG = 3
# Every member holds every member's state. Keys that begin with "$" are the cluster's.
_MAX_KEYS = 8
_MAX_KEY_BYTES = 32
_MAX_VALUE_BYTES = 128


class Peer(Member):
    """A member, live or silent. A silent one is kept so that it can be found again."""

    def __init__(self, id: str, address: str, kinds: "list[str]") -> None:
        super().__init__(name_of(id), id, address, kinds)
        self.token = token_of(id)
        self.beat = self.version = 0
        # Our own round in which its heartbeat last rose. Rounds are counted, not time, so
        # that a member that was stalled does not think that its peers were silent.
        self.heard = 0
        # Key -> version and encoded value. None while it is silent.
        self.state: Any = {}

    def info(self) -> MemberInfo:
        return MemberInfo(self.id, self.address, self.kinds, self.beat)

    def value_of(self, key: str) -> "bytes | None":
        _, value = self.state.get(key, (0, None))
        return value  # type: ignore[no-any-return]

    def seniority(self) -> "tuple[int, int]":
        """A sort key by age. It is logarithmic, so a late heartbeat seldom changes the
        order."""
        doublings, age = 0, self.beat // _ADMISSION_BEAT
        while age:
            doublings, age = doublings + 1, age >> 1
        return doublings, -self.token


class Gossiper:
    """Gossips from one start to its shutdown. On a client it only asks for digests."""

    # As many as fit the digest in one datagram.
    max_members = 64
    # This member, or None on a client.
    me: "Any" = None
    is_running = False
    # The lowest id that this member has blocked for having the same name.
    lowest_superseded = ""
    # An id that it has just blocked for that, and has yet to tell the others about.
    _just_superseded = ""
    _round = 0
    _has_changed = _has_arrived = False

    def __init__(self, provider: "SeedProvider", seeds: "list[str]") -> None:
        self._provider = provider
        self._core = provider.core
        self.seeds = seeds
        self.peers: dict[int, Peer] = {}
        self.live: list[Peer] = []
        self.joined: Future[None] = Future()
        member = self._core.member
        if member:
            self.me = Peer(member.id, member.address, member.kinds)
            self.peers[self.me.token] = self.me

    def start(self) -> None:
        remote = self._core.remote
        resolve = remote.transport.resolve
        self.seeds = [seed for seed in self.seeds if resolve(seed) != remote.address]
        self.is_running = True
        remote.on_datagram = self._receive
        self._report()
        self._gossip(None)
        self._provider.probe_seeds((self, self._core.config.join_timeout_ms))

    def stop(self, graceful: bool) -> None:
        if graceful and self.me:
            self._announce(Blocked(self.me.id))
        self.is_running = False
        self._core.remote.on_datagram = None

    def greet(self, seed: str) -> None:
        self._send(seed, [self.me.info()] if self.me else (), True, True)

    def arrive(self) -> bool:
        """Complete the join: this node knows all members, or has waited long enough.
        Returns True the first time."""
        is_first, self._has_arrived = not self._has_arrived, True
        if not self.me or self.me.beat >= _ADMISSION_BEAT or not self._is_large():
            self.joined.set_result(None)
        return is_first

    def is_new(self) -> bool:
        """Whether this boot is so young that others may still list its previous boot as
        live."""
        config = self._core.config
        age_ms: int = self.me.beat * config.gossip_interval_ms
        return age_ms <= config.heartbeat_expiry_ms

    def set(self, key: str, encoded: bytes) -> None:
        self.me.version += 1
        self.me.state[key] = self.me.version, encoded

    def set_state(self, key: str, value: object) -> None:
        _check_state_key(key)
        encoded = codec.encode(value)
        if len(encoded) > _MAX_VALUE_BYTES:
            raise ValueError(
                "the value of %r takes %d bytes, and gossip carries up to %d"
                % (key, len(encoded), _MAX_VALUE_BYTES)
            )
        if key not in self.me.state and len(self.app_keys()) == _MAX_KEYS:
            raise ValueError("no room for %r: a member has %d keys" % (key, _MAX_KEYS))
        if self.me.value_of(key) != encoded:
            self.set(key, encoded)

    def get_state(self, key: str) -> "dict[str, Any]":
        _check_state_key(key)
        values = [(peer.name, peer.value_of(key)) for peer in self.live]
        return {name: codec.decode(value) for name, value in values if value}

    def app_keys(self) -> "list[str]":
        return sorted([key for key in self.me.state if key[0] != "$"])

    def all_agree(self, key: str) -> bool:
        own = self.me.value_of(key)
        return all([peer.value_of(key) == own for peer in self.live])

    def _is_large(self) -> bool:
        return 2 * len(self.live) > self.max_members

    def _gossip(self, _: None) -> None:
        """One round."""
        if not self.is_running:
            return
        core, config, me = self._core, self._core.config, self.me
        core.system.scheduler.after(config.gossip_interval_ms, self._gossip, None)
        self._round = now = self._round + 1
        if me:
            me.beat = me.heard = now
        for peer in self.live:
            silence_ms = (now - peer.heard - 1) * config.gossip_interval_ms
            if silence_ms >= config.heartbeat_expiry_ms:
                peer.state, peer.version = None, 0
                self._has_changed = True
        if self._has_changed:
            self._report()
        if me and now == _ADMISSION_BEAT:
            if self._is_large():
                self._announce(me.info())
            if self._has_arrived:
                self.arrive()

        present = [peer.address for peer in self.live if peer is not me]
        absent = [peer.address for peer in self.peers.values() if peer.state is None]
        absent = sorted([at for at in absent + self.seeds if at not in present])
        # Every third round tries a silent member or a seed, so that a partition heals.
        tries_absent = not now % 3
        data = b""
        for random in core.system.toolbox.random_bytes(config.gossip_fanout):
            pool = absent if absent and (tries_absent or not present) else present
            tries_absent = False
            if pool:
                data = data or pack_gossip(True, me.token if me else 0, self.live, ())
                core.remote.send_datagram(pool.pop(random % len(pool)), data)

    def _announce(self, *items: "Item") -> None:
        """Tell every peer at once. One that misses it hears of it from the others."""
        data = pack_gossip(False, self.me.token, (), items)
        for peer in self.live:
            if peer is not self.me:
                self._core.remote.send_datagram(peer.address, data)

    def _send(
        self,
        address: str,
        items: "Iterable[Item]",
        with_digest: bool = False,
        begins_exchange: bool = False,
    ) -> None:
        token = self.me.token if self.me else 0
        digest = self.live if with_digest else ()
        data = pack_gossip(begins_exchange, token, digest, items)
        if data:
            self._core.remote.send_datagram(address, data)

    def _receive(self, data: bytes, address: str) -> None:
        gossip = unpack_gossip(data)
        if gossip is None or not self.is_running:
            return
        me, sender = self.me, gossip.sender
        # What to send back, beside the members and state that the digest lacks.
        notices: list[Item] = []
        newcomer = None
        for item in gossip.items:
            if type(item) is Blocked:
                if me and item.id == me.id:
                    self._provider.on_blocked(gossip.items)
                    return
                self._block(item.id)
            elif type(item) is MemberInfo:
                if self._meet(item, sender, notices) == sender:
                    newcomer = item.id
            elif type(item) is StateEntry:
                self._merge(item)
            # Once joined, a member ignores this and applies the limit itself.
            elif type(item) is NoRoom and me and item.id == me.id:
                if not self._core.joined:
                    self._provider.on_cluster_full()
                    return
        if sender in self.peers:
            self.peers[sender].address = address

        versions, differs, has_strangers = self._read_digest(gossip, notices)
        if self._has_changed:
            self._report()
        if not self.is_running:
            return
        if newcomer and sender not in self.peers:
            notices.append(NoRoom(newcomer))
        knows_all = gossip.digest_size and sender and not has_strangers
        has_just_arrived = knows_all and self.arrive()
        if not me:
            return
        if self._just_superseded:
            self._announce(Blocked(self._just_superseded), me.info())
            self._just_superseded = ""
        elif has_just_arrived:
            # The sooner the others know, the shorter two activations overlap.
            self._announce(me.info())

        if gossip.digest_size or gossip.begins_exchange:
            ahead = [p for p in self.live if versions.get(p.token, -1) < p.version]
            # With our digest, a newcomer can tell when it has heard of everybody.
            with_digest = gossip.begins_exchange and (
                differs or has_strangers or not sender or len(versions) < len(self.live)
            )
            if with_digest or ahead or notices:
                self._send(address, self._news(notices, ahead, versions), with_digest)
        elif notices:
            self._send(address, notices)

    def _read_digest(
        self, gossip: "Gossip", notices: "list[Item]"
    ) -> "tuple[dict[int, int], bool, bool]":
        """Takes in its heartbeats. Returns the state versions of the members that we
        know, whether it differs from our view of them, and whether it has any others.
        """
        versions = {}
        differs = has_strangers = False
        for token, beat, version in gossip.digest:
            peer = self.peers.get(token)
            if peer is None:
                for id in self._core.blocked_members():
                    if id.endswith("#%08x" % token):
                        notices.append(Blocked(id))
                        break
                else:
                    has_strangers = True
                continue
            if beat > peer.beat:
                self._hear(peer, beat)
            elif beat + _MAX_LAG < peer.beat:
                differs = True
            versions[token] = version
            if version > peer.version and peer.state is not None:
                differs = True
        return versions, differs, has_strangers

    def _news(
        self, notices: "list[Item]", ahead: "list[Peer]", versions: "dict[int, int]"
    ) -> "Iterator[Item]":
        """The items that a peer lacks, the most urgent first."""
        yield from notices
        # The start rotates, or every member would send the same few items that fit.
        start = (self._round + self.me.token) % (len(ahead) or 1)
        ahead = ahead[start:] + ahead[:start]
        for peer in ahead:
            if peer.token not in versions:
                for id in reversed(self._core.blocked_members()):
                    if name_of(id) == peer.name:
                        yield Blocked(id)
                        break
                yield peer.info()
        for peer in ahead:
            since = versions.get(peer.token, 0)
            for (number, value), key in sorted([(e, k) for k, e in peer.state.items()]):
                if number > since:
                    yield StateEntry(peer.token, since, number, key, value)
                    since = number

    def _hear(self, peer: Peer, beat: int) -> None:
        if peer.beat < _ADMISSION_BEAT <= beat and self._is_large():
            self._has_changed = True
        peer.beat, peer.heard = beat, self._round
        if peer.state is None:
            peer.state = {}
            self._has_changed = True

    def _meet(
        self, info: MemberInfo, sender: int, notices: "list[Item]"
    ) -> "int | None":
        """Add a member to the table. Returns its token if it is new."""
        peer, peers = Peer(info.id, info.address, info.kinds), self.peers
        known = peers.get(peer.token)
        if known:
            if info.beat > known.beat:
                self._hear(known, info.beat)
            return None
        if peer.id in self._core.blocked_members():
            if peer.token == sender:
                notices.append(Blocked(peer.id))
            return None
        for other in list(peers.values()):
            if other.kinds == peer.kinds:
                peer.kinds = other.kinds  # Most offer the same, and one list will do.
            if other.name != peer.name:
                continue
            # Without a shared clock, only a running member can know that it is the newer
            # of two with one name. So it is told of the other, and only it may block the
            # other.
            if other is self.me:
                self._contest_name(info, peer.token == sender)
                return None
            if peer.token == sender:
                notices.append(other.info())
            if other.state is not None:
                return None
            del peers[other.token]
        if len(peers) >= self.max_members:
            # If none is silent, the report that follows decides who goes.
            silent = [(p.heard, p.token) for p in peers.values() if p.state is None]
            if silent:
                _, longest_silent = min(silent)
                del peers[longest_silent]
        peers[peer.token] = peer
        self._hear(peer, info.beat)
        self._has_changed = True
        return peer.token

    def _contest_name(self, rival: MemberInfo, is_sender: bool) -> None:
        """`rival` has this member's name. Block it if it is the older of the two."""
        me = self.me
        is_older = (rival.beat, me.token) > (me.beat, token_of(rival.id))
        # A boot that has just died may have had fewer heartbeats than this one.
        if is_older or (not is_sender and self.is_new()):
            self._block(rival.id)
            self._just_superseded = rival.id
            self.lowest_superseded = min(self.lowest_superseded or rival.id, rival.id)
        elif not is_sender:
            # The others hold the newer one, and would never tell it of this one.
            self._send(rival.address, [me.info()])

    def _block(self, id: str) -> None:
        self._core.block_list_provider.block(id)
        if self.peers.pop(token_of(id), None):
            self._has_changed = True

    def _merge(self, entry: StateEntry) -> None:
        peer = self.peers.get(entry.token)
        if not peer or peer.state is None:
            return
        if entry.since <= peer.version < entry.number:
            peer.state[entry.key] = entry.number, entry.value
            peer.version = entry.number
            if entry.key[0] != "$":
                try:
                    value = codec.decode(entry.value)
                except Exception as error:
                    self._core.warn("could not publish GossipUpdate: %r" % error)
                else:
                    self._core.emit(GossipUpdate, peer.name, entry.key, value)

    def _report(self) -> None:
        """Tell the core which members requests may go to."""
        core = self._core
        live = [peer for peer in self.peers.values() if peer.state is not None]
        is_large = 2 * len(live) > self.max_members
        if is_large:
            live = self._keep_to_limit(live)
        self.live = admitted = sorted(live, key=lambda peer: peer.name)
        if is_large:
            ids = [member.id for member in core.member_list.members.values()]
            admitted = [
                p for p in self.live if p.beat >= _ADMISSION_BEAT or p.id in ids
            ]
        if self.is_running:
            core.on_topology(ClusterTopology(admitted))
        self._has_changed = False

    def _keep_to_limit(self, live: "list[Peer]") -> "list[Peer]":
        """Drops all but the most senior from the table, and returns those that stay.

        Heartbeats arrive late, so others can only look younger than they are. A member
        that sees a full cluster of older members is therefore certainly over the limit.
        """
        me, limit = self.me, self.max_members
        if me and me.beat < _ADMISSION_BEAT and self._core.joined:
            # It joined while the cluster was small, so it outranks those still waiting.
            self._round = me.beat = me.heard = _ADMISSION_BEAT
            self._announce(me.info())
        if len(live) <= limit:
            return live
        live = sorted(live, key=Peer.seniority)
        for peer in live[:-limit]:
            del self.peers[peer.token]
            if peer is me:
                self._provider.on_cluster_full()
            else:
                self._core.warn("no room for %r among %d members" % (peer.id, limit))
        return live[-limit:]


def _check_state_key(key: "Any") -> None:
    if type(key) is not str or key[:1] in "$" or len(key.encode()) > _MAX_KEY_BYTES:
        raise ValueError(
            "a key is text of 1 to %d bytes with no '$' in front, not %r"
            % (_MAX_KEY_BYTES, key)
        )
