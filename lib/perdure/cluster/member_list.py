"""Who is in the cluster, as this node sees it, and the contract of what tells it."""

from hashlib import sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.gossiper import Gossiper
    from perdure.future import Future


class Member:
    """`name` outlasts boots and addresses. `id` belongs to one start."""

    def __init__(self, name: str, id: str, address: str, kinds: "list[str]") -> None:
        self.name = name
        self.id = id
        self.address = address
        self.kinds = kinds


class ClusterTopology:
    """The live members, one of each name, in any order."""

    def __init__(self, members: "Sequence[Member]") -> None:
        self.members = members


class MemberList:
    def __init__(self) -> None:
        self.stop()

    def stop(self) -> None:
        self.members: dict[str, Member] = {}
        self.topology_hash: int | None = None

    def update(self, members: "list[Member]") -> "tuple[list[str], list[str]] | None":
        """Returns the ids that joined and that left, or None if the hash is the same."""
        ids = sorted([member.id for member in members])
        digest = int.from_bytes(sha256("\n".join(ids).encode()).digest()[:8], "big")
        before = sorted([member.id for member in self.members.values()])
        # Also when the ids are the same, since an address may have changed.
        self.members = {member.name: member for member in members}
        if digest == self.topology_hash:
            return None
        self.topology_hash = digest
        return (
            [id for id in ids if id not in before],
            [id for id in before if id not in ids],
        )


class ClusterProvider:
    """Finds the members, and reports every view to `core.on_topology`.

    A method raises a `ClusterProviderError` for a local fault. Otherwise it returns a
    future, or None if it is done.
    """

    # What the core starts after the provider. None if a server knows the members.
    gossiper: "Gossiper | None" = None

    def attach(self, core: "ClusterCore") -> None:
        """Called before each start. `core.member` is this node, or None on a client."""
        self.core = core

    def start_member(self) -> "Future[Any] | None":
        raise NotImplementedError

    def start_client(self) -> "Future[Any] | None":
        raise NotImplementedError

    def shutdown(self, graceful: bool) -> "Future[Any] | None":
        raise NotImplementedError
