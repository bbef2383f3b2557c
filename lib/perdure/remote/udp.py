"""Frames as UDP datagrams, over IPv4."""

import sys
import time

from perdure._io.address import from_native, to_native
from perdure._io.datagram import DatagramSocket
from perdure._io.link import ipv4_address, link_of
from perdure.remote.transport import RemoteError, Transport
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem

    # Each set of type stubs knows only one interpreter's modules.
    socket: Any
else:
    import socket

# A byte more than a frame can have, so that a longer datagram is not cut to fit.
_READ_BYTES = 1201
_SMALL_READ_BYTES = 256
_SILENCE_MS = 5000
# An RP2's lwIP cannot reach its own address, and would ask the network for it.
_HAS_LOOPBACK = sys.platform != "rp2"

_MAX_NAMES = 32
_FIRST_PAUSE_MS = 2000
_LONGEST_PAUSE_MS = 64_000
# New names are waited for in steps of 10 ms, and for this many steps in any second.
_WAIT_STEPS = 8


class _Name:
    """A peer's "host:port": its last address, and when to look it up again."""

    address: "str | None" = None
    lookup: "Any" = None
    due_ms = 0
    pause_ms = _FIRST_PAUSE_MS


class UdpTransport(Transport):
    """Listens at `host` and `port`. Peers' addresses are "host:port".

    A host's name is looked up only while the network is up, and `link_up()` is true.
    """

    # A frame that this node has sent to itself, where the stack has no loopback.
    _echo: "tuple[bytes, str] | None" = None
    _own_address = ""
    _is_listening = _has_heard = False
    _wait_steps = _waited_ms = 0

    def __init__(
        self, host: str, port: int, link_up: "Callable[[], object] | None" = None
    ) -> None:
        if type(port) is not int or not (1 if MICROPYTHON else 0) <= port < 65536:
            raise ValueError("a port is a number from 1 to 65535, not %r" % (port,))
        self.address = "%s:%d" % (host, port)
        self._link_up = link_up
        self._names: dict[str, _Name] = {}
        # The latest peer's address, as text and as the socket has it.
        self._last_address = ""
        self._last_native: Any = None

    def open(self, system: "ActorSystem") -> None:
        self._system = system
        self.link = link_of(system)
        host, port = self.address.rsplit(":", 1)
        try:
            own = socket.getaddrinfo(host, int(port), socket.AF_INET)[0][-1]
            self._socket = DatagramSocket(system, own)
        except OSError as error:
            raise RemoteError(
                "cannot listen at %s: the port is in use, or the host is not this "
                "machine (%s)" % (self.address, error)
            )
        own = own if MICROPYTHON else self._socket.socket.getsockname()
        host, self._port = from_native(own)
        self.address = "%s:%d" % (host, self._port)
        self.link.listeners.append(self._learn_own_address)

    def _learn_own_address(self) -> None:
        if not _HAS_LOOPBACK:
            self._own_address = "%s:%d" % (self.link.address or _station(), self._port)

    def close(self) -> None:
        self._socket.close()

    def resolve(self, address: str) -> "str | None":
        try:
            host, digits = address.split(":")
            port = int(digits)
            numbers = ipv4_address(host)
            if not (numbers or host.strip("0123456789.")) or not 0 < port < 65536:
                raise ValueError
        except (ValueError, TypeError):
            raise RemoteError("%r is not an address like '10.0.0.7:4001'" % address)
        self._learn_own_address()
        if numbers:
            return "%s:%d" % (numbers, port)
        return self._look_up(address, host, port)

    def send(self, address: str, frame: bytes) -> None:
        if address == self._own_address:
            self._echo = bytes(frame), address
            return self._system.notify()
        if address != self._last_address:
            host, digits = address.split(":")
            self._last_native = to_native(host, int(digits))
            self._last_address = address
        if not self._is_listening:
            self._system.scheduler.after(_SILENCE_MS, UdpTransport._check_heard, self)
            self._is_listening, self._has_heard = True, False
        try:
            self._socket.send(frame, self._last_native)
        except OSError:
            if self.link.is_up:  # Otherwise the loss is no news.
                raise

    def _check_heard(self) -> None:
        self._is_listening = False
        if not self._has_heard:
            self.link.note_silence()

    def receive(self) -> "tuple[bytes, str] | None":
        if self._echo:
            echo, self._echo = self._echo, None
            return echo
        try:
            received = self._socket.receive(_READ_BYTES)
        except MemoryError:
            received = self._read_in_fragmented_heap()
        if not received:
            return None
        frame, native = received
        self._has_heard = True
        self.link.note_heard()
        if native != self._last_native:
            self._last_address = "%s:%d" % from_native(native)
            self._last_native = native
        return frame, self._last_address

    def _read_in_fragmented_heap(self) -> "tuple[bytes, Any]":
        """Raises `MemoryError` if the frame is lost."""
        # The reserve is one block, and larger than any frame.
        self._system.shortage.spend_reserve()
        for size in _READ_BYTES, _SMALL_READ_BYTES:
            try:
                received = self._socket.receive(size)
            except MemoryError:
                continue
            # A read that failed may have taken it.
            if received and len(received[0]) != size:
                return received
            break
        raise MemoryError("the heap was full")

    def _look_up(self, text: str, host: str, port: int) -> "str | None":
        """An answer is kept for as long as the peer is connected. Otherwise the name is
        looked up again, at intervals that double."""
        toolbox, names = self._system.toolbox, self._names
        if text not in names:
            if len(names) == _MAX_NAMES:
                names.popitem()
            names[text] = _Name()
        name = names[text]
        if name.address and self._system.remoting.is_connected(name.address):
            name.pause_ms = _FIRST_PAUSE_MS
        elif not name.lookup and toolbox.now_ms() >= name.due_ms and self.link.is_up:
            if not self._link_up or self._link_up():
                name.lookup = self.link.look_up(host)
                if not name.due_ms:
                    self._wait_briefly(name.lookup)
        lookup = name.lookup
        if lookup and lookup.done():
            found = [] if lookup.exception() else lookup.poll()
            found = [each for each in found if ":" not in each]
            if found:
                name.address = "%s:%d" % (found[0], port)
            elif name.pause_ms == _FIRST_PAUSE_MS:
                toolbox.log(str(lookup.exception() or "%r has no IPv4 address" % host))
            name.lookup, name.due_ms = None, toolbox.now_ms() + name.pause_ms
            name.pause_ms = min(2 * name.pause_ms, _LONGEST_PAUSE_MS)
        return name.address

    def _wait_briefly(self, lookup: "Any") -> None:
        """So that the first message to a name is not refused, if DNS is well."""
        now_ms = self._system.toolbox.now_ms()
        if now_ms - self._waited_ms > 1000:
            self._wait_steps = 0
        while not lookup.done() and self._wait_steps < _WAIT_STEPS:
            self._wait_steps, self._waited_ms = self._wait_steps + 1, now_ms
            time.sleep(0.01)
            self.link.resolver.poll()


def _station() -> object:
    """The address of a Wi-Fi station that the app has joined by itself."""
    try:
        import network  # type: ignore[import-not-found,unused-ignore]

        radio: Any = network
        return radio.WLAN(radio.STA_IF).ifconfig()[0]
    except (ImportError, AttributeError):
        return None  # There is no radio to ask.
