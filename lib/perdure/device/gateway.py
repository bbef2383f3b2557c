"""Pings the router, to tell a dead link from a dead server."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure._io.link import Link

    socket: Any
else:
    import socket

_ICMP = 1
# An echo request (RFC 792): type, code, checksum, identifier "Pd" and sequence number.
_REQUEST = b"\x08\0\xa7\x9bPd\0\0"
_NO_HOST = "probe.invalid"
_CHECKS_PER_PING = 20
_CHECKS_PER_PING_IN_SILENCE = 5


class GatewayProbe:
    """It reports to the link what it hears. Call `check` each second while joined.

    The pings also keep an idle link alive, which a Pico W otherwise loses.
    """

    _socket: "Any" = None
    _checks = 0
    # Some routers never answer a ping, and their silence means nothing.
    _has_answered = False

    def __init__(self, link: "Link") -> None:
        self._link = link
        # The unix port's sockets are a laptop's, whatever radio a test has made up.
        self._is_on_board = not hasattr(socket, "sockaddr")
        if self._is_on_board:
            link.prepare_for(_NO_HOST)

    def check(self, gateway: str) -> None:
        if not self._is_on_board:
            return
        pace = _CHECKS_PER_PING_IN_SILENCE if self._link.silences else _CHECKS_PER_PING
        self._checks = (self._checks + 1) % _CHECKS_PER_PING
        try:
            if self._socket:
                self._take_reply()
            elif self._checks % pace == 1:
                # Open for only a second, since on an RP2 it swallows others' pings.
                self._socket = socket.socket(socket.AF_INET, socket.SOCK_RAW, _ICMP)
                self._socket.setblocking(False)
                self._socket.sendto(_REQUEST, (gateway, 0))
        except OSError:
            pass  # The next check finds no reply.

    def ping_at_next_check(self) -> None:
        self._checks = 0

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def _take_reply(self) -> None:
        link = self._link
        try:
            # Anything that arrives shows that the link works. It begins with IP's header.
            self._has_answered |= self._socket.recv(28)[24:26] == _REQUEST[4:6]
            link.note_heard()
        except OSError:
            if self._has_answered:
                link.note_silence()
            if link.silences:
                link.look_up(_NO_HOST)  # A DNS server's "no" is heard too.
        finally:
            self.close()
