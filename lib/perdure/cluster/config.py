"""A node's settings, and the limits that its heap sets; see docs/cluster.md."""

import gc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.actor import Actor
    from perdure.cluster.placement_lock import PlacementLock
    from perdure.remote import RemoteExtensionId

# CPython has no limit, and counts as a board with 20 MB.
HEAP_KIB = 20_000
if hasattr(gc, "mem_free") and hasattr(gc, "mem_alloc"):
    HEAP_KIB = gc.mem_free() + gc.mem_alloc() >> 10

_MAX_NAME_BYTES = 64
# A member's kinds travel in one datagram.
_MAX_KINDS_BYTES = 600
# A request's number has ten bits for its slot.
_MAX_REQUESTS = 1024
# A member always takes this many actors, and this many requests in each direction.
_GUARANTEED_COUNT = 16
# It takes more only while this much heap is free for frames, replies and the app.
RESERVE_BYTES = 12288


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
    max_activations = HEAP_KIB // 2
    max_requests = min(2 * max_activations, _MAX_REQUESTS)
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
        _check_name("the cluster's name", cluster_name)
        if member_name is not None:
            _check_name("member_name", member_name)
        self.cluster_name = cluster_name
        self.member_name = member_name
        self.kinds = _checked_table("kinds", kinds)
        self.homes = _checked_table("homes", homes)
        if sum([len(kind.encode()) + 2 for kind in self.kinds]) > _MAX_KINDS_BYTES:
            raise ValueError("the kinds' names take over %d bytes" % _MAX_KINDS_BYTES)
        for name, value in settings.items():
            if name[0] == "_" or not hasattr(type(self), name):
                raise TypeError("a cluster has no setting %r" % name)
            expected = _unmet_rule(name, value)
            if expected:
                raise ValueError("%s must be %s, not %r" % (name, expected, value))
            setattr(self, name, value)
        if self.heartbeat_expiry_ms < 3 * self.gossip_interval_ms:
            raise ValueError(
                "heartbeat_expiry_ms must be at least three times gossip_interval_ms"
            )


def _check_name(what: str, name: "Any") -> None:
    if (
        type(name) is not str
        or not 0 < len(name.encode()) <= _MAX_NAME_BYTES
        or any([char < " " or "~" < char < "\xa0" for char in name])
    ):
        raise ValueError(
            "%s is text of 1 to %d bytes with no control characters, not %r"
            % (what, _MAX_NAME_BYTES, name)
        )


def _checked_table(what: str, table: "Any") -> "dict[str, Callable[[str], Any]]":
    if table is None:
        return {}
    if not isinstance(table, dict):
        raise TypeError("%s is a dict by kind, not %r" % (what, table))
    for kind, function in table.items():
        _check_name("a kind", kind)
        if not callable(function):
            raise TypeError(
                "%s[%r] must be callable with an identity, unlike %r"
                % (what, kind, function)
            )
    return table


def _unmet_rule(name: str, value: "Any") -> "str | None":
    """What the setting must be, or None if `value` is that."""
    default = getattr(ClusterExtensionConfig, name, 0)
    if value is None and (default is None or name.endswith("idle_timeout_ms")):
        return None
    if name == "metrics_enabled":
        return None if type(value) is bool else "True or False"
    if name == "status":
        return None if callable(value) else "a function that returns a dict"
    if name == "placement_lock":
        return None if _implements(value, "acquire") else "a PlacementLock"
    if name == "remote":
        return None if _implements(value, "create_extension") else "a RemoteExtensionId"
    if type(value) is not int or value < 1:
        return "a whole number, 1 or more"
    if name == "max_requests" and value > _MAX_REQUESTS:
        return "at most %d" % _MAX_REQUESTS
    return None


def _implements(value: object, method: str) -> bool:
    """Whether `value` is an instance, not a class, and has the method."""
    return hasattr(value, method) and not isinstance(value, type)


def free_heap(wanted_bytes: "int | None" = None) -> "int | None":
    """The free bytes, or None on CPython. It collects unless `wanted_bytes` are free."""
    if not hasattr(gc, "mem_free"):
        return None
    free: int = gc.mem_free()
    if wanted_bytes is None or free < wanted_bytes:
        gc.collect()
        free = gc.mem_free()
    return free


def has_heap(size: int) -> bool:
    free = free_heap(size)
    return free is None or free >= size


def has_room(count: int, limit: int) -> bool:
    """Whether a table of `count` actors or requests may grow by one."""
    return count < limit and (count < _GUARANTEED_COUNT or has_heap(RESERVE_BYTES))
