"""One TCP connection that never blocks, and that is made anew whenever it is lost."""

import errno
import select
from binascii import unhexlify

from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    # Yields what it needs next: 0 for a line, n for n bytes, -n to have n discarded.
    Conversation = Generator[int, bytes, None]

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_READ = const(1)
_WRITE = const(4)
_CONNECT_MS = const(5000)
_LONGEST_REST_MS = const(4000)
_LONGEST_LINE = const(4096)

# Each set of type stubs knows only one interpreter's sockets.
socket: "Any" = __import__("socket")


class Connection:
    """A protocol subclasses it, and supplies `converse`, `send_ping` and `on_lost`."""

    connected = is_interrupt = False
    _socket: "Any" = None
    stream: "Any" = None  # The socket, or TLS on top of it.
    _talk: "Any" = None
    _alarm: "Any" = None
    tls: "Any" = None
    start_tls: "Any"  # Set with `tls`, for the conversation to call.
    link_up: "Any" = None  # If set, there is no attempt while it returns false.
    # What CPython raises where MicroPython returns None.
    would_block: "Any" = () if MICROPYTHON else __import__("builtins").BlockingIOError
    _due = True
    _heard = _shaking_hands = is_closed = False
    _failures = _turn = _events = unsent_bytes = _busy_polls = 0
    server_name = _complaint = ""

    def __init__(
        self,
        system: "Any",
        label: str,
        servers: "list[tuple[str, int]]",
        tls: object,
        ping_ms: int,
    ) -> None:
        if tls:
            from perdure._io.tls import Tls

            self.tls = Tls(tls, self)
        self.system = system
        self._label = label
        self._servers = servers
        self._ping_ms = ping_ms
        # For each server, its addresses and when it may be looked up again.
        self._found: dict[tuple[str, int], tuple[Any, int]] = {}
        self._buffer = memoryview(bytearray(320 if MICROPYTHON else 16384))
        self._forget()
        system.add_source(self)
        system.on_shutdown(self.disconnect)
        system.call_soon(bool, None)

    if TYPE_CHECKING:

        def converse(self) -> "Conversation":
            """Speak over one connection. An exception ends it, and is the reason."""
            raise NotImplementedError

        def send_ping(self) -> None:
            """Write something that the server answers."""
            raise NotImplementedError

        def on_lost(self, error: Exception) -> None:
            """An attempt failed or a connection ended, with whatever was unsent."""
            raise NotImplementedError

    def is_busy(self) -> object:
        return False

    def subscribers(self) -> "list[Any]":
        return []

    def mark_established(self) -> None:
        """The server has accepted this client."""
        self.connected = True
        self._ring_in(self._ping_ms)
        if self._complaint:
            self._complaint = ""
            self.system.toolbox.log(
                "%s at %s is back" % (self._label, self.server_name)
            )

    def write(self, data: bytes) -> None:
        """The caller keeps `unsent_bytes` within its limit."""
        if not self._queue:
            # Only so that there is another slice. What one slice writes goes together.
            self.system.call_soon(bool, None)
        self._queue.append(data)
        self.unsent_bytes += len(data)

    def reconnect(self, error: Exception) -> None:
        """Give up this connection, and try the next server after a rest."""
        self._forget()
        toolbox = self.system.toolbox
        rounds = self._failures // len(self._servers)
        rest_ms = min(100 << min(rounds, 8), _LONGEST_REST_MS)
        # By chance, lest a fleet come back all at once.
        self._ring_in(rest_ms - rest_ms * toolbox.random_bytes(1)[0] // 512)
        self._failures += 1
        self._turn += 1
        self.on_lost(error)
        complaint = "%s: %s" % (type(error).__name__, error)
        if complaint not in self._complaint and len(self._complaint) < 300:
            self._complaint += complaint
            toolbox.log("%s at %s: %s" % (self._label, self.server_name, complaint))

    def disconnect(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self.system.remove_source(self)
            try:
                if self.connected:
                    self.flush_writes()
            except OSError:
                pass
            self._forget()
            self._ring_in(0)
            self.on_lost(OSError("the client is closed"))

    def _forget(self) -> None:
        if self._socket:
            self._watch(0)
            self.stream.close()
            self._socket.close()
        self._socket = self.stream = self._talk = None
        self.connected = self._shaking_hands = False
        self._queue: list[bytes] = []
        self._sending: Any = b""
        # What has come of the next part. One of known size has all its room at once,
        # since pieces would break up a board's heap.
        self._held: Any = b""
        self.unsent_bytes = self._missing = self._need = 0

    def _watch(self, events: int) -> None:
        if events != self._events:
            self._events = events
            self.system.toolbox._wake_for(self._socket, events)

    def _ring_in(self, ms: int) -> None:
        scheduler = self.system.scheduler
        if self._alarm:
            scheduler.cancel(self._alarm)
        self._due = False
        self._alarm = ms and scheduler.after(ms, Connection._ring, self)

    def _ring(self) -> None:
        # Acted on after the next read, since the silence may have been this side's.
        self._due = True

    def poll(self) -> object:
        """Called once a slice. True if the system should not rest yet."""
        busy = self._due
        try:
            if self._socket and not self._talk and self._has_answered():
                self._talk = self.converse()
                self._need = next(self._talk)
                busy = True
            if self._talk and self._read():
                busy = self._heard = True
            if self._talk:
                self.flush_writes()
            if self._due:
                self._on_time()
        except Exception as error:
            busy = True
            if not self.is_closed:
                self.reconnect(error)
        if not busy:
            self._busy_polls = 0
            return False
        # More may wait, but a flood must not keep `run_until_idle` from returning.
        self.system.notify()
        self._busy_polls = self._busy_polls + 1 & 63
        return self._busy_polls

    def _on_time(self) -> None:
        if not self._socket:
            self._dial()
        elif self.connected and self._heard:
            # Only now, so that a server which accepts and hangs up is not hammered.
            self._failures = 0
            self._heard = False
            self._ring_in(self._ping_ms)
            self.send_ping()
        else:
            raise OSError("the server does not answer")

    def _dial(self) -> None:
        rounds, at = divmod(self._turn, len(self._servers))
        server = self._server = self._servers[at]
        self.server_name = "%s:%d" % server
        if self.link_up and not self.link_up():
            self._failures = 2 * len(self._servers)  # Short rests: asking is cheap.
            raise OSError("the network is down")
        now_ms = self.system.toolbox.now_ms
        started_ms = now_ms()
        found, due_ms = self._found.get(server, ((), 0))
        if started_ms >= due_ms:
            try:
                found = socket.getaddrinfo(server[0], server[1], 0, socket.SOCK_STREAM)
            except OSError:
                pass
            # A look-up stalls every actor, so it gets a twentieth of the time at most.
            self._found[server] = found, started_ms + 20 * (now_ms() - started_ms)
        if not found:
            raise OSError("the host's name cannot be looked up")
        address = found[rounds % len(found)]
        sock = socket.socket(address[0], socket.SOCK_STREAM)
        self._socket = self.stream = sock
        sock.setblocking(False)
        self._watch(_WRITE)
        self._ring_in(_CONNECT_MS)
        # The unix port has no names for these two numbers.
        sock.setsockopt(6, getattr(socket, "TCP_NODELAY", 1), 1)
        try:
            sock.connect(address[-1])
        except self.would_block:
            pass
        except OSError as error:
            if error.errno != errno.EINPROGRESS:
                raise

    def _has_answered(self) -> object:
        """True once connecting has ended. If it failed, the first read says why."""
        chooser: Any = select
        if not MICROPYTHON and not hasattr(chooser, "poll"):  # Windows
            return any(chooser.select((), [self._socket], [self._socket], 0))
        poller = chooser.poll()
        poller.register(self._socket, _WRITE)
        return poller.poll(0)

    def flush_writes(self) -> None:
        while self.unsent_bytes:
            # TLS needs a write that it put off to be repeated with the same bytes.
            if not self._sending:
                queue = self._queue
                self._sending = memoryview(b"".join(queue) if queue[1:] else queue[0])
                self._queue = []
            try:
                stream = self.stream
                count = (stream.write if MICROPYTHON else stream.send)(self._sending)
            except self.would_block:
                break
            if not count:
                break
            self._shaking_hands = False
            self.unsent_bytes -= count
            self._sending = self._sending[count:] or b""
        # A handshake waits for the server, though the socket could be written.
        blocked = self.unsent_bytes and not self._shaking_hands
        self._watch(_READ | _WRITE if blocked else _READ)

    def _read(self) -> bool:
        stream, talk, missing = self.stream, self._talk, self._missing
        into: Any = memoryview(self._held)[-missing:] if missing else self._buffer
        try:
            count = (stream.readinto if MICROPYTHON else stream.recv_into)(into)
        except self.would_block:
            return False
        if count is None:
            return False
        if not count:
            raise OSError("the server closed the connection")
        if missing:
            self._missing -= count
            if count < missing:
                return True
        data = bytes(self._held) if missing else self._held + into[:count]
        self._held = into = b""
        need, at = self._need, 0
        # The conversation may end the connection, or move it to TLS.
        while self.stream is stream:
            left = len(data) - at
            if need > 0:
                if left < need:
                    if left:
                        self._missing = need - left
                        self._held = bytearray(need)
                        self._held[:left] = data[at:]
                    break
                part = data if missing else data[at : at + need]
                at += need
            elif need:
                if left < -need:
                    need += left
                    break
                part = b""
                at -= need
            else:
                end = data.find(b"\r\n", at)
                if end < 0:
                    if left > _LONGEST_LINE:
                        raise OSError("the server sent an endless line")
                    self._held = data[at:]
                    break
                part = data[at:end]
                at = end + 2
            need = talk.send(part)
        self._need = need
        return True


def unescape(text: str, prefix: bytes) -> str:
    """Each `prefix` with the two hex digits after it stands for one byte."""
    parts = text.encode().split(prefix)
    data = parts.pop(0)
    for part in parts:
        data += unhexlify(part[:2] or b"?") + part[2:]
    return data.decode()


def parse_url(
    url: str, plain: "tuple[str, int]", secure: "tuple[str, int]"
) -> "tuple[str, int, bool, str | None, str | None]":
    """Host, port, whether TLS is asked for, user and password. `plain` and `secure`
    are each a scheme and its usual port."""
    try:
        scheme, rest = url.split("://", 1) if "://" in url else (plain[0], url)
        port = dict((plain, secure))[scheme]
        parts = rest.rsplit("@", 1)
        host = parts.pop().rstrip("/")
        if ":" in host and host[-1] != "]":
            host, digits = host.rsplit(":", 1)
            port = int(digits)
        login: list[Any] = []
        for part in parts[0].split(":", 1) if parts else ():
            login.append(unescape(part, b"%"))
        login += None, None
        if min(host) > " " and "/" not in host and 0 < port < 65536:
            return host.strip("[]"), port, scheme == secure[0], login[0], login[1]
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    # It is not quoted, since it may hold a password.
    raise ValueError(
        "a server's address looks like %s://host:%d or %s://host:%d" % (plain + secure)
    )
