"""How a client finds out that another node has its name, and gives way.

Two nodes at one address would break each other's links as fast as they can make them.
So a client dials its own address, which any node there answers as it would a stranger.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.nats.client import NatsMessage
    from perdure.nats.provider import Session

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_OFFER = const(0)
_PROBE = const(1)
_MAX_OUTRANKED = const(16)


class NameCheck:
    def __init__(self, session: "Session") -> None:
        core, client = session.core, session.client
        self._core, self._client, self._joined = core, client, session.joined
        # An answer quotes it, so none can be an old one.
        self._token = core.system.toolbox.random_bytes(8)
        # The boot ids of namesakes that have dialled too, and will give way to this one.
        self._outranked: list[bytes] = []
        # Both the frames from this address to itself, and a member's notice.
        own = core.remote.transport._own_subject("*")
        self._subscription = client.subscribe(own, self._hear)
        self._call = self.call  # On MicroPython, two bound methods can be unequal.
        client._on_connect.append(self._call)
        self.call()  # Nothing is sent unless there is a connection already.

    def stop(self) -> None:
        self._client.unsubscribe(self._subscription)
        calls = self._client._on_connect
        if self._call in calls:
            calls.remove(self._call)

    def call(self) -> None:
        remote = self._core.remote
        remote.send_frame(remote.address, _PROBE, self._token)

    def _hear(self, message: "NatsMessage") -> None:
        core, frame = self._core, message.data
        remote, boot_id = core.remote, frame[2:10]
        if message.subject == remote.transport._own_subject("joined"):
            return self.call()
        if len(frame) < 50 or boot_id == remote.boot_id:
            return
        if not remote.signer.is_genuine(frame):
            return  # Remoting has it too, and counts it.
        if boot_id in self._outranked:
            return
        if frame[1] == _PROBE and boot_id < remote.boot_id:
            self._outranked = [boot_id] + self._outranked[: _MAX_OUTRANKED - 1]
        elif frame[1] == _OFFER and frame[18:26] == self._token:
            name = core.config.member_name or remote.address
            why = "another node has the name %r" % name
            remote.transport.close()
            if not self._joined.set_exception(ValueError(why)):
                core.log("leaves, as " + why)
                core.system.call_soon(core.shutdown, False)  # With the whole stack.
