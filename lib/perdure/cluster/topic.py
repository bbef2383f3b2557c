"""The virtual actor of one topic. It knows which nodes listen, and not their actors."""

from perdure.actor.actor import Actor
from perdure.cluster.placement import DELIVERY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.identity_lookup import Key

# Nodes repeat their subscriptions every five seconds.
_LEASE_MS = 30_000
# A topic that has just moved knows nobody. For this long it keeps its messages for the
# subscribers that have yet to find it.
_YOUTH_MS = 6000
_MAX_EARLY_MESSAGES = 32
_MAX_EARLY_BYTES = 4608
_MAX_IDENTITIES = 64
_MAX_DELIVERY_BYTES = 4580
_MATURE = object()


class Topic(Actor):
    def __init__(self, core: "ClusterCore", name: str) -> None:
        self._core = core
        self._name = name
        self.idle_timeout_ms = core.config.topic_idle_timeout_ms
        # Each listening node's token -> its address, the end of its lease, and whether
        # it has been seen among the members.
        self.nodes: dict[int, tuple[str | None, int, bool]] = {}
        standby = core.pub_sub and core.pub_sub._standby
        self.identities: list[Key] = standby.own(name) if standby else []
        # When each was lately unsubscribed. Other nodes may still be repeating it.
        self._unsubscribed: list[tuple[int, Key]] = []
        # While it is young: its messages with their times, and every token and identity
        # that has subscribed, since those may have had them.
        self._early: list[tuple[int, bytes]] | None = []
        self._served: list[object] = []

    def pre_start(self) -> None:
        self.start_timer(0, _MATURE, _YOUTH_MS)

    def receive(self, message: "Any") -> None:
        if message is _MATURE:
            self._mature()
            return
        verb = message[0] if type(message) is list and message else None
        caller: Any = self.sender
        if verb == "subscribe":
            has_refs, keys, age_ms = message[1:4]
            stale = self._stale(keys, message[4:5] == [True])
            keys = [key for key in keys if key not in stale]
            before = self.identities
            refusal = self._subscribe(caller, has_refs, keys, age_ms)
            if refusal:
                self._once_saved(before, lambda: caller.refuse(refusal, False))
            else:
                self._once_saved(before, lambda: caller.tell(stale or None))
        elif verb == "unsubscribe":
            if message[1]:
                self.nodes.pop(caller.origin, None)
            before = self.identities
            self._unsubscribe(message[2])
            self._once_saved(before, lambda: caller.tell(None))
        elif verb == "failed":
            self._core.warn("the topic %r did not reach %s" % (self._name, message[1]))
            self.reply(None)
        elif verb == "publish":
            self.reply(None)
            self._publish(self._core.remote._encode(message[1]))
        elif caller:
            caller.refuse("has topics that do not know the verb %r" % (verb,), False)
        idle_ms = self._core.config.topic_idle_timeout_ms
        if self.identities:
            idle_ms = None  # There may be no node left to repeat them.
        elif idle_ms and self.nodes:
            idle_ms = max(idle_ms, _LEASE_MS)
        self.idle_timeout_ms = idle_ms

    def _mature(self) -> None:
        self._early, self._served = None, []

    def _stale(self, keys: "list[Key]", is_repetition: bool) -> "list[Key]":
        """Those of `keys` that were unsubscribed after their node subscribed them."""
        since_ms = self.system.toolbox.now_ms() - _LEASE_MS
        self._unsubscribed = [
            (when_ms, key)
            for when_ms, key in self._unsubscribed
            if when_ms > since_ms and (is_repetition or key not in keys)
        ]
        return [key for _, key in self._unsubscribed if key in keys]

    def _unsubscribe(self, keys: "list[Key]") -> None:
        now_ms = self.system.toolbox.now_ms()
        earlier = [each for each in self._unsubscribed if each[1] not in keys]
        self._unsubscribed = (earlier + [(now_ms, k) for k in keys])[-_MAX_IDENTITIES:]
        self.identities = [key for key in self.identities if key not in keys]

    def _once_saved(self, before: "list[Key]", answer: "Callable[[], object]") -> None:
        if self.identities == before:
            answer()
        else:
            self._core.topics().standby().save(self._name, self.identities, answer)

    def _subscribe(
        self, caller: "Any", has_refs: bool, identities: "list[Key]", age_ms: int
    ) -> "str | None":
        """Takes all that there is room for, so that one too many harms no other."""
        members = self._prune()
        now_ms = self.system.toolbox.now_ms()
        refusal = None
        tokens = []
        if has_refs:
            limit = self._core.max_topic_nodes
            if caller.origin in self.nodes or len(self.nodes) < limit:
                is_member = caller.address in members
                node = caller.address, now_ms + _LEASE_MS, is_member
                self.nodes[caller.origin] = node
                tokens.append(caller.origin)
            else:
                refusal = "has no room beyond %d nodes on this topic" % limit
        identities = [key for key in identities if key not in self.identities]
        room = _MAX_IDENTITIES - len(self.identities)
        if len(identities) > room:
            refusal = "has no room beyond %d identities on this topic" % _MAX_IDENTITIES
            del identities[room:]
        self.identities = self.identities + identities  # The standby has the old list.
        self._catch_up(tokens, identities, now_ms - age_ms)
        return refusal

    def _catch_up(self, tokens: "list[int]", keys: "list[Key]", since_ms: int) -> None:
        """What came before a node's start may have reached its previous boot."""
        if self._early is None:
            return
        served = self._served
        tokens = [token for token in tokens if token not in served]
        keys = [key for key in keys if key not in served]
        served.extend(tokens)
        served.extend(keys)
        for published_ms, payload in self._early:
            if published_ms > since_ms:
                self._deliver(payload, tokens, keys)
        if len(served) > self._core.max_topic_nodes + _MAX_IDENTITIES:
            self._mature()

    def _prune(self) -> "list[str]":
        """Forget the nodes that have departed. Returns the members' addresses."""
        now_ms = self.system.toolbox.now_ms()
        members = [each.address for each in self._core.member_list.members.values()]
        self.nodes = {
            token: node
            for token, node in self.nodes.items()
            if now_ms < node[1] and (not node[2] or node[0] in members)
        }
        return members

    def _publish(self, payload: bytes) -> None:
        early = self._early
        if early is not None:
            early.append((self.system.toolbox.now_ms(), payload))
            del early[:-_MAX_EARLY_MESSAGES]
            while sum([len(kept) for _, kept in early]) > _MAX_EARLY_BYTES:
                del early[0]
        self._prune()
        # Of two boots at one address, the one that was heard from last comes last.
        tokens = sorted(self.nodes, key=lambda token: self.nodes[token][1])
        self._deliver(payload, tokens, self.identities)

    def _deliver(self, payload: bytes, tokens: "list[int]", keys: "list[Key]") -> None:
        core = self._core
        # By address: the token that its refs subscribed under, and the identities there.
        batches: dict[str | None, list[Any]] = {}
        for token in tokens:
            batches[self.nodes[token][0]] = [token, []]
        for key in keys:
            try:
                owner = core.identity_lookup.get(key)
            except Exception:
                owner = None
            # Without an owner it is requested from here, which reports the reason.
            # So it is while earlier messages wait here, which it must not overtake.
            is_behind = core.pub_sub and key in core.pub_sub._deliveries
            address = core.address_of(owner) if owner and not is_behind else None
            batches.setdefault(address, [0, []])[1].append(key)
        for address in sorted(batches, key=lambda address: address or ""):
            token, identities = batches[address]
            for group in _groups(identities, len(payload) + len(self._name.encode())):
                delivery = [DELIVERY, token, self._name, payload, group]
                core.send(address, delivery, core.config.subscriber_timeout_ms)
                token = 0


def _groups(identities: "list[Key]", taken_bytes: int) -> "list[list[Key]]":
    """One list, unless the identities and a large message do not fit together."""
    groups: list[list[Key]] = [[]]
    size = taken_bytes
    for key in identities:
        more = len((key[0] + key[1]).encode()) + 8
        size += more
        if size > _MAX_DELIVERY_BYTES:
            groups.append([])
            size = taken_bytes + more
        groups[-1].append(key)
    return groups
