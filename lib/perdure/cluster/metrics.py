"""The figures that a cluster keeps if `metrics_enabled` is set."""

from perdure.cluster.errors import ClusterError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.cluster.core import ClusterCore


class MetricsDisabled(ClusterError):
    """Metrics were asked for, and none are collected."""


class ClusterMetrics:
    members = 0
    virtual_actors = 0
    # How long each took to start.
    gossip_start_ms = 0
    pub_sub_start_ms = 0

    def update_members(self, count: int) -> None:
        self.members = count

    def update_virtual_actors(self, count: int) -> None:
        self.virtual_actors = count


def of(core: "ClusterCore") -> ClusterMetrics:
    if not core.config.metrics_enabled:
        raise MetricsDisabled("set metrics_enabled=True to collect metrics")
    return core.metrics or ClusterMetrics()
