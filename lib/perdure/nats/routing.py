"""Finds an identity's owner on NATS, where a home may be a client.

No member table lists the clients, so such a home is addressed by its name.
"""

from perdure.cluster.identity_lookup import STATUS_KIND, IdentityLookup
from perdure.cluster.membership import Member

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.cluster.identity_lookup import Key
    from perdure.nats.gateway import GatewaySession


class Router(IdentityLookup):
    # Set while this node is a client that knows only one member.
    gateway_session: "GatewaySession | None" = None

    def get(self, key: "Key") -> "str | None":
        kind, identity = key
        core = self.core
        if kind == STATUS_KIND:
            return identity or None
        members, homes = core.member_list.members, core.config.homes
        if kind in homes:
            home = homes[kind](identity)
            if home == core.config.member_name and core.member:
                return home if kind in core.member.kinds else None
            if type(home) is not str or not home:
                return None
            if home not in members or self.is_client:
                return home
        elif self.is_client and members:
            return super().get(key) or min(members)  # It passes the request on.
        return super().get(key)

    def member_of(self, owner: str) -> Member:
        core = self.core
        return core.member_list.members.get(owner) or Member(
            owner, "", core.remote.transport.resolve(owner) or owner, []
        )

    def invalidate(self, key: "Key", owner: "str | None") -> None:
        kind, _ = key
        core = self.core
        if not self.gateway_session:
            super().invalidate(key, owner)
        elif kind != STATUS_KIND and kind not in core.config.homes:
            if owner in core.member_list.members:
                self.gateway_session.find_gateway()

    def on_no_responders(self, address: str) -> None:
        """The server has nobody at `address`, so requests need not wait for it."""
        core = self.core
        # A member that is only changing servers should get what waits for it.
        is_expected_back = (
            not self.is_client and address in core.member_list.addresses()
        )
        if address in core.remote.links and not is_expected_back:
            core.remote.drop(address, "is not connected to NATS")
            core.system.call_soon(core.requests.inquire, address)
