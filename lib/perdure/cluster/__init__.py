"""Virtual actors and topics on boards that find each other; see docs/cluster.md."""

from perdure._lazy import load, refuse_star_import

# Type checkers and editors find the same names in __init__.pyi.
_EXPORTS = (
    "*errors AttemptsExhausted ClusterError ClusterProviderError GossipStart "
    "MetricsDisabled PubSubError RemotingError RequestFailed RequestTimeout "
    "ShutdownError StartClientFailed StartMemberFailed ",
    "events ActivationTerminated ClusterEvent ClusterMetrics GossipUpdate Shutdown "
    "ShutdownFailed Startup StartupFailed StartupMode Topology ",
    "config ClusterExtensionConfig ",
    "*identity_lookup TOPIC_KIND ActivatedKind IdentityLookup KindRegistry PidCache ",
    "*membership ClusterProvider ClusterTopology Member MemberList ",
    "*protocol ",
    "gossip Gossiper ",
    "seed_provider SeedProvider ",
    "*placement ",
    "*core ClusterCore ",
    "extension ClusterExtension ClusterExtensionGeneric ClusterExtensionId ",
    "placement_lock PlacementLock ",
    "pub_sub ClusterIdentity PubSubCore ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
