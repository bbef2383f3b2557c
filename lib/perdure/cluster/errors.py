"""Why a request failed."""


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
