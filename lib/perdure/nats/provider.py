"""A cluster's membership from JetStream, in place of gossip; see docs/nats.md."""

from perdure.cluster.config import HEAP_KIB
from perdure.cluster.membership import ClusterProvider
from perdure.nats.routing import Router
from perdure.nats.transport import NatsTransport
from perdure.remote.extension import DEFAULT_MAX_PEERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore
    from perdure.future import Future
    from perdure.nats.client import NatsClient
    from perdure.nats.session import Session


class NatsProvider(ClusterProvider):
    """Needs a `NatsTransport`. `replicas` applies if it has to make the buckets.

    With `keep_trying`, a start never fails for want of a server, as with `boot()`.
    """

    clients_host_homed_kinds = True
    # The latest error in joining or in renewing the lease, until that succeeds.
    trouble: "Exception | None" = None
    _lease_ms = 20_000
    _session: "Session"
    _transport: NatsTransport

    def __init__(
        self, client: "NatsClient", replicas: int = 1, keep_trying: bool = False
    ) -> None:
        if type(replicas) is not int or not 1 <= replicas <= 5:
            raise ValueError("replicas is from 1 to 5, not %r" % (replicas,))
        self._client = client
        self._replicas = replicas
        self._keep_trying = keep_trying

    def create_identity_lookup(self, core: "ClusterCore") -> Router:
        self._router = Router(core)
        return self._router

    # A node is a member or a client, and loads only the code for that.
    def start_member(self) -> "Future[None]":
        from perdure.nats.membership import Membership

        self._prepare()
        self._session = Membership(self, self.core.member)
        return self._session.joined

    def start_client(self) -> "Future[None]":
        from perdure.nats.gateway import GatewaySession

        self._prepare()
        self._session = GatewaySession(self)
        return self._session.joined

    def follow_all_members(self) -> "Future[None]":
        """Make a started client read every lease, where it would know only one member.
        The future completes once it has found some."""
        from perdure.nats.membership import Membership

        self._session.stop(True)
        self._session = Membership(self, None)
        return self._session.joined

    def shutdown(self, graceful: bool) -> "Future[Any] | None":
        # One that never joined has hosted nothing, so its lease can go at once.
        return self._session.stop(graceful or not self.core.joined)

    def _prepare(self) -> None:
        core = self.core
        remote, name = core.remote, core.config.member_name
        transport = remote.transport
        if not isinstance(transport, NatsTransport):
            raise ValueError("NatsProvider needs remoting over a NatsTransport")
        if (core.member or core.config.kinds) and name:
            if transport.resolve(name) != remote.address:
                raise ValueError("give NatsTransport the member_name, %r" % name)
        self._transport, self.trouble = transport, None
        transport._on_no_responders = self._router.on_no_responders
        transport.open(core.system)  # A name conflict may have closed it.
        # These limits are sized for gossip. A member here may serve a thousand clients.
        if remote.max_peers == DEFAULT_MAX_PEERS:
            remote.max_peers = max(DEFAULT_MAX_PEERS, HEAP_KIB // 4)
        remote.max_offers = max(remote.max_offers, remote.max_peers // 2)
        core.max_topic_nodes = max(core.max_topic_nodes, core.config.max_requests)
