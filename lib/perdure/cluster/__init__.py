"""Virtual actors and topics on boards that find each other; see docs/cluster.md."""

import gc

from perdure._lazy import load, refuse_star_import, unload

# Type checkers and editors find the same names in __init__.pyi.
_EXPORTS = (
    "errors AttemptsExhausted ClusterError RequestFailed RequestTimeout ",
    "lifecycle_errors ClusterProviderError GossipStart PubSubError RemotingError "
    "ShutdownError StartClientFailed StartMemberFailed ",
    "events ActivationTerminated ClusterEvent GossipUpdate Shutdown ShutdownFailed "
    "Startup StartupFailed StartupMode Topology ",
    "metrics ClusterMetrics MetricsDisabled ",
    "config ClusterExtensionConfig ",
    "*member_list ClusterProvider ClusterTopology Member MemberList ",
    "gossiper Gossiper SeedProvider ",
    "*identity_lookup TOPIC_KIND ActivatedKind IdentityLookup KindRegistry PidCache ",
    "*placement ",
    "*requests ",
    "*core ClusterCore ",
    "extension ClusterExtension ClusterExtensionGeneric ClusterExtensionId ",
    "locking PlacementLock ",
    "pub_sub ClusterIdentity PubSubCore ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)


# CPython has no limit, and counts as a board with 20 MB.
_HEAP_KIB = gc.mem_free() + gc.mem_alloc() >> 10 if hasattr(gc, "mem_free") else 20_000


def _has_heap(size: int) -> bool:
    """Whether that many bytes are free. It collects only if it has to."""
    mem_free = getattr(gc, "mem_free", None)
    if mem_free is None or mem_free() >= size:
        return True
    gc.collect()
    return bool(mem_free() >= size)


def _part(name: str) -> object:
    """A module that is loaded on first use."""
    return load(__name__, name, ())


def _once(name: str) -> object:
    """A module that serves only to start or stop. A small heap gets its room back."""
    module = _part(name)
    if _HEAP_KIB < 512:
        unload(__name__, name)
    return module
