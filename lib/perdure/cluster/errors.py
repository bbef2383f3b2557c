"""Why a request, a start or a shutdown failed."""


class ClusterError(Exception):
    """The base of everything that the cluster raises. `reason` is its text."""

    # False if the request has not run and never will, so that it is safe to repeat.
    may_have_run = False

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class RequestTimeout(ClusterError):
    """The deadline passed."""


class AttemptsExhausted(ClusterError):
    """The last attempt found no owner or was turned away, before the deadline."""


class RequestFailed(ClusterError):
    """Trying again would not help, or could run the request twice."""


class RemotingError(ClusterError):
    """The system has no remoting, or it could not start."""


class GossipStart(ClusterError):
    """The gossiper could not start."""


class PubSubError(ClusterError):
    """Pub/sub could not start, or has no room for another subscription."""


class MetricsDisabled(ClusterError):
    """Metrics were asked for, and none are collected."""


class ClusterProviderError(ClusterError):
    """The provider failed. Its three subclasses are also attributes of this class."""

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
