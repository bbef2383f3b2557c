"""Where a node that does not offer a kind sends its retries."""

from perdure.cluster.identity_lookup import STATUS_KIND, TOPIC_KIND

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.cluster.core import ClusterCore


def choose(core: "ClusterCore", kind: str, first: str, attempt: int) -> str:
    """The kind may have homes that this node does not know. Then `first` only passes
    requests on, and any other member that offers the kind can do that."""
    if kind in core.config.homes or kind in (STATUS_KIND, TOPIC_KIND):
        return first
    members = core.member_list.members
    names = sorted([name for name in members if kind in members[name].kinds])
    if first not in names:
        return first  # The one member that a client on NATS knows.
    return names[(names.index(first) + attempt - 1) % len(names)]
