"""The kinds that a member offers, and which member owns an identity."""

from hashlib import sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

    from perdure.actor.actor import Actor
    from perdure.cluster.core import ClusterCore
    from perdure.cluster.membership import Member

    # A kind and an identity.
    Key = tuple[str, str]

TOPIC_KIND = "perdure.topic"
# Asks the member whose name is the identity about itself. No actor can have this kind.
STATUS_KIND = ""

_MAX_CACHED = 32


def check_key(key: "Key") -> None:
    kind, identity = key
    if type(kind) is not str or type(identity) is not str:
        raise TypeError("a kind and an identity or topic are text: %r, %r" % key)
    if len(kind.encode()) > 64 or len(identity.encode()) > 255:
        raise ValueError("a kind is at most 64 bytes, and an identity or topic 255")


class ActivatedKind:
    """A kind that this member offers. `count` of its actors are running."""

    count = 0

    def __init__(self, factory: "Callable[[str], Actor]") -> None:
        self.factory = factory


class KindRegistry:
    """With a `topic_factory` it also offers `TOPIC_KIND`, unless the app has its own."""

    def __init__(
        self,
        factories: "dict[str, Callable[[str], Actor]]",
        topic_factory: "Callable[[str], Actor] | None" = None,
    ) -> None:
        self.kinds = {kind: ActivatedKind(factories[kind]) for kind in factories}
        if topic_factory and TOPIC_KIND not in factories:
            self.kinds[TOPIC_KIND] = ActivatedKind(topic_factory)

    def virtual_actor_count(self) -> int:
        return sum([kind.count for kind in self.kinds.values()])


class PidCache:
    """Where identities were last found. A virtual actor's PID is its member's name
    together with its key, so the name is all that there is to keep."""

    def __init__(self) -> None:
        self.entries: dict[Key, str] = {}

    def put(self, key: "Key", name: str) -> None:
        if len(self.entries) == _MAX_CACHED:
            self.clear()
        self.entries[key] = name

    def remove(self, key: "Key", name: "str | None") -> None:
        """Forget `key`, unless it has been found elsewhere since."""
        if name and self.entries.get(key) == name:
            del self.entries[key]

    def invalidate(self, name: str) -> None:
        """Forget all that was found on the member `name`."""
        for key in list(self.entries):
            self.remove(key, name)

    def clear(self) -> None:
        self.entries.clear()


class IdentityLookup:
    """Finds owners, from `setup` until `shutdown`. A provider can bring a subclass."""

    is_client = _is_running = False

    def __init__(self, core: "ClusterCore") -> None:
        self.core = core

    def setup(self, is_client: bool) -> None:
        """Called at each start, once the kinds are registered."""
        self.is_client = is_client
        self._is_running = True

    def shutdown(self) -> None:
        """Called once the activations have stopped, and when a start fails."""
        self._is_running = False
        self.core.pid_cache.clear()

    def get(self, key: "Key") -> "str | None":
        """The owner's name, by the newest membership. None if there is no owner."""
        core = self.core
        owner = core.pid_cache.entries.get(key)
        if owner is not None or not self._is_running:
            return owner
        kind, identity = key
        members = core.member_list.members
        if kind == STATUS_KIND:
            return identity if identity in members else None
        if kind in core.config.homes:
            owner = core.config.homes[kind](identity)
            if owner not in members or kind not in members[owner].kinds:
                return None
        else:
            owner = rendezvous(kind, identity, self.names_offering(kind))
        if owner is not None:
            core.pid_cache.put(key, owner)
        return owner

    def invalidate(self, key: "Key", owner: "str | None") -> None:
        """A request to `owner` was refused or not answered."""
        self.core.pid_cache.remove(key, owner)

    def member_of(self, owner: str) -> "Member":
        """The member behind a name that `get` returned."""
        return self.core.member_list.members[owner]

    def address_of(self, owner: str) -> "str | None":
        """None stands for this node."""
        return None if self.is_local(owner) else self.member_of(owner).address

    def is_local(self, owner: "str | None") -> bool:
        member = self.core.member
        return member is not None and owner == member.name

    def names_offering(self, kind: str) -> "list[str]":
        members = self.core.member_list.members
        return [name for name in members if kind in members[name].kinds]

    def target_of_retry(self, kind: str, owner: str, attempt: int) -> str:
        """The member to send a retry to.

        A node that does not offer a kind may not know that the kind has homes. Its
        `owner` then only forwards requests, so each retry goes through another member.
        """
        core = self.core
        if (
            (not self.is_client and kind in core.kind_registry.kinds)
            or kind in core.config.homes
            or kind in (STATUS_KIND, TOPIC_KIND)
        ):
            return owner
        names = sorted(self.names_offering(kind))
        if owner not in names:
            return owner  # The one member that a client on NATS knows.
        return names[(names.index(owner) + attempt - 1) % len(names)]

    def why_unowned(self, key: "Key") -> str:
        """The reason for which `get` found no owner, for an error's text."""
        kind, identity = key
        members, homes = self.core.member_list.members, self.core.config.homes
        if kind == STATUS_KIND:
            return "no live member has that name"
        if kind in homes:
            home = homes[kind](identity)
            if home in members:
                return "its home %r does not offer that kind" % (home,)
            return "its home %r is away" % (home,)
        offered = {kind: None for member in members.values() for kind in member.kinds}
        offered.pop(TOPIC_KIND, None)
        return "no live member offers that kind; they offer %r" % sorted(offered)


def rendezvous(kind: str, identity: str, names: "list[str]") -> "str | None":
    """The name with the highest score. Every release must give the same answer."""
    suffix = ("\0" + kind + "\0" + identity).encode()
    owner, best = None, b""
    for name in names:
        score = sha256(name.encode() + suffix).digest()
        if score > best:
            owner, best = name, score
    return owner
