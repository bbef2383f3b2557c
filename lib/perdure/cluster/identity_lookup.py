"""Which member an identity belongs to."""

from hashlib import sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

    from perdure.actor.actor import Actor
    from perdure.cluster.member_list import MemberList

    # A kind and an identity.
    Key = tuple[str, str]

TOPIC_KIND = "perdure.topic"
# Asks the member whose name is the identity about itself. No actor can have this kind.
STATUS_KIND = ""

_CACHED = 32


class ActivatedKind:
    """A kind that this member offers. `count` of its actors are running."""

    count = 0

    def __init__(self, factory: "Callable[[str], Actor]") -> None:
        self.factory = factory


class KindRegistry:
    def __init__(self, factories: "dict[str, Callable[[str], Actor]]") -> None:
        self.kinds = {kind: ActivatedKind(factories[kind]) for kind in factories}

    def virtual_actor_count(self) -> int:
        return sum([kind.count for kind in self.kinds.values()])


class PidCache:
    """Where identities were last found. A virtual actor's PID is its member's name
    together with its key, so the name is all that there is to keep."""

    def __init__(self) -> None:
        self.entries: dict[Key, str] = {}

    def put(self, key: "Key", name: str) -> None:
        if len(self.entries) == _CACHED:
            self.entries.clear()
        self.entries[key] = name

    def remove(self, key: "Key", name: "str | None") -> None:
        """Forget `key`, unless it has been found elsewhere since."""
        if name and self.entries.get(key) == name:
            del self.entries[key]


class IdentityLookup:
    def __init__(
        self, member_list: "MemberList", homes: "dict[str, Callable[[str], str]]"
    ) -> None:
        self._member_list = member_list
        self._homes = homes
        self.cache = PidCache()

    def get(self, key: "Key") -> "str | None":
        """The owner's name, by the newest membership. None if there is no owner."""
        owner = self.cache.entries.get(key)
        if owner is not None:
            return owner
        kind, identity = key
        members = self._member_list.members
        if kind == STATUS_KIND:
            return identity if identity in members else None
        if kind in self._homes:
            owner = self._homes[kind](identity)
            if owner not in members or kind not in members[owner].kinds:
                return None
        else:
            owner = rendezvous(
                kind, identity, [n for n in members if kind in members[n].kinds]
            )
        if owner is not None:
            self.cache.put(key, owner)
        return owner


def rendezvous(kind: str, identity: str, names: "list[str]") -> "str | None":
    """The name with the highest score. Every release must give the same answer."""
    suffix = ("\0" + kind + "\0" + identity).encode()
    owner, best = None, b""
    for name in names:
        score = sha256(name.encode() + suffix).digest()
        if score > best:
            owner, best = name, score
    return owner
