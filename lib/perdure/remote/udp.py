"""Frames as UDP datagrams, over IPv4."""

from collections import namedtuple

from perdure._io import READ
from perdure.remote.transport import RemoteError, Transport
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem

    # Each set of type stubs knows only one interpreter's modules.
    select: Any
    socket: Any
else:
    import select
    import socket

# A byte more than a frame can have, so that a longer datagram is not cut to fit.
_READ_BYTES = 1201
_SMALL_READ_BYTES = 256
_MAX_NAMES = 32
_FIRST_PAUSE_MS = 15_000
_LONGEST_PAUSE_MS = 960_000

# The unix port has C's structures where boards and CPython have (host, port).
_RAW_ADDRESSES = hasattr(socket, "sockaddr")
# A cached DNS result or None, when to look it up again, and the pause after that.
_Lookup = namedtuple("_Lookup", ("address", "due_ms", "pause_ms"))


class UdpTransport(Transport):
    """Listens at `host` and `port`. Peers' addresses are "host:port".

    A host's name is looked up only while `link_up()` is true.
    """

    def __init__(
        self, host: str, port: int, link_up: "Callable[[], object] | None" = None
    ) -> None:
        if type(port) is not int or not (1 if MICROPYTHON else 0) <= port < 65536:
            raise ValueError("a port is a number from 1 to 65535, not %r" % (port,))
        self.address = "%s:%d" % (host, port)
        self._link_up = link_up or _radio_is_up
        self._lookups: dict[str, _Lookup] = {}
        # The latest peer's address, as text and as the socket has it.
        self._last_address = ""
        self._last_native: Any = None

    def open(self, system: "ActorSystem") -> None:
        self._system = system
        host, port = self.address.rsplit(":", 1)
        sock = self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            own = _native(host, int(port))
            sock.bind(own)
        except OSError as error:
            sock.close()
            raise RemoteError(
                "cannot listen at %s: the port is in use, or the host is not this "
                "machine (%s)" % (self.address, error)
            )
        sock.setblocking(False)
        self.address = _as_text(own if MICROPYTHON else sock.getsockname())
        if MICROPYTHON:
            self._poller = select.poll()
            self._poller.register(sock, select.POLLIN)
        system.toolbox._wake_for(sock, READ)

    def close(self) -> None:
        self._system.toolbox._wake_for(self._socket, 0)
        self._socket.close()

    def resolve(self, address: str) -> "str | None":
        try:
            host, digits = address.split(":")
            port = int(digits)
            if not host or not 0 < port < 65536:
                raise ValueError
            if not host.strip("0123456789."):
                return _dotted(bytes(map(int, host.split("."))), port)
        except (ValueError, TypeError):
            raise RemoteError("%r is not an address like '10.0.0.7:4001'" % address)
        return self._look_up(address, host, port)

    def send(self, address: str, frame: bytes) -> None:
        if address != self._last_address:
            host, digits = address.split(":")
            port = int(digits)
            self._last_native = _native(host, port) if _RAW_ADDRESSES else (host, port)
            self._last_address = address
        self._socket.sendto(frame, self._last_native)

    def receive(self) -> "tuple[bytes, str] | None":
        if MICROPYTHON:
            # Polled first, since a read that finds nothing still takes 1.2 KB of heap.
            for _ in self._poller.ipoll(0):
                break
            else:
                return None
        try:
            frame, native = self._socket.recvfrom(_READ_BYTES)
        except OSError:
            return None
        except MemoryError:
            frame, native = self._read_in_fragmented_heap()
        if native != self._last_native:
            self._last_address, self._last_native = _as_text(native), native
        return frame, self._last_address

    def _read_in_fragmented_heap(self) -> "tuple[bytes, Any]":
        """Raises `MemoryError` if the frame is lost."""
        # The reserve is one block, and larger than any frame.
        self._system.shortage.spend_reserve()
        for size in _READ_BYTES, _SMALL_READ_BYTES:
            try:
                frame, native = self._socket.recvfrom(size)
            except (MemoryError, OSError):  # A read that failed may have taken it.
                continue
            if len(frame) != size:
                return frame, native
            break
        raise MemoryError("the heap was full")

    def _look_up(self, name: str, host: str, port: int) -> "str | None":
        """A DNS look-up blocks the whole board. So an answer is kept for as long as the
        peer is connected, and otherwise the name is looked up at intervals that
        double."""
        toolbox, lookups = self._system.toolbox, self._lookups
        lookup = lookups.get(name) or _Lookup(None, 0, _FIRST_PAUSE_MS)
        address: str | None = lookup.address
        due_ms, pause_ms = lookup.due_ms, lookup.pause_ms
        if address and self._system.remoting.is_connected(address):
            lookups[name] = _Lookup(address, due_ms, _FIRST_PAUSE_MS)
            return address
        if toolbox.now_ms() < due_ms or not self._link_up():
            return address
        try:
            address = _as_text(_native(host, port))
        except (OSError, UnicodeError, IndexError) as error:
            toolbox.log("cannot look up the host %r: %r" % (host, error))
        if name not in lookups and len(lookups) == _MAX_NAMES:
            lookups.popitem()
        longer_ms = min(2 * pause_ms, _LONGEST_PAUSE_MS)
        lookups[name] = _Lookup(address, toolbox.now_ms() + pause_ms, longer_ms)
        return address


def _native(host: str, port: int) -> "Any":
    """The address in the form that this interpreter's sockets take."""
    return socket.getaddrinfo(host, port, socket.AF_INET)[0][-1]


def _as_text(native: "Any") -> str:
    if _RAW_ADDRESSES:
        _, octets, port = socket.sockaddr(native)
        return _dotted(octets, port)
    host, port = native
    return "%s:%d" % (host, port)


def _dotted(octets: bytes, port: int) -> str:
    return "%d.%d.%d.%d:%d" % (tuple(octets) + (port,))


def _radio_is_up() -> bool:
    try:
        import network  # type: ignore[import-not-found,unused-ignore]

        radio: Any = network
        return bool(radio.WLAN(radio.STA_IF).isconnected())
    except (ImportError, AttributeError):
        return True  # There is no radio to ask.
