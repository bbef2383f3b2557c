"""A Wi-Fi radio, and its network: the laptop's 127.0.0.1, a time server, and no more."""

import _thread
import errno
import io
import select
import socket
import sys

from . import clock, wire
from .hardware import module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_real: "Any" = socket
_MICROPYTHON = sys.implementation.name == "micropython"
_LOOPBACK = "127.0.0.1"
# Every name has this address, which is set aside for examples. Nothing is sent to it.
_ELSEWHERE = "192.0.2.1"
_NTP_PORT = 123
_NTP_EPOCH_MS = 2_208_988_800_000
# Below the ports that the laptop gives to outgoing connections.
_FIRST_PORT, _PORT_COUNT = 20_000, 10_000
# An advance waits so long for an answer, and then for more of it.
_ANSWER_MS, _MORE_MS = 250, 2
_STREAM_POLL, _STREAM_CLOSE, _STREAM_FILENO = 3, 4, 10

_is_on = _is_joining = False
_is_in_range = True
# Counts each loss of the link, which ends the connections made before it.
_losses = 0
_port_offset = 0
# The only network's name, in hex. Empty if there is one of every name.
_ssid = ""
_is_found = True


def _is_up() -> bool:
    return _is_on and _is_joining and _is_in_range and _is_found


def _change(is_on: bool, is_joining: bool, is_in_range: bool) -> None:
    global _is_on, _is_joining, _is_in_range, _losses
    if is_on and not _is_on:
        wire.report(wire.RADIO_ON)
    _is_on, _is_joining, _is_in_range = is_on, is_joining and is_on, is_in_range
    _losses += not _is_up()


def set_in_range(is_in_range: bool) -> None:
    _change(_is_on, _is_joining, is_in_range)


class WLAN:
    """The station. It joins at once, whatever the password."""

    IF_STA = 0

    def __init__(self, interface: int = 0) -> None:
        if interface:
            raise ValueError("the virtual board is no access point")

    def active(self, is_on: object = None) -> bool:
        if is_on is not None:
            _change(bool(is_on), _is_joining, _is_in_range)
        return _is_on

    def connect(self, ssid: str = "", *_: object, **__: object) -> None:
        global _is_found
        if not _is_on:
            raise OSError("the radio is off")
        _is_found = _ssid in ("", ssid.encode().hex())
        _change(True, True, _is_in_range)

    def disconnect(self) -> None:
        _change(_is_on, False, _is_in_range)

    def isconnected(self) -> bool:
        return _is_up()

    def status(self, what: "str | None" = None) -> int:
        if what == "rssi":
            return -60
        return 3 if _is_up() else -2 if _is_joining else 0

    def ifconfig(self) -> "tuple[str, str, str, str]":
        address = _LOOPBACK if _is_up() else "0.0.0.0"
        return address, "255.0.0.0", address, address


def _is_address(host: str) -> bool:
    parts = host.split(".")
    return len(parts) == 4 and all(each.isdigit() and int(each) < 256 for each in parts)


def _getaddrinfo(host: str, port: int, *args: "Any", **options: "Any") -> "Any":
    clock.expect_answer(_MORE_MS)
    if not host or host == "localhost":
        host = _LOOPBACK
    elif not _is_address(host):
        if not _is_up():
            raise OSError(-2)
        host = _ELSEWHERE
    return _real.getaddrinfo(host, port, *args, **options)


def _host_and_port(address: "Any") -> "tuple[str, int]":
    if isinstance(address, tuple):
        return _LOOPBACK if address[0] == "localhost" else address[0], address[1]
    family, octets, port = _real.sockaddr(address)[:3]
    return _real.inet_ntop(family, octets), port


def _local(port: int) -> "Any":
    return _real.getaddrinfo(_LOOPBACK, port)[0][-1]


def _bind_free_port(bind: "Any", wanted: int) -> int:
    """Mostly the same port at each boot, and another one for each board."""
    for attempt in range(100):
        port = _FIRST_PORT + (_port_offset + wanted + attempt) % _PORT_COUNT
        try:
            bind(_local(port))
            return port
        except OSError:
            pass
    raise OSError(errno.EADDRINUSE)


if TYPE_CHECKING:
    _Socket: Any
elif _MICROPYTHON:

    class _Socket(io.IOBase):
        """A subclass of MicroPython's own socket could not be polled."""

        def __init__(self, *args, accepted=None):
            self._socket = accepted or _real.socket(*args)

        def __getattr__(self, name):
            return getattr(self._socket, name)

        real = __getattr__

        def makefile(self, *_):
            return self

        def ioctl(self, request, flags):
            if request == _STREAM_POLL:
                poller = select.poll()
                poller.register(self._socket, flags)
                return sum(events for _, events in poller.poll(0))
            if request == _STREAM_CLOSE:
                return self._socket.close() or 0
            return self._socket.fileno() if request == _STREAM_FILENO else -1

else:

    class _Socket(_real.socket):
        def __init__(self, *args, accepted=None, **options):
            if accepted:
                options["fileno"] = accepted.detach()
            super().__init__(*args, **options)

        def real(self, name):
            return getattr(super(), name)


class Socket(_Socket):  # type: ignore[misc]
    # `_losses` when it connected.
    _made_at: "int | None" = None
    _is_client = False
    # The port that it is bound to on the board, and on the laptop.
    _ports = 0, 0
    # Where the time server's reply really comes from, and where it seems to.
    _time_server: "Any" = None, None

    def __init__(
        self,
        family: int = _real.AF_INET,
        type: int = _real.SOCK_STREAM,
        proto: int = 0,
        **options: "Any",
    ) -> None:
        if type == _real.SOCK_RAW:
            raise OSError(errno.EPERM)
        super().__init__(family, type, proto, **options)
        self._is_stream = type == _real.SOCK_STREAM

    def connect(self, address: "Any") -> None:
        host, port = _host_and_port(address)
        if not _is_up() or host != _LOOPBACK:
            raise OSError(errno.EHOSTUNREACH, "EHOSTUNREACH")
        self._made_at, self._is_client = _losses, True
        self.real("connect")(_local(port))

    def bind(self, address: "Any") -> None:
        port = _host_and_port(address)[1]
        if self._is_stream:
            self._ports = port, _bind_free_port(self.real("bind"), port)
        else:
            self.real("bind")(_local(port))

    def listen(self, *backlog: int) -> None:
        self.real("listen")(*backlog)
        wire.tell(wire.FORWARDED, *self._ports)

    def accept(self) -> "tuple[Socket, Any]":
        accepted, address = self.real("accept")()
        if not _is_up():
            accepted.close()
            raise OSError(errno.ECONNABORTED, "ECONNABORTED")
        connection = Socket(accepted=accepted)
        connection._made_at = _losses
        return connection, address

    def sendto(self, data: bytes, address: "Any") -> int:
        host, port = _host_and_port(address)
        if not _is_up():
            raise OSError(errno.EHOSTUNREACH, "EHOSTUNREACH")
        if port == _NTP_PORT:
            self._answer_with_time(data, address)
        elif host == _LOOPBACK:
            clock.expect_answer(_ANSWER_MS)
            self.real("sendto")(data, _local(port))
        return len(data)

    def recvfrom(self, size: int) -> "tuple[bytes, Any]":
        data, source = self.real("recvfrom")(size)
        clock.expect_answer(_MORE_MS)
        if not _is_up():
            raise OSError(errno.EAGAIN, "EAGAIN")
        port, address = self._time_server
        return data, address if _host_and_port(source)[1] == port else source

    def _answer_with_time(self, request: bytes, address: "Any") -> None:
        """As a server of stratum 1 (RFC 4330), through a socket so that it is polled."""
        ntp_time = ((clock.world_ms() + _NTP_EPOCH_MS) << 32) // 1000
        now = (ntp_time % (1 << 64)).to_bytes(8, "big")
        reply = b"\x24\x01" + bytes(14) + now + request[40:48] + now + now
        server = _real.socket(_real.AF_INET, _real.SOCK_DGRAM)
        try:
            port = _bind_free_port(server.bind, _NTP_PORT)
            self._time_server = port, address
            self.real("sendto")(b"?", _local(port))
            server.sendto(reply, server.recvfrom(1)[1])
        finally:
            server.close()


def _add_transfer(name: str, answer_ms: int) -> None:
    def transfer(self: Socket, *args: "Any") -> "Any":
        if self._made_at not in (None, _losses):
            raise OSError(errno.ECONNABORTED, "ECONNABORTED")
        result = self.real(name)(*args)
        if result:
            clock.expect_answer(answer_ms if self._is_client else _MORE_MS)
        return result

    if hasattr(_real.socket, name):
        setattr(Socket, name, transfer)


def _start_thread(*args: "Any") -> "Any":
    clock.expect_answer(_ANSWER_MS)  # A name is looked up in a thread.
    return _thread.start_new_thread(*args)


def install(chip_id: bytes, ssid: str) -> None:
    global _port_offset, _ssid
    _ssid = ssid
    _port_offset = int.from_bytes(chip_id, "big") % _PORT_COUNT
    for name in ("send", "sendall", "write"):
        _add_transfer(name, _ANSWER_MS)
    for name in ("read", "readinto", "readline", "recv", "recv_into"):
        _add_transfer(name, _MORE_MS)
    module("socket", socket, socket=Socket, getaddrinfo=_getaddrinfo)
    module("_thread", _thread, start_new_thread=_start_thread)
    module(
        "network",
        WLAN=WLAN,
        STA_IF=0,
        STAT_IDLE=0,
        STAT_GOT_IP=3,
        STAT_NO_AP_FOUND=-2,
        country=lambda code=None: "XX",
        hostname=lambda name=None: "virtual",
    )
