"""Finds owners on NATS, where a home may be a client, which is in no table."""

from perdure.cluster.identity_lookup import STATUS_KIND, IdentityLookup
from perdure.cluster.member_list import Member

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.identity_lookup import Key


class Router(IdentityLookup):
    """An owner that is in no table is addressed by its name."""

    def __init__(self, core: "ClusterCore") -> None:
        super().__init__(core.member_list, core.config.homes)
        self._core = core
        hooks: Any = core
        hooks.identity_lookup, hooks.member_of = self, self._member_of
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
        elif core.mode == "client" and members:
            return super().get(key) or min(members)  # It passes the request on.
        return super().get(key)

    def _member_of(self, owner: str) -> Member:
        return self._member_list.members.get(owner) or Member(
            owner, "", self._core.remote.transport.resolve(owner), []
        )

    def _absent(self, address: str) -> None:
        """The server has nobody at `address`, so requests need not wait for it."""
        core = self._core
        link = core.remote.links.get(address)
        # A member that is only changing servers should get what waits for it.
        if not link or (
            core.mode == "member"
            and address in [m.address for m in self._member_list.members.values()]
        ):
            return
        core.remote.drop(address, "is not connected to NATS")
        core.system.call_soon(core.requests.inquire, address)
