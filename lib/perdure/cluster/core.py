"""The core, which owns the parts of a cluster and connects them."""

from perdure.cluster import _once, _part
from perdure.cluster.identity_lookup import IdentityLookup, KindRegistry
from perdure.cluster.member_list import MemberList
from perdure.cluster.placement import DELIVERY, REFUSAL, REPLY, REQUEST
from perdure.cluster.requests import Requests
from perdure.future import PENDING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.event_stream import EventStream
    from perdure.actor.system import ActorSystem
    from perdure.cluster.backlog import Backlog
    from perdure.cluster.config import ClusterExtensionConfig
    from perdure.cluster.gossiper import Gossiper
    from perdure.cluster.member_list import ClusterProvider, ClusterTopology, Member
    from perdure.cluster.metrics import ClusterMetrics
    from perdure.cluster.placement import Placement
    from perdure.cluster.pub_sub import PubSubCore
    from perdure.future import Future
    from perdure.remote import BlockListProvider


class ClusterCore:
    """A provider uses `system`, `config`, `member`, `on_topology` and `log`."""

    # One of `StartupMode`, from a start until the end of the shutdown.
    mode: "str | None" = None
    joined = False
    # This node, unless it is a client, and a number that is new at each start.
    member: "Member | None" = None
    token = 0
    remote: "Any" = None
    placement: "Placement"
    gossiper: "Gossiper | None" = None
    pub_sub: "PubSubCore | None" = None
    metrics: "ClusterMetrics | None" = None
    backlog: "Backlog | None" = None
    starting: "Future[None]"
    stopping: "Future[None] | None" = None
    max_topic_nodes = 128
    _warnings = _warned_ms = 0

    def __init__(
        self,
        system: "ActorSystem",
        config: "ClusterExtensionConfig",
        provider: "ClusterProvider",
        block_list_provider: "BlockListProvider | None",
        event_stream: "EventStream",
    ) -> None:
        self.system = system
        self.config = config
        self.provider = provider
        self.block_list_provider = block_list_provider
        self.event_stream = event_stream
        self.after = system.scheduler.after
        self.member_list = MemberList()
        self.identity_lookup = IdentityLookup(self.member_list, config.homes)
        self.kind_registry = KindRegistry({})
        self.requests = Requests(self)

    def start_member(self) -> "Future[None]":
        started: Future[None] = _once("starting").start(self, "member")
        return started

    def start_client(self) -> "Future[None]":
        started: Future[None] = _once("starting").start(self, "client")
        return started

    def shutdown(self, graceful: bool = True) -> "Future[None]":
        stopped: Future[None] = _once("stopping").shutdown(self, graceful)
        return stopped

    def blocked_members(self) -> "list[str]":
        source = self.block_list_provider or self.remote and self.remote.block_list
        return list(source.blocked_members()) if source else []

    def virtual_actor_count(self) -> int:
        return self.kind_registry.virtual_actor_count()

    def on_topology(self, topology: "ClusterTopology") -> None:
        if not self.mode:
            return
        blocked = self.blocked_members()
        before = self.member_list.members
        change = self.member_list.update(
            [member for member in topology.members if member.id not in blocked]
        )
        if change is None:
            return
        # All of it, since a newcomer takes identities from every member.
        self.identity_lookup.cache.entries.clear()
        for name in sorted(before):
            if before[name].id in change[1]:
                # Not at once: a member that leaves is still sending its last replies.
                self.after(1000, self._give_up_on, before[name])
        topology_hash: Any = self.member_list.topology_hash
        if self.gossiper:
            self.gossiper.set("$topology", topology_hash.to_bytes(8, "big"))
        self.placement.rebalance(blocked, change[0])
        if self.pub_sub:
            self.pub_sub.announce_soon()
        self.emit("Topology", topology_hash, change[0], change[1], blocked)
        if self.metrics:
            self.metrics.update_members(len(self.member_list.members))

    def _give_up_on(self, member: "Member") -> None:
        address = member.address
        if address not in [each.address for each in self.member_list.members.values()]:
            self.remote._drop(address)
        # Behind the news of what that link had not sent.
        self.system.call_soon(self.requests.inquire, address)

    def on_unsent(self, message: "list[Any]") -> None:
        """`message` never left this node, and never will."""
        if message[0] == REQUEST:
            self.system.call_with_retry(
                lambda _: _part("unsent").refuse(self, message), None
            )

    def address_of(self, name: str) -> "str | None":
        """None stands for this node."""
        if self.member and name == self.member.name:
            return None
        return self.member_of(name).address

    def member_of(self, owner: str) -> "Member":
        """A provider whose owners are not all in the table replaces this."""
        return self.member_list.members[owner]

    def send(self, address: "str | None", message: "list[Any]", left_ms: int) -> None:
        """Send in order, waiting up to `left_ms` if remoting's buffer is full."""
        if address is None:
            self.system.call_with_retry(self.receive, message)
            return
        backlog = self.backlog
        if backlog is None or address not in backlog.queues:
            try:
                self.remote._send(address, "cluster", message)
                return
            except MemoryError:
                pass  # The backlog tries again.
            except Exception as error:
                if not getattr(error, "transient", False):
                    self.warn("cannot send to %r: %s" % (address, error))
                    return
        self.backlog = backlog or _part("backlog").Backlog(self)
        self.backlog.add(address, message, left_ms)

    def receive(
        self,
        message: "list[Any]",
        sender: object = None,
        address: "str | None" = None,
        boot_id: object = None,
    ) -> None:
        kind = message[0]
        if kind == REQUEST:
            self.placement.accept(message, address)
        elif kind == DELIVERY:
            self.system.call_soon(self.topics().deliver, (message, address))
        elif message[1] != self.token:
            pass  # It is for whoever had this address before.
        elif kind == REPLY:
            self.requests.answered(message[2], message[3], address)
        elif kind == REFUSAL:
            self.requests.refused(*message[2:5])

    def topics(self) -> "PubSubCore":
        if self.pub_sub is None:
            self.pub_sub = _part("pub_sub").PubSubCore(self)
        return self.pub_sub

    def make_topic(self, name: str) -> "Any":
        return _part("topic").Topic(self, name)

    def emit(self, event: str, *fields: object) -> None:
        stream = self.event_stream
        # With nobody listening, the events' classes need not take any heap.
        if getattr(stream, "_subscriptions", True):
            try:
                stream.publish(_part("events").make(event, fields))
            except Exception as error:
                self.log("could not publish %s: %r" % (event, error))

    def log(self, text: str) -> None:
        self.system.toolbox.log("cluster: " + text)

    def warn(self, text: str) -> None:
        """Log, at most three times in two seconds."""
        now_ms = self.system.toolbox.now_ms()
        if now_ms - self._warned_ms >= 2000 or not self._warnings:
            self._warned_ms, self._warnings = now_ms, 0
        self._warnings += 1
        if self._warnings <= 3:
            self.log(text)

    def when_done(
        self, future: "Future[Any] | None", call: "Callable[[Any, Any], object]"
    ) -> None:
        """Drive `future`, then call `call(value, error)`. None is done already."""

        def poll(_: object = None) -> None:
            value = error = None
            try:
                value = future and future.poll()
            except Exception as raised:
                error = raised
            if value is not PENDING or not future:
                call(value, error)
            elif future.listen(lambda: self.system.call_soon(poll, None)) is None:
                self.after(1, poll, None)

        poll()
