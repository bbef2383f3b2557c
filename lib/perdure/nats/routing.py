"""Finds owners on NATS, where a home may be a client, which is in no table."""

from perdure.cluster.identity_lookup import STATUS_KIND, IdentityLookup
from perdure.cluster.member_list import Member

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.identity_lookup import Key


class Router(IdentityLookup):
    """An owner that is in no table is addressed by its name. While it has not been
    heard from, its id is its address, which tells that a request cannot have run."""

    def __init__(self, core: "ClusterCore") -> None:
        super().__init__(core.member_list, core.config.homes)
        self._core = core
        hooks: Any = core
        hooks.identity_lookup, hooks.member_of = self, self._member_of
        core.remote._on_link = self._heard
        core.remote.transport._on_absent = self._absent

    def get(self, key: "Key") -> "str | None":
        kind, identity = key
        core = self._core
        if kind == STATUS_KIND:
            return identity or None
        members = self._member_list.members
        if kind in self._homes:
            home = self._homes[kind](identity)
            if home == core.config.member_name and core.member:
                return home if kind in core.member.kinds else None
            if type(home) is not str or not home:
                return None
            if home not in members or core.mode == "client":
                return home
        elif core.mode == "client":
            return min(members) if members else None  # It passes the request on.
        return super().get(key)

    def _member_of(self, owner: str) -> Member:
        member = self._member_list.members.get(owner)
        if member:
            return member
        remote = self._core.remote
        address = remote.transport.resolve(owner)
        return Member(owner, "" if remote._boot_at(address) else address, address, [])

    def _heard(self, address: str, *_: object) -> None:
        for request in self._core.requests.pending.values():
            if request.owner_id == address:
                request.owner_id = ""

    def _absent(self, address: str) -> None:
        core = self._core
        resolve = core.remote.transport.resolve
        # A member that is only changing servers should get what waits for it.
        if core.mode == "member":
            for member in self._member_list.members.values():
                if member.address == address:
                    return
        core.remote._drop(address, None, "is not connected to NATS")
        pending = core.requests.pending
        for number in sorted(pending):
            request = pending.get(number)
            if request and request.owner and resolve(request.owner) == address:
                if request.attempt < request.attempts or request.owner_id == address:
                    home = "its home " if request.key[0] in self._homes else ""
                    why = "%s%r is away" % (home, request.owner)
                    core.requests.refused(number, True, why)
