"""What a cluster reports: its events on the system's event stream, and its metrics."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class StartupMode:
    Member = "member"
    Client = "client"


class ClusterEvent:
    """Subscribe to this class for all of them. Each is also an attribute of it."""

    # The extension that the event comes from.
    name = "cluster"

    Startup: "type[Startup]"
    StartupFailed: "type[StartupFailed]"
    Shutdown: "type[Shutdown]"
    ShutdownFailed: "type[ShutdownFailed]"
    Topology: "type[Topology]"
    GossipUpdate: "type[GossipUpdate]"
    ActivationTerminated: "type[ActivationTerminated]"

    def __repr__(self) -> str:
        fields = ["%s=%r" % field for field in sorted(self.__dict__.items())]
        return "%s(%s)" % (type(self).__name__, ", ".join(fields))


class _Lifecycle(ClusterEvent):
    reason: str

    def __init__(self, address: str, mode: str, reason: "str | None" = None) -> None:
        self.address = address
        self.mode = mode
        if reason is not None:
            self.reason = reason


class Startup(_Lifecycle):
    """This node has joined. `mode` is one of `StartupMode`."""


class StartupFailed(_Lifecycle):
    """This node could not join, for `reason`. What had started has stopped again."""


class Shutdown(_Lifecycle):
    """This node has left."""


class ShutdownFailed(_Lifecycle):
    """This node has stopped, but its provider failed for `reason`."""


class Topology(ClusterEvent):
    """This node's view has changed. The three lists hold member ids."""

    def __init__(
        self,
        topology_hash: int,
        joined: "list[str]",
        left: "list[str]",
        blocked: "list[str]",
    ) -> None:
        self.topology_hash = topology_hash
        self.joined = joined
        self.left = left
        self.blocked = blocked


class GossipUpdate(ClusterEvent):
    """Another member, named `member`, has set one of its keys."""

    def __init__(self, member: str, key: str, value: "Any") -> None:
        self.member = member
        self.key = key
        self.value = value


class ActivationTerminated(ClusterEvent):
    """A virtual actor on this member has stopped."""

    def __init__(self, kind: str, identity: str) -> None:
        self.kind = kind
        self.identity = identity


for _event in (
    Startup,
    StartupFailed,
    Shutdown,
    ShutdownFailed,
    Topology,
    GossipUpdate,
    ActivationTerminated,
):
    setattr(ClusterEvent, _event.__name__, _event)


class ClusterMetrics:
    """Kept only if `metrics_enabled` is set."""

    members = 0
    virtual_actors = 0
    # How long each took to start.
    gossip_start_ms = 0
    pub_sub_start_ms = 0

    def update_members(self, count: int) -> None:
        self.members = count

    def update_virtual_actors(self, count: int) -> None:
        self.virtual_actors = count
