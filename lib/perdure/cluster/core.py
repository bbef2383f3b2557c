"""The core, which owns a node's parts: it starts and stops them, and routes to them."""

from perdure.cluster import events
from perdure.cluster.backlog import Backlog
from perdure.cluster.config import free_heap
from perdure.cluster.errors import (
    ClusterError,
    GossipStart,
    PubSubError,
    RemotingError,
    ShutdownError,
    StartClientFailed,
    StartMemberFailed,
)
from perdure.cluster.identity_lookup import KindRegistry, PidCache
from perdure.cluster.membership import Member, MemberList, member_id
from perdure.cluster.placement import Placement
from perdure.cluster.protocol import (
    ENDPOINT,
    FORWARDED,
    Delivery,
    Reply,
    Request,
    from_wire,
    to_wire,
)
from perdure.cluster.requests import Requests
from perdure.future import PENDING, Future, ready
from perdure.remote import RemoteExtensionId

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.actor import Actor
    from perdure.actor.event_stream import EventStream
    from perdure.actor.system import ActorSystem
    from perdure.cluster.config import ClusterExtensionConfig
    from perdure.cluster.gossip import Gossiper
    from perdure.cluster.membership import ClusterProvider, ClusterTopology
    from perdure.cluster.protocol import Message
    from perdure.cluster.pub_sub import PubSubCore
    from perdure.remote import BlockListProvider

# How long a member that has left gets to send its last replies.
_LAST_REPLIES_MS = 1000
_MAX_WARNINGS, _WARNINGS_MS = 3, 2000


class ClusterCore:
    """One node of a cluster. A provider uses only `system`, `config`, `member`,
    `on_topology` and `log`."""

    # One of `StartupMode`, from a start until the end of the shutdown.
    mode: "str | None" = None
    joined = False
    # This node as a member (None if it hosts nothing), and its token: a random number
    # that is new at each start.
    member: "Member | None" = None
    token = 0
    remote: "Any" = None  # The `RemoteExtension`, from the first start on.
    # Both are new at each start.
    placement: "Placement"
    starting: "Future[None]"
    stopping: "Future[None] | None" = None
    gossiper: "Gossiper | None" = None
    pub_sub: "PubSubCore | None" = None
    # How many nodes a topic takes. A provider that serves more can raise it.
    max_topic_nodes = 128
    # For a test kit. Its `on_attempt(core, request)` is called before each attempt of a
    # request is sent, and its `on_run(caller)` when an actor takes a request.
    observer: "Any" = None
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
        # Remoting's from the first start on, unless the app has given one.
        self.block_list_provider: Any = block_list_provider
        self.event_stream = event_stream
        self.member_list = MemberList()
        self.pid_cache = PidCache()
        self.kind_registry = KindRegistry({})
        self.identity_lookup = provider.create_identity_lookup(self)
        self.requests = Requests(self)
        self.backlog = Backlog(self)
        self.metrics = events.ClusterMetrics() if config.metrics_enabled else None

    def start_member(self) -> "Future[None]":
        return self._start(events.StartupMode.Member)

    def start_client(self) -> "Future[None]":
        return self._start(events.StartupMode.Client)

    def _start(self, mode: str) -> "Future[None]":
        provider, is_member = self.provider, mode == events.StartupMode.Member
        if self.mode:
            raise ClusterError("this node already runs as a " + self.mode)
        if is_member and not self.config.member_name:
            raise ValueError(
                "a member needs a member_name in its ClusterExtensionConfig"
            )
        started: Future[None] = Future()
        self.mode, self.starting, self.stopping = mode, started, None
        provider_error = StartMemberFailed if is_member else StartClientFailed
        # What to raise if the step under way fails.
        error_class: type[ClusterError] = RemotingError
        try:
            self._join_remoting()
            error_class = provider_error
            self._register_kinds(is_member)
            provider.attach(self)
            if is_member:
                self.identity_lookup.setup(False)
                self.member_list.initialize_consensus(provider.gossiper)
                joining = provider.start_member()
                error_class, self.gossiper = GossipStart, provider.gossiper
                self._start_timed("gossip", self.gossiper)
            else:
                joining = provider.start_client()
                self.identity_lookup.setup(True)
            error_class = PubSubError
            self._start_timed("pub_sub", self.pub_sub)
        except Exception as cause:
            stops_provider = error_class in (GossipStart, PubSubError)
            raise self._abandon_start(error_class, cause, stops_provider)

        def finish(_: object, cause: "Exception | None") -> None:
            if self.starting is not started or self.stopping or not self.mode:
                return
            if cause is not None:
                self._abandon_start(provider_error, cause, True)
                return
            self.joined = True
            self.requests.send_waiting()
            self.emit(events.Startup, self.remote.address, mode)
            self._update_metrics()
            started.set_result(None)

        self._when_provider_done(joining, finish)
        return started

    def _when_provider_done(
        self, future: "Future[Any] | None", then: "Callable[[Any, Any], object]"
    ) -> None:
        """Like `system.when_done`, but at once if the provider has finished already."""
        error = None
        try:
            if future is not None and future.poll() is PENDING:
                self.system.when_done(future, then)
                return
        except Exception as raised:
            error = raised
        then(None, error)

    def _join_remoting(self) -> None:
        system, config = self.system, self.config
        if config.remote is not None:
            system.register_extension(config.remote)
        remote = system.extension(RemoteExtensionId)
        if remote is None:
            raise RemotingError(
                "a cluster needs remoting: register RemoteExtensionId(transport, key=KEY)"
            )
        if self.remote is None:
            # Shutdown hooks run newest first, so this one can still send frames.
            system.on_shutdown(self.shutdown)
        self.remote = remote
        self.block_list_provider = self.block_list_provider or remote.block_list
        remote.join(config.cluster_name)
        # Thirty bits, because a board allocates any larger number.
        self.token = int.from_bytes(remote.boot_id[:4], "big") >> 2 or 1

    def _register_kinds(self, is_member: bool) -> None:
        """Make this start's `kind_registry`, `member` and `placement`, and serve them."""
        config, name = self.config, self.config.member_name
        if is_member:
            self.kind_registry = KindRegistry(config.kinds, self._create_topic)
        else:
            homed = config.homes if self.provider.clients_host_homed_kinds else ()
            kinds = {k: config.kinds[k] for k in config.kinds if name and k in homed}
            self.kind_registry = KindRegistry(kinds)
        offered = sorted(self.kind_registry.kinds)
        if name and offered:
            id = member_id(name, self.token)
            self.member = Member(name, id, self.remote.address, offered)
        if is_member and config.placement_lock is not None:
            from perdure.cluster.placement_lock import LockedPlacement

            self.placement = LockedPlacement(self, config.placement_lock)
        else:
            self.placement = Placement(self)
        self.remote.serve(
            ENDPOINT, self.receive, lambda fields: self.on_unsent(from_wire(fields))
        )

    def _start_timed(self, name: str, part: "Gossiper | PubSubCore | None") -> None:
        if part is None:
            return
        before_ms = self.system.toolbox.now_ms()
        part.start()
        took_ms = self.system.toolbox.now_ms() - before_ms
        if self.metrics and part is self.gossiper:
            self.metrics.gossip_start_ms = took_ms
        elif self.metrics:
            self.metrics.pub_sub_start_ms = took_ms
        if took_ms > self.config.slow_start_ms:
            self.log("%s took %d ms to start" % (name, took_ms))

    def _abandon_start(
        self, error_class: "type[ClusterError]", cause: Exception, stops_provider: bool
    ) -> ClusterError:
        """Stop what had started, and return the error that the start fails with."""
        error, mode = _as_error(error_class, cause), self.mode
        if error_class is not RemotingError:
            self._stop_messaging(False)
            if hasattr(self, "placement"):
                self.placement.on_empty = lambda _: None
                self.placement.stop_activations(False)
            self.identity_lookup.shutdown()
        if stops_provider:
            try:
                self._when_provider_done(self.provider.shutdown(False), lambda *_: None)
            except Exception as another:
                self.log("the provider could not stop either: %r" % another)
        self._reset()
        address = self.remote.address if self.remote else ""
        self.emit(events.StartupFailed, address, mode, str(error))
        self.log("could not start: %s" % error)
        self.starting.set_exception(error)
        return error

    def shutdown(self, graceful: bool = True) -> "Future[None]":
        if not self.mode:
            return ready(None)
        if self.stopping:
            if not graceful:
                self.placement.stop_activations(False)
            return self.stopping
        stopped: Future[None] = Future()
        self.stopping, mode = stopped, self.mode

        def finish(_: object, cause: "Exception | None") -> None:
            error = None if cause is None else _as_error(ShutdownError, cause)
            self._reset()
            address = self.remote.address
            if error is None:
                self.emit(events.Shutdown, address, mode)
            else:
                self.emit(events.ShutdownFailed, address, mode, error.reason)
                self.log("could not shut down: " + error.reason)
            self._update_metrics()
            why = "it was shut down before it had joined"
            self.starting.set_exception(ClusterError(why))
            if error is None:
                stopped.set_result(None)
            else:
                stopped.set_exception(error)

        def stop_provider(_: None) -> None:
            self.identity_lookup.shutdown()
            self.member_list.stop()
            try:
                leaving = self.provider.shutdown(graceful)
            except Exception as cause:
                finish(None, cause)
            else:
                self._when_provider_done(leaving, finish)

        self._stop_messaging(graceful)
        self.placement.on_empty = stop_provider
        if self.placement.activations:
            self.placement.stop_activations(graceful)
        else:
            stop_provider(None)
        stopped.poll()  # Raises what has gone wrong already.
        return stopped

    def _stop_messaging(self, graceful: bool) -> None:
        if self.pub_sub:
            self.pub_sub.stop()
        if self.gossiper:
            self.gossiper.stop(graceful)

    def _reset(self) -> None:
        self.mode = self.member = self.gossiper = None
        self.joined = False
        self.member_list.stop()  # A provider can report members while it stops.
        self.requests.fail_all("this node has left the cluster")

    def on_topology(self, topology: "ClusterTopology") -> None:
        """Take the provider's newest view. One with the same ids causes no event."""
        if not self.mode:
            return
        blocked, before = self.blocked_members(), self.member_list.members
        members = [member for member in topology.members if member.id not in blocked]
        try:
            change = self.member_list.update(members)
            if change:
                self._apply_change(before, blocked, *change)
        except MemoryError:
            # So that the same view counts as a change when it is reported again.
            self.member_list.members, self.member_list.topology_hash = before, None
            raise

    def _apply_change(
        self,
        before: "dict[str, Member]",
        blocked: "list[str]",
        joined: "list[str]",
        left: "list[str]",
    ) -> None:
        if joined:
            self.pid_cache.clear()  # A newcomer takes identities from every member.
        for name in sorted(before):
            if before[name].id in left:
                self.pid_cache.invalidate(name)
                address = before[name].address
                self.system.scheduler.after(_LAST_REPLIES_MS, self._disconnect, address)
        self.placement.rebalance(blocked, joined)
        if self.pub_sub:
            self.pub_sub.renew_soon()
        topology_hash = self.member_list.topology_hash
        self.emit(events.Topology, topology_hash, joined, left, blocked)
        self._update_metrics()

    def _disconnect(self, address: str) -> None:
        """The member at `address` has left, although its successor may be there now."""
        if address not in self.member_list.addresses():
            self.remote.drop(address)
        # Deferred, so that it runs after the dropped link has reported its unsent
        # messages.
        self.system.call_soon(self.requests.inquire, address)

    def blocked_members(self) -> "list[str]":
        source = self.block_list_provider
        return list(source.blocked_members()) if source else []

    def virtual_actor_count(self) -> int:
        return self.kind_registry.virtual_actor_count()

    def status(self) -> "dict[str, Any]":
        """What this member says about itself when it is asked."""
        member: Any = self.member
        free_bytes, kinds = free_heap(), self.kind_registry.kinds
        status = dict(self.config.status()) if self.config.status else {}
        status["name"] = member.name
        status["id"] = member.id
        status["uptime_ms"] = self.system.toolbox.now_ms()
        status["free_heap"] = free_bytes
        status["activations"] = self.virtual_actor_count()
        status["kinds"] = {kind: kinds[kind].count for kind in kinds}
        return status

    def send(self, address: "str | None", message: "Message", left_ms: int) -> None:
        """Send in order, waiting up to `left_ms` if remoting's buffer is full.

        The address None stands for this node.
        """
        if address is None:
            self.system.call_with_retry(self.receive, message)
            return
        if address not in self.backlog.queues:
            try:
                self.remote.send(address, ENDPOINT, to_wire(message))
                return
            except Exception as error:
                if self.is_final(address, error):
                    return
        self.backlog.add(address, message, left_ms)

    def is_final(self, address: str, error: Exception) -> bool:
        """True, with a warning, if sending again after `error` would not help."""
        if getattr(error, "transient", isinstance(error, MemoryError)):
            return False
        self.warn("cannot send to %r: %s" % (address, error))
        return True

    def receive(self, message: "Any", address: "str | None" = None) -> None:
        """Route this node's own message, or one in its wire form from `address`."""
        if address is not None:
            message = from_wire(message)
        if type(message) is Request:
            self.placement.accept(message, address)
        elif type(message) is Delivery:
            # Deferred, since receiving the frame has used half of a board's stack.
            self.system.call_soon(self._deliver, (message, address))
        elif message is None or message.origin != self.token:
            # A later release's type, or an answer to an earlier boot at this address.
            pass
        elif type(message) is Reply:
            self.requests.on_reply(message, address)
        else:
            self.requests.on_refusal(message.number, message.outcome, message.reason)

    def _deliver(self, arrival: "tuple[Delivery, str | None]") -> None:
        self.topics().deliver(*arrival)

    def on_unsent(self, message: "Message | None") -> None:
        """`message` never left this node. A request is then treated as refused by its
        owner."""
        if type(message) is not Request:
            return
        if message.flags & FORWARDED:
            self.system.call_with_retry(self.placement.on_unforwarded, message)
        elif message.origin == self.token:
            self.system.call_with_retry(self.requests.on_unsent, message)

    def topics(self) -> "PubSubCore":
        """Switches pub/sub on: when this node subscribes, or has to serve a topic."""
        if self.pub_sub is None:
            from perdure.cluster.pub_sub import PubSubCore

            self.pub_sub = PubSubCore(self)
        return self.pub_sub

    def _create_topic(self, name: str) -> "Actor":
        return self.topics().create_topic(name)

    def emit(self, event_class: "type[events.ClusterEvent]", *fields: object) -> None:
        """Publish an event. A failure to make or to publish it is only logged."""
        try:
            self.event_stream.publish(event_class(*fields))
        except Exception as error:
            self.log("could not publish %s: %r" % (event_class.__name__, error))

    def _update_metrics(self) -> None:
        if self.metrics:
            self.metrics.update_members(len(self.member_list.members))
            self.metrics.update_virtual_actors(self.virtual_actor_count())

    def log(self, text: str) -> None:
        self.system.toolbox.log("cluster: " + text)

    def warn(self, text: str) -> None:
        """Log, at most three times in two seconds."""
        now_ms = self.system.toolbox.now_ms()
        if now_ms - self._warned_ms >= _WARNINGS_MS or not self._warnings:
            self._warned_ms, self._warnings = now_ms, 0
        self._warnings += 1
        if self._warnings <= _MAX_WARNINGS:
            self.log(text)


def _as_error(error_class: "type[ClusterError]", cause: Exception) -> ClusterError:
    if isinstance(cause, error_class):
        return cause
    return error_class(str(cause) or repr(cause))
