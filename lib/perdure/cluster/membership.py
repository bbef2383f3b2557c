"""Who is in the cluster, as this node sees it, and the provider that finds that out."""

from hashlib import sha256

from perdure.cluster.identity_lookup import IdentityLookup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.gossip import Gossiper
    from perdure.future import Future

# The key under which each member gossips the hash of its own topology.
_TOPOLOGY_KEY = "$topology"


class Member:
    """`name` outlasts boots and addresses. `id` belongs to one start."""

    def __init__(self, name: str, id: str, address: str, kinds: "list[str]") -> None:
        self.name = name
        self.id = id
        self.address = address
        self.kinds = kinds


def member_id(name: str, token: int) -> str:
    return "%s#%08x" % (name, token)


def name_of(id: str) -> str:
    return id[:-9]


def token_of(id: str) -> int:
    return int(id[-8:], 16)


class ClusterTopology:
    """The live members, one of each name, in any order."""

    def __init__(self, members: "Sequence[Member]") -> None:
        self.members = members


class MemberList:
    """The live `members` by name, their hash, and whether all of them agree on it."""

    def __init__(self) -> None:
        self.stop()

    def stop(self) -> None:
        self.members: dict[str, Member] = {}
        self.topology_hash: int | None = None
        self._gossiper: Gossiper | None = None

    def initialize_consensus(self, gossiper: "Gossiper | None") -> None:
        """Gossip the hash of each topology from now on, until `stop`."""
        self._gossiper = gossiper

    def consensus(self) -> "int | None":
        """The topology's hash if every live member gossips the same one."""
        is_agreed = self._gossiper and self._gossiper.all_agree(_TOPOLOGY_KEY)
        return self.topology_hash if is_agreed else None

    def update(self, members: "list[Member]") -> "tuple[list[str], list[str]] | None":
        """Returns the ids that joined and that left, or None if the hash is the same."""
        ids = sorted([member.id for member in members])
        digest = sha256("\n".join(ids).encode()).digest()[:8]
        topology_hash = int.from_bytes(digest, "big")
        before = sorted([member.id for member in self.members.values()])
        # Also when the ids are the same, since an address may have changed.
        self.members = {member.name: member for member in members}
        if topology_hash == self.topology_hash:
            return None
        self.topology_hash = topology_hash
        if self._gossiper:
            self._gossiper.set(_TOPOLOGY_KEY, digest)
        return (
            [id for id in ids if id not in before],
            [id for id in before if id not in ids],
        )

    def addresses(self) -> "list[str]":
        return [member.address for member in self.members.values()]


class ClusterProvider:
    """Finds the members, and reports every view to `core.on_topology`.

    A start or shutdown raises a `ClusterProviderError` for a local fault. Otherwise it
    returns a future, or None if it is done.
    """

    # Set by `attach`, for the core to start. None if a server knows the members.
    gossiper: "Gossiper | None" = None
    # True if the lookup can reach a client by its name, so that it can be a home.
    clients_host_homed_kinds = False

    def create_identity_lookup(self, core: "ClusterCore") -> IdentityLookup:
        """Called once, when the extension is created."""
        return IdentityLookup(core)

    def attach(self, core: "ClusterCore") -> None:
        """Called before each start. `core.member` is this node, or None on a client."""
        self.core = core

    def start_member(self) -> "Future[Any] | None":
        raise NotImplementedError

    def start_client(self) -> "Future[Any] | None":
        raise NotImplementedError

    def shutdown(self, graceful: bool) -> "Future[Any] | None":
        raise NotImplementedError
