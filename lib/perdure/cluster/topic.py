"""The virtual actor of one topic. It knows which nodes listen, and not their actors."""

from collections import namedtuple

from perdure.actor.actor import Actor
from perdure.cluster.protocol import (
    FAILED,
    MAY_HAVE_RUN,
    PUBLISH,
    SUBSCRIBE,
    UNSUBSCRIBE,
    Delivery,
    Subscription,
    parse,
    split_identities,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.dedup import Caller
    from perdure.cluster.identity_lookup import Key

    # Answers a subscription. It is called once the standby has the change.
    Answer = Callable[[], object]

# Nodes renew their subscriptions every five seconds.
_LEASE_MS = 30_000
# A topic that has just moved has no subscribers yet. For this long it keeps its messages
# for those that have yet to renew.
_CATCH_UP_MS = 6000
_MAX_EARLY_MESSAGES = 32
_MAX_EARLY_BYTES = 4608
_MAX_IDENTITIES = 64
# For a delivery's payload, topic and identities together.
_MAX_DELIVERY_BYTES = 4580
_END_CATCH_UP = object()

# A node with subscribed refs. One that `was_member` is forgotten as soon as it departs.
Listener = namedtuple("Listener", ("address", "expires_ms", "was_member"))


class Topic(Actor):
    def __init__(self, core: "ClusterCore", name: str) -> None:
        self._core = core
        self._name = name
        self.idle_timeout_ms = core.config.topic_idle_timeout_ms
        self.nodes: dict[int, Listener] = {}  # By token.
        self.identities = core.topics().standby.identities_left_by(name)
        # Recently unsubscribed identities, with the time. Other nodes may still be
        # renewing them.
        self._unsubscribed: list[tuple[int, Key]] = []
        # While subscribers can catch up: the messages with their times, and every token
        # and identity that has subscribed, since those may have had them.
        self._early: list[tuple[int, bytes]] | None = []
        self._served: list[object] = []

    def pre_start(self) -> None:
        self.start_timer(0, _END_CATCH_UP, _CATCH_UP_MS)

    def receive(self, message: "Any") -> None:
        if message is _END_CATCH_UP:
            self._end_catch_up()
            return
        verb = message[0] if type(message) is list and message else None
        caller: Any = self.sender
        if verb == SUBSCRIBE or verb == UNSUBSCRIBE:
            change = self._subscribe if verb == SUBSCRIBE else self._unsubscribe
            before = self.identities
            answer = change(parse(Subscription, 5, message), caller)
            if self.identities == before:
                answer()
            else:
                self._core.topics().standby.save(self._name, self.identities, answer)
        elif verb == FAILED:
            _, text = message[:2]
            self._core.warn("the topic %r did not reach %s" % (self._name, text))
            self.reply(None)
        elif verb == PUBLISH:
            _, published = message[:2]
            self.reply(None)
            self._publish(self._core.remote.encode(published))
        elif caller:
            why = "has topics that do not know the verb %r" % (verb,)
            caller.refuse(why, MAY_HAVE_RUN)
        idle_ms = self._core.config.topic_idle_timeout_ms
        if self.identities:
            idle_ms = None  # There may be no node left to renew them.
        elif idle_ms and self.nodes:
            idle_ms = max(idle_ms, _LEASE_MS)
        self.idle_timeout_ms = idle_ms

    def _subscribe(self, subscription: Subscription, caller: "Caller") -> "Answer":
        """Add as many subscribers as fit, and refuse only if some are left over."""
        stale = self._stale(subscription.identities, subscription.is_renewal)
        member_addresses = self._forget_departed()
        now_ms, max_nodes = self.system.toolbox.now_ms(), self._core.max_topic_nodes
        refusal = ""
        tokens = []
        if subscription.has_refs:
            if caller.origin in self.nodes or len(self.nodes) < max_nodes:
                is_member = caller.address in member_addresses
                listener = Listener(caller.address, now_ms + _LEASE_MS, is_member)
                self.nodes[caller.origin] = listener
                tokens.append(caller.origin)
            else:
                refusal = "has no room beyond %d nodes on this topic" % max_nodes
        known = self.identities
        new = [key for key in subscription.identities if key not in stale + known]
        room = _MAX_IDENTITIES - len(known)
        if len(new) > room:
            refusal = "has no room beyond %d identities on this topic" % _MAX_IDENTITIES
            del new[room:]
        self.identities = known + new  # A new list, since the standby has the old one.
        self._catch_up(tokens, new, now_ms - subscription.age_ms)
        if refusal:
            return lambda: caller.refuse(refusal, MAY_HAVE_RUN)
        return lambda: caller.tell(stale or None)

    def _stale(self, keys: "list[Key]", is_renewal: object) -> "list[Key]":
        """Those of `keys` that were unsubscribed after their node subscribed them."""
        since_ms = self.system.toolbox.now_ms() - _LEASE_MS
        self._unsubscribed = [
            (when_ms, key)
            for when_ms, key in self._unsubscribed
            if when_ms > since_ms and (is_renewal or key not in keys)
        ]
        return [key for _, key in self._unsubscribed if key in keys]

    def _unsubscribe(self, subscription: Subscription, caller: "Caller") -> "Answer":
        keys = subscription.identities
        if subscription.has_refs:
            self.nodes.pop(caller.origin, None)
        now_ms = self.system.toolbox.now_ms()
        earlier = [(ms, key) for ms, key in self._unsubscribed if key not in keys]
        self._unsubscribed = (earlier + [(now_ms, k) for k in keys])[-_MAX_IDENTITIES:]
        self.identities = [key for key in self.identities if key not in keys]
        return lambda: caller.tell(None)

    def _catch_up(self, tokens: "list[int]", keys: "list[Key]", since_ms: int) -> None:
        """Send new subscribers the early messages. Those from before their node's start,
        `since_ms`, may have reached its previous boot."""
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
            self._end_catch_up()

    def _end_catch_up(self) -> None:
        self._early, self._served = None, []

    def _forget_departed(self) -> "list[str]":
        """Drop the nodes that have left or not renewed. Returns the members'
        addresses."""
        now_ms = self.system.toolbox.now_ms()
        addresses = self._core.member_list.addresses()
        self.nodes = {
            token: node
            for token, node in self.nodes.items()
            if now_ms < node.expires_ms
            and (not node.was_member or node.address in addresses)
        }
        return addresses

    def _publish(self, payload: bytes) -> None:
        early = self._early
        if early is not None:
            early.append((self.system.toolbox.now_ms(), payload))
            del early[:-_MAX_EARLY_MESSAGES]
            while sum([len(kept) for _, kept in early]) > _MAX_EARLY_BYTES:
                del early[0]
        self._forget_departed()
        # Of two boots at one address, the one that was heard from last comes last.
        tokens = sorted(self.nodes, key=lambda token: self.nodes[token].expires_ms)
        self._deliver(payload, tokens, self.identities)

    def _deliver(self, payload: bytes, tokens: "list[int]", keys: "list[Key]") -> None:
        """One delivery for each node, unless its identities and the message are too large."""
        core, lookup = self._core, self._core.identity_lookup
        # By address: the token that its refs subscribed under, and the identities there.
        batches: dict[str | None, tuple[int, list[Key]]] = {}
        for token in tokens:
            batches[self.nodes[token].address] = token, []
        for key in keys:
            try:
                owner = lookup.get(key)
            except Exception:
                owner = None
            # This node makes the request if there is no owner, and so reports why. It also
            # does while earlier messages wait here, which this one must not overtake.
            is_behind = key in core.topics().deliveries
            address = lookup.address_of(owner) if owner and not is_behind else None
            _, identities = batches.setdefault(address, (0, []))
            identities.append(key)
        room = _MAX_DELIVERY_BYTES - len(payload) - len(self._name.encode())
        for address in sorted(batches, key=lambda address: address or ""):
            token, identities = batches[address]
            for part in split_identities(identities, room):
                delivery = Delivery(token, self._name, payload, part, None, None, None)
                core.send(address, delivery, core.config.subscriber_timeout_ms)
                token = 0
