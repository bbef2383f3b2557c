"""Frames as UDP datagrams, over IPv4."""

import select

from perdure.remote.contracts import RemoteError, Transport
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem
    from perdure.remote.names import Names

# Each set of type stubs knows only one interpreter's sockets.
socket: "Any" = __import__("socket")
# The unix port has C's structures where boards and CPython have (host, port).
_RAW_ADDRESSES = hasattr(socket, "sockaddr")


class UdpTransport(Transport):
    """Listens at `host` and `port`. Peers' addresses are "host:port".

    A host's name is looked up only while `link_up()` is true.
    """

    _names: "Names | None" = None

    def __init__(
        self, host: str, port: int, link_up: "Callable[[], object] | None" = None
    ) -> None:
        if type(port) is not int or not MICROPYTHON <= port < 65536:
            raise ValueError("a port is a number from 1 to 65535, not %r" % (port,))
        self.address = "%s:%d" % (host, port)
        self._link_up = link_up
        # Each address as the socket spells it, and the other way round.
        self._spellings: dict[Any, Any] = {}

    def open(self, system: "ActorSystem") -> None:
        self._system = system
        host, port = self.address.rsplit(":", 1)
        sock = self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            own = socket.getaddrinfo(host, int(port), socket.AF_INET)[0][-1]
            sock.bind(own)
        except OSError as error:
            sock.close()
            raise RemoteError(
                "cannot listen at %s: the port is in use, or the host is not this "
                "machine (%s)" % (self.address, error)
            )
        sock.setblocking(False)
        self.address = spell(own if MICROPYTHON else sock.getsockname())
        if MICROPYTHON:
            self._poller: Any = select.poll()
            self._poller.register(sock, select.POLLIN)
        system.toolbox._wake_for(sock, 1)

    def close(self) -> None:
        self._system.toolbox._wake_for(self._socket, 0)
        self._socket.close()

    def resolve(self, address: str) -> "str | None":
        host, _, port = address.rpartition(":")
        if not host or not port.isdigit() or not 0 < int(port) < 65536:
            raise RemoteError("%r is not an address like '10.0.0.7:4001'" % address)
        numbers = [int(x) for x in host.split(".") if x.isdigit() and int(x) < 256]
        if len(numbers) == 4 == len(host.split(".")):
            return "%d.%d.%d.%d:%d" % tuple(numbers + [int(port)])
        from perdure.remote.names import Names

        self._names = self._names or Names(self._system, self._link_up)
        return self._names.resolve(host, int(port))

    def send(self, address: str, frame: bytes) -> None:
        native = self._spellings.get(address)
        if native is None:
            host, port = address.split(":")
            native = host, int(port)
            if _RAW_ADDRESSES:
                native = socket.getaddrinfo(*native)[0][-1]
            self._remember(address, native)
        self._socket.sendto(frame, native)

    def receive(self) -> "tuple[bytes, str] | None":
        if MICROPYTHON:
            # Asked first, since a read that finds nothing still takes 1.2 KB of heap.
            for _ in self._poller.ipoll(0):
                break
            else:
                return None
        try:
            # A byte more than a frame can have, so that a longer one shows.
            frame, native = self._socket.recvfrom(1201)
        except OSError:
            return None
        if _RAW_ADDRESSES:
            native = bytes(native)
        address = self._spellings.get(native)
        return frame, address or self._remember(native, spell(native))

    def _remember(self, key: object, value: "Any") -> "Any":
        if len(self._spellings) == 6:
            self._spellings.clear()
        self._spellings[key] = value
        return value


def spell(native: "Any") -> str:
    if _RAW_ADDRESSES:
        _, host, port = socket.sockaddr(native)
        return "%d.%d.%d.%d:%d" % (tuple(host) + (port,))
    return "%s:%d" % (native[0], native[1])
