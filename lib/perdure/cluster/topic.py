"""The virtual actor of one topic. It knows which nodes listen, and not their actors."""

from perdure.actor.actor import Actor
from perdure.cluster.placement import DELIVERY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.identity_lookup import Key

# Nodes repeat their subscriptions every five seconds.
_LEASE_MS = 30_000
_MAX_NODES = 128
_MAX_IDENTITIES = 64


class Topic(Actor):
    def __init__(self, core: "ClusterCore", name: str) -> None:
        self.idle_timeout_ms = core.config.topic_idle_timeout_ms
        self._core = core
        self._name = name
        # Each listening node's token -> its address, the end of its lease, and whether
        # it has been seen among the members.
        self.nodes: dict[int, tuple[str | None, int, bool]] = {}
        self.identities: list[Key] = []

    def receive(self, message: "Any") -> None:
        verb = message[0]
        refusal = None
        if verb == "publish":
            self.reply(None)
            self._publish(message[1])
            return
        if verb == "subscribe":
            refusal = self._subscribe(message[1], message[2])
        elif verb == "unsubscribe":
            caller: Any = self.sender
            if message[1]:
                self.nodes.pop(caller.origin, None)
            self.identities = [key for key in self.identities if key not in message[2]]
        elif verb == "failed":
            self._core.warn("the topic %r did not reach %s" % (self._name, message[1]))
        sender: Any = self.sender
        if refusal:
            sender.refuse(refusal, False)
        else:
            self.reply(None)

    def _subscribe(self, has_refs: bool, identities: "list[Key]") -> "str | None":
        caller: Any = self.sender
        if has_refs:
            members = self._prune()
            if caller.origin not in self.nodes and len(self.nodes) == _MAX_NODES:
                return "has %d nodes on this topic already" % _MAX_NODES
            until_ms = self.system.toolbox.now_ms() + _LEASE_MS
            is_member = caller.address in members
            self.nodes[caller.origin] = caller.address, until_ms, is_member
        for key in identities:
            if key not in self.identities:
                if len(self.identities) == _MAX_IDENTITIES:
                    return "has %d identities on this topic already" % _MAX_IDENTITIES
                self.identities.append(key)
        return None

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

    def _publish(self, message: object) -> None:
        core = self._core
        self._prune()
        # By address: the token that its refs subscribed under, and the identities there.
        batches: dict[str | None, list[Any]] = {}
        for token in sorted(self.nodes, key=lambda token: self.nodes[token][1]):
            batches[self.nodes[token][0]] = [token, []]
        for key in self.identities:
            try:
                owner = core.identity_lookup.get(key)
            except Exception:
                owner = None
            # Without an owner it is requested from here, which reports the reason.
            address = core.address_of(owner) if owner else None
            batches.setdefault(address, [0, []])[1].append(key)
        payload = core.remote._encode(message)
        for address in sorted(batches, key=lambda address: address or ""):
            token, identities = batches[address]
            delivery = [DELIVERY, token, self._name, payload, identities]
            core.send(address, delivery, core.config.subscriber_timeout_ms)
