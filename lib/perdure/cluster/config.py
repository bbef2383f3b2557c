"""A node's settings. docs/cluster.md says what each of them does."""

from perdure.cluster import _HEAP_KIB, _once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.actor import Actor
    from perdure.cluster.locking import PlacementLock
    from perdure.remote import RemoteExtensionId


class ClusterExtensionConfig:
    """Each attribute of the class is a default, which a keyword overrides."""

    gossip_interval_ms = 1000
    gossip_fanout = 3
    heartbeat_expiry_ms = 10_000
    join_timeout_ms = 3000
    request_timeout_ms = 5000
    request_attempts = 3
    activation_timeout_ms = 5000
    idle_timeout_ms: "int | None" = 600_000
    topic_idle_timeout_ms: "int | None" = 600_000
    subscriber_timeout_ms = 5000
    slow_start_ms = 500
    max_activations = _HEAP_KIB // 2
    max_requests = min(2 * max_activations, 1024)
    metrics_enabled = False
    placement_lock: "PlacementLock | None" = None
    remote: "RemoteExtensionId | None" = None
    status: "Callable[[], dict[str, Any]] | None" = None

    def __init__(
        self,
        cluster_name: str,
        member_name: "str | None" = None,
        kinds: "dict[str, Callable[[str], Actor]] | None" = None,
        homes: "dict[str, Callable[[str], str]] | None" = None,
        **settings: "Any",
    ) -> None:
        self.cluster_name = cluster_name
        self.member_name = member_name
        self.kinds = {} if kinds is None else kinds
        self.homes = {} if homes is None else homes
        _once("config_rules").apply(self, settings)
