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
    # The latest peer's address, as text and as the socket has it.
    _last: "tuple[str, Any]" = ("", None)

    def __init__(
        self, host: str, port: int, link_up: "Callable[[], object] | None" = None
    ) -> None:
        if type(port) is not int or not (1 if MICROPYTHON else 0) <= port < 65536:
            raise ValueError("a port is a number from 1 to 65535, not %r" % (port,))
        self.address = "%s:%d" % (host, port)
        self.link_up = link_up

    def open(self, system: "ActorSystem") -> None:
        self.system = system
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
        self.system.toolbox._wake_for(self._socket, 0)
        self._socket.close()

    def resolve(self, address: str) -> "str | None":
        try:
            host, digits = address.split(":")
            port = int(digits)
            if not host or not 0 < port < 65536:
                raise ValueError
            if not host.strip("0123456789."):
                return (
                    "%d.%d.%d.%d" % tuple(bytes(map(int, host.split("."))))
                    + ":%d" % port
                )
        except (ValueError, TypeError):
            raise RemoteError("%r is not an address like '10.0.0.7:4001'" % address)
        from perdure.remote.names import Names

        self._names = self._names or Names(self.system, self.link_up)
        return self._names.resolve(host, port)

    def send(self, address: str, frame: bytes) -> None:
        if address != self._last[0]:
            host, port = address.split(":")
            native = host, int(port)
            if _RAW_ADDRESSES:
                native = socket.getaddrinfo(*native)[0][-1]
            self._last = address, native
        self._socket.sendto(frame, self._last[1])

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
        except MemoryError:
            # A fragmented heap still has room for a small frame. A large one is lost.
            frame, native = self._socket.recvfrom(256)
            if len(frame) == 256:
                raise
        if native != self._last[1]:
            self._last = spell(native), native
        return frame, self._last[0]


def spell(native: "Any") -> str:
    if _RAW_ADDRESSES:
        _, host, port = socket.sockaddr(native)
        return "%d.%d.%d.%d:%d" % (tuple(host) + (port,))
    return "%s:%d" % (native[0], native[1])
