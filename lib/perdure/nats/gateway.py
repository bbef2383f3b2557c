"""A client's session. It knows one member, its gateway, which passes requests on."""

from perdure.nats.errors import JetStreamError, NoResponders
from perdure.nats.session import Session
from perdure.remote.frames import ID_BYTES, MIN_FRAME, OFFER, PROBE, unpack_header

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.membership import Member
    from perdure.future import Future
    from perdure.nats.client import NatsMessage
    from perdure.nats.jetstream import Steps
    from perdure.nats.provider import NatsProvider

_ANSWER_MS = 1000
_LONGEST_PAUSE_MS = 4000
_MAX_OUTRANKED = 16


class GatewaySession(Session):
    """Finds a gateway, and leaves the cluster if another node has this client's name.

    Two nodes at one address would break each other's links as fast as they can make
    them. So a client probes its own address, where any other node answers with an offer.
    """

    _is_searching = False

    def __init__(self, provider: "NatsProvider") -> None:
        super().__init__(provider)
        # An offer has to quote it, so that an old one does not count.
        self._probe_token = self.core.system.toolbox.random_bytes(ID_BYTES)
        # The boot ids of clients with this name that have probed too, and will leave.
        self._outranked: list[bytes] = []
        # Both the frames from this address to itself, and a member's "joined".
        own = provider._transport._own_subject("*")
        self._subscription = self.client.subscribe(own, self._check_name_conflict)
        # Bound once: on MicroPython, two bindings of a method can be unequal.
        self._on_connect = self._probe_own_address
        self.client.connect_listeners.append(self._on_connect)
        self._probe_own_address()  # Nothing is sent unless there is a connection.
        provider._router.gateway_session = self
        self.find_gateway()

    def stop(self, graceful: bool) -> "Future[Any] | None":
        self.provider._router.gateway_session = None
        self.client.unsubscribe(self._subscription)
        if self._on_connect in self.client.connect_listeners:
            self.client.connect_listeners.remove(self._on_connect)
        return super().stop(graceful)

    def find_gateway(self) -> None:
        """Called at the start, and when a request through the gateway is retried."""
        if not self._is_searching:
            # Deferred, since receiving a refusal has used half of a board's stack.
            self.core.system.call_with_retry(self.spawn, self._search)
            self._is_searching = True

    def _search(self) -> "Steps[None]":
        """Ask for a gateway. The server picks one member, which spreads the clients."""
        pause_ms = 25
        while self.running:
            try:
                subject = self.subject("gateway")
                answer = yield from self.client.request(subject, b"", None, _ANSWER_MS)
                member = self.unpack_lease(answer.data)
                if member is None:
                    raise ValueError("a member answered that has another cluster key")
                if self.running:
                    self._use_gateway(member)
                    self.report_trouble(None)
                    self.joined.set_result(None)
                break
            except NoResponders:
                name = self.core.config.cluster_name
                self.report_trouble(
                    NoResponders("no member of %r is connected" % name)
                    if self.client._has_jetstream
                    else JetStreamError("JetStream is off, so there is no member")
                )
            except Exception as error:
                self.report_trouble(error)
            pause_ms = min(2 * pause_ms, _LONGEST_PAUSE_MS)
            # With jitter, so that the clients do not all come back at the same moment.
            (jitter,) = self.core.system.toolbox.random_bytes(1)
            yield self.pause(pause_ms * (256 + jitter) // 512)
        self._is_searching = False

    def _use_gateway(self, member: "Member") -> None:
        if self.core.joined:
            # Not as a change of topology: the last gateway may be about to reply.
            self.core.member_list.members = {member.name: member}
            self.core.pid_cache.clear()
        else:
            self.report_members([member])

    def _probe_own_address(self) -> None:
        remote = self.core.remote
        remote.send_frame(remote.address, PROBE, self._probe_token)

    def _check_name_conflict(self, message: "NatsMessage") -> None:
        core, transport, frame = self.core, self.provider._transport, message.data
        remote = core.remote
        if message.subject == transport._own_subject("joined"):
            return self._probe_own_address()
        if len(frame) < MIN_FRAME or not remote.signer.is_genuine(frame):
            return  # Remoting gets it too, and counts it.
        header = unpack_header(frame)
        if header.boot_id == remote.boot_id or header.boot_id in self._outranked:
            return
        if header.kind == PROBE and header.boot_id < remote.boot_id:
            self._outranked = [header.boot_id] + self._outranked[: _MAX_OUTRANKED - 1]
        elif header.kind == OFFER and header.receiver_token == self._probe_token:
            name = core.config.member_name or remote.address
            why = "another node has the name %r" % name
            transport.close()
            if not self.fail_start(why):
                core.log("leaves, as " + why)
                core.system.call_soon(core.shutdown, False)  # Deferred, to save stack.
