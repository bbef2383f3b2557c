"""Virtual actors and topics on boards that find each other; see docs/cluster.md."""

from perdure._lazy import load

# Type checkers and editors find the same names in __init__.pyi.
_EXPORTS = (
    "errors AttemptsExhausted ClusterError RequestFailed RequestTimeout ",
    "lifecycle_errors ClusterProviderError GossipStart PubSubError RemotingError "
    "ShutdownError StartClientFailed StartMemberFailed ",
    "events ActivationTerminated ClusterEvent GossipUpdate Shutdown ShutdownFailed "
    "Startup StartupFailed Topology ",
    "metrics ClusterMetrics MetricsDisabled ",
    "config ClusterExtensionConfig ",
    "*member_list ClusterProvider ClusterTopology Member MemberList ",
    "gossiper Gossiper SeedProvider ",
    "*identity_lookup TOPIC_KIND ActivatedKind IdentityLookup KindRegistry PidCache ",
    "*placement ",
    "*requests ",
    "*core ClusterCore StartupMode ",
    "extension ClusterExtension ClusterExtensionGeneric ClusterExtensionId ",
    "locking PlacementLock ",
    "pub_sub ClusterIdentity PubSubCore ",
)


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
