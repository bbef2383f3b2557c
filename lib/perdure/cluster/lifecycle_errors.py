"""Why a cluster did not start or shut down."""

from perdure.cluster.errors import ClusterError


class RemotingError(ClusterError):
    """The system has no remoting, or it could not start."""


class GossipStart(ClusterError):
    """The gossiper could not start."""


class PubSubError(ClusterError):
    """Pub/sub could not start, or has no room for another subscription."""


class ClusterProviderError(ClusterError):
    """Its three kinds are also its attributes, under the original design's names."""

    StartMemberFailed: "type[StartMemberFailed]"
    StartClientFailed: "type[StartClientFailed]"
    ShutdownFailed: "type[ShutdownError]"


class StartMemberFailed(ClusterProviderError):
    """The provider could not start a member."""


class StartClientFailed(ClusterProviderError):
    """The provider could not start a client."""


class ShutdownError(ClusterProviderError):
    """The provider could not shut down. Everything else has stopped."""


ClusterProviderError.StartMemberFailed = StartMemberFailed
ClusterProviderError.StartClientFailed = StartClientFailed
ClusterProviderError.ShutdownFailed = ShutdownError
