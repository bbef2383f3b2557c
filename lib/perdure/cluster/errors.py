"""Why a request failed."""


class ClusterError(Exception):
    """The base of everything that the cluster raises. `reason` is its text."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class RequestTimeout(ClusterError):
    """The deadline passed. The request may have run, or may yet run."""


class AttemptsExhausted(ClusterError):
    """The last attempt found no owner or was turned away, before the deadline."""


class RequestFailed(ClusterError):
    """Trying again would not help, as with a message that cannot be sent."""
