"""Gives a simulated board a settable clock, and a network with a router and a time server.

It takes the place of every socket that the device layer opens, so nothing is sent.
"""

import struct

# First, since imports that nest deeply overflow the stack.
import perdure.device.startup  # noqa: F401
from perdure._io.link import Link
from perdure.device import gateway, sntp
from support.simulated_machine import RunningBoard

WIFI = {"ssid": "farm", "password": "hunter22"}
START_MS = 1_782_907_200_437  # Noon on 1 July 2026, and a fraction of a second.
_TRIP_MS = 40


def ntp_time(time_ms):
    seconds, ms = divmod(time_ms, 1000)
    fraction = ((ms << 32) + 999) // 1000
    return struct.pack(">II", (seconds + 2_208_988_800) % (1 << 32), fraction)


class _TimeSocket:
    def __init__(self, board, system):
        self._board, self._system = board, system
        self._arrived = []
        board.open_sockets += 1

    def close(self):
        self._board.open_sockets -= 1

    def send(self, request, address):
        board = self._board
        assert len(request) == 48 and request[0] == 0x23
        board.requests.append((board.true_ms(), address))
        if board.passes():
            stamp = ntp_time(board.true_ms() + _TRIP_MS // 2 + board.server_error_ms)
            reply = b"\x24\x02" + bytes(22) + request[40:] + stamp + stamp
            for datagram in board.answer(reply, address):
                self._system.scheduler.after(_TRIP_MS, self._arrived.append, datagram)

    def receive(self, size):
        if self._arrived[1:]:
            self._system.poll_again()
        return self._arrived.pop(0) if self._arrived else None


class _Pings:
    """The socket module, and its one raw socket."""

    AF_INET, SOCK_RAW = 2, 3

    def __init__(self, board):
        self._board = board

    def socket(self, *kind):
        assert kind == (2, 3, 1)
        self._board.open_sockets += 1
        return self

    def setblocking(self, is_blocking):
        assert not is_blocking

    def close(self):
        self._board.open_sockets -= 1

    def sendto(self, request, address):
        assert (
            address[0] == "192.0.2.1" and sum(struct.unpack(">4H", request)) == 0xFFFF
        )
        is_answered = self._board.passes() and self._board.router_answers_pings
        self._reply = is_answered and bytes(24) + request[4:]

    def recv(self, size):
        if not self._reply:
            raise OSError(11)
        return self._reply


class BoardOnLan(RunningBoard):
    """`answer(reply, address)` gives the datagrams, with their sources, for a request."""

    server_error_ms = open_sockets = 0
    router_answers_pings = dns_answers = True

    def __init__(self, port, wifi=WIFI, **settings):
        super().__init__(port, wifi=wifi, **settings)
        self.radio.router = WIFI["ssid"], WIFI["password"]
        self.machine.RTC = lambda: self.time
        self.time.wrap_at_ms = 0
        self.answer = lambda reply, address: [(reply, address)]
        self.requests = []
        self.names_asked = []

    def true_ms(self):
        return START_MS + self.earlier_lives_ms + self.uptime_ms

    def passes(self):
        return self.radio.isconnected() and not self.radio.hung_for

    def start(self, lookup):
        """As the link's resolver."""
        self.names_asked.append(lookup.host)
        link = lookup.system.extension(Link)
        if not (self.passes() and self.dns_answers):
            link.note_silence()
            return lookup.fail("no answer")
        link.note_heard()
        if lookup.host.endswith(".invalid"):
            return lookup.fail("no such host")
        lookup.succeed(["192.0.2.11", "192.0.2.12"], 60_000)

    def __enter__(self):
        self._sockets = (
            sntp.DatagramSocket,
            sntp.to_native,
            sntp.from_native,
            gateway.socket,
        )
        sntp.DatagramSocket = lambda system: _TimeSocket(self, system)
        sntp.to_native, sntp.from_native = lambda *address: address, tuple
        gateway.socket, Link.resolver = _Pings(self), self
        return super().__enter__()

    def __exit__(self, *exception):
        sntp.DatagramSocket, sntp.to_native, sntp.from_native, gateway.socket = (
            self._sockets
        )
        Link.resolver = None
        super().__exit__(*exception)
