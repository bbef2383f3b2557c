"""The cluster as an app sees it, and the id that gives a system one."""

from perdure.actor.system import Extension, ExtensionId
from perdure.cluster.config import ClusterExtensionConfig
from perdure.cluster.core import ClusterCore
from perdure.cluster.errors import ClusterError, MetricsDisabled
from perdure.cluster.identity_lookup import STATUS_KIND, TOPIC_KIND
from perdure.cluster.membership import ClusterProvider
from perdure.cluster.protocol import PUBLISH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.event_stream import EventStream
    from perdure.actor.ref import ActorRef
    from perdure.actor.system import ActorSystem
    from perdure.cluster.events import ClusterMetrics
    from perdure.cluster.gossip import Gossiper
    from perdure.cluster.membership import Member
    from perdure.cluster.pub_sub import ClusterIdentity
    from perdure.future import Future
    from perdure.remote import BlockListProvider


class ClusterExtension(Extension):
    """`core` does the work. Providers, the test kit and the tools use it directly."""

    def __init__(self, core: ClusterCore) -> None:
        self.core = core

    def start_member(self) -> "Future[None]":
        """Join, and host virtual actors. The future completes on joining."""
        return self.core.start_member()

    def start_client(self) -> "Future[None]":
        """Follow the members and make requests, while hosting nothing."""
        return self.core.start_client()

    def shutdown(self, graceful: bool = True) -> "Future[None]":
        """Leave. If `graceful`, tell the others and let activations drain."""
        return self.core.shutdown(graceful)

    def blocked_members(self) -> "list[str]":
        """The ids of members that have left or been superseded, oldest first."""
        return self.core.blocked_members()

    def virtual_actor_count(self) -> int:
        """The activations on this member, topics included."""
        return self.core.virtual_actor_count()

    def members(self) -> "list[str]":
        """The live members' names, sorted, this one included."""
        return sorted(self.core.member_list.members)

    def member(self, name: str) -> "Member | None":
        """The live member of that name, with its id, address and kinds."""
        return self.core.member_list.members.get(name)

    def request(
        self,
        kind: str,
        identity: str,
        message: object,
        timeout_ms: "int | None" = None,
        attempts: "int | None" = None,
    ) -> "Future[Any]":
        """Send to a virtual actor, activating it if need be. A future of its reply."""
        return self.core.requests.start((kind, identity), message, timeout_ms, attempts)

    def status(
        self, name: str, timeout_ms: "int | None" = None
    ) -> "Future[dict[str, Any]]":
        """Ask a member for its uptime, free heap and activations."""
        return self.request(STATUS_KIND, name, None, timeout_ms)

    def subscribe(
        self, topic: str, subscriber: "ActorRef | ClusterIdentity"
    ) -> "Future[None]":
        """The future completes once the topic knows. If it fails, this node goes on
        trying."""
        return self.core.topics().subscribe(topic, subscriber)

    def unsubscribe(
        self, topic: str, subscriber: "ActorRef | ClusterIdentity"
    ) -> "Future[None]":
        return self.core.topics().unsubscribe(topic, subscriber)

    def publish(self, topic: str, message: object) -> "Future[None]":
        """The future completes when the topic has the message, before any delivery."""
        return self.request(TOPIC_KIND, topic, [PUBLISH, message])

    def set_state(self, key: str, value: object) -> None:
        """Gossip a small value under one of this member's own keys."""
        self._running_gossiper().set_state(key, value)

    def get_state(self, key: str) -> "dict[str, Any]":
        """Each live member's value for `key`, by name."""
        return self._running_gossiper().get_state(key)

    def consensus(self) -> "int | None":
        """The topology's hash if every live member reports the same one."""
        self._running_gossiper()  # Raises if there is none.
        return self.core.member_list.consensus()

    def metrics(self) -> "ClusterMetrics":
        if self.core.metrics is None:
            raise MetricsDisabled("set metrics_enabled=True to collect metrics")
        return self.core.metrics

    def _running_gossiper(self) -> "Gossiper":
        if self.core.gossiper is None:
            raise ClusterError(
                "only a running member whose provider gossips shares state"
            )
        return self.core.gossiper


# The original design's name for it.
ClusterExtensionGeneric = ClusterExtension

if TYPE_CHECKING:
    _Id = ExtensionId[ClusterExtension]
else:
    _Id = ExtensionId


class ClusterExtensionId(_Id):
    """The block list is remoting's, and the event stream the system's, unless given."""

    def __init__(
        self,
        config: ClusterExtensionConfig,
        provider: ClusterProvider,
        block_list_provider: "BlockListProvider | None" = None,
        event_stream: "EventStream | None" = None,
    ) -> None:
        if not isinstance(config, ClusterExtensionConfig):
            raise TypeError("%r is no ClusterExtensionConfig" % (config,))
        if not isinstance(provider, ClusterProvider):
            raise TypeError(
                "%r is no provider, such as SeedProvider([...])" % (provider,)
            )
        self._parts = config, provider, block_list_provider
        self._event_stream = event_stream

    def create_extension(self, system: "ActorSystem") -> ClusterExtension:
        config, provider, block_list = self._parts
        stream = self._event_stream or system.event_stream
        return ClusterExtension(
            ClusterCore(system, config, provider, block_list, stream)
        )
