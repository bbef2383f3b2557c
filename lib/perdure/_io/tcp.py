"""One TCP connection that never blocks, and that is made anew whenever it is lost."""

import builtins
import errno
import select
import socket
from binascii import unhexlify

from perdure._io import MICROPYTHON, READ, WRITE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    # Yields what it needs next: 0 for a line, n for n bytes, -n to have n discarded.
    Conversation = Generator[int, bytes, None]

_CONNECT_MS = 5000
# On a board, the TLS handshake's cryptography alone can take over `_CONNECT_MS`.
_HANDSHAKE_MS = 20_000
_LONGEST_BACKOFF_MS = 4000
_LONGEST_LINE = 4096

# Each set of type stubs knows only one interpreter's modules.
_builtins: "Any" = builtins
_select: "Any" = select
_socket: "Any" = socket


class Connection:
    """A protocol subclasses it, and supplies `converse`, `send_ping` and `on_lost`.

    It is a source of an actor system, which polls it. `outgoing` holds the writes that
    have not begun, and `has_heard` says that the server has spoken since the last ping.
    """

    connected = is_interrupt = False
    _socket: "Any" = None
    stream: "Any" = None  # The socket, or TLS on top of it.
    _conversation: "Any" = None
    _alarm: "Any" = None
    tls: "Any" = None
    # If set, no connection is attempted while `link_up()` is false.
    link_up: "Any" = None
    # What CPython raises where MicroPython returns None.
    would_block: "Any" = () if MICROPYTHON else _builtins.BlockingIOError
    _due = True
    has_heard = _in_handshake = is_closed = False
    _failures = _attempts = _events = unsent_bytes = _busy_polls = 0
    server_name = _logged_errors = ""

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

            self.tls = Tls(tls)
        self.system = system
        self._label = label
        self._servers = servers
        self._ping_ms = ping_ms
        # For each server, its addresses and when it may be looked up again.
        self._addresses: dict[tuple[str, int], tuple[Any, int]] = {}
        self._buffer = memoryview(bytearray(320 if MICROPYTHON else 16384))
        self._reset()
        system.add_source(self)
        system.on_shutdown(self.disconnect)
        system.poll_again()

    if TYPE_CHECKING:

        def converse(self) -> "Conversation":
            """Run the protocol on one connection. An exception closes the connection."""
            raise NotImplementedError

        def send_ping(self) -> None:
            """Write something that the server answers."""
            raise NotImplementedError

        def on_lost(self, error: Exception) -> None:
            """An attempt failed or a connection ended. Unsent writes were discarded."""
            raise NotImplementedError

    def is_busy(self) -> object:
        return False

    def subscribers(self) -> "list[Any]":
        return []

    def is_behind(self) -> bool:
        """Whether to apply backpressure. While true, input does not wake the system."""
        return False

    def start_tls(self) -> None:
        """Wrap the socket in TLS. The next reads and writes perform the handshake."""
        self._watch(0)
        self._in_handshake = True
        self._set_alarm(_HANDSHAKE_MS)
        self.stream = self.tls.wrap(self._socket, self._host)
        if not MICROPYTHON:
            # CPython's wrapper takes the socket over. MicroPython's has no file number,
            # so a sleep watches the socket beneath it.
            self._socket = self.stream
            self.would_block = self.tls.would_block
        self._watch(READ)

    def mark_established(self) -> None:
        """The server has accepted this client."""
        self.connected = True
        self._set_alarm(self._ping_ms)
        if self._logged_errors:
            self._logged_errors = ""
            self.system.toolbox.log(
                "%s at %s is back" % (self._label, self.server_name)
            )

    def write(self, data: bytes) -> None:
        """Queue `data`. The caller must limit `unsent_bytes`."""
        if not self.outgoing:
            # The next poll sends it, together with all else that this slice writes.
            self.system.poll_again()
        self.outgoing.append(data)
        self.unsent_bytes += len(data)

    def reconnect(self, error: Exception) -> None:
        """Give up this connection, and try the next server after a backoff."""
        self._reset()
        toolbox = self.system.toolbox
        rounds = self._failures // len(self._servers)
        backoff_ms = min(100 << min(rounds, 8), _LONGEST_BACKOFF_MS)
        # With jitter, or a fleet would come back all at once.
        self._set_alarm(backoff_ms - backoff_ms * toolbox.random_bytes(1)[0] // 512)
        self._failures += 1
        self._attempts += 1
        self.on_lost(error)
        text = "%s: %s" % (type(error).__name__, error)
        if text not in self._logged_errors and len(self._logged_errors) < 300:
            self._logged_errors += text
            toolbox.log("%s at %s: %s" % (self._label, self.server_name, text))

    def disconnect(self) -> None:
        """Close, and never reconnect. The system's shutdown calls this."""
        if not self.is_closed:
            self.is_closed = True
            self.system.remove_source(self)
            try:
                if self.connected:
                    self.flush_writes()
            except OSError:
                pass
            self._reset()
            self._set_alarm(0)
            self.on_lost(OSError("the client is closed"))

    def _reset(self) -> None:
        if self._socket:
            self._watch(0)
            self.stream.close()
            self._socket.close()
        self._socket = self.stream = self._conversation = None
        self.connected = self._in_handshake = False
        self.outgoing: list[bytes] = []
        self._sending: Any = b""
        # What has arrived of the next part. If its size is known it is allocated whole,
        # since growing it would fragment a board's heap.
        self._partial: Any = b""
        self.unsent_bytes = self._missing = self._need = 0

    def _watch(self, events: int) -> None:
        if events & READ and self.is_behind():
            events &= ~READ
        if events != self._events:
            self._events = events
            self.system.toolbox._wake_for(self._socket, events)

    def _set_alarm(self, ms: int) -> None:
        scheduler = self.system.scheduler
        scheduler.cancel(self._alarm)
        self._due = False
        self._alarm = scheduler.after(ms, Connection._on_alarm, self) if ms else None

    def _on_alarm(self) -> None:
        # `poll` reads before it acts on this: if this side was stalled, the server's
        # answer may be waiting in the socket.
        self._due = True

    def poll(self) -> object:
        """Called once a slice. True if the system should not sleep yet."""
        busy = self._due
        try:
            if self._socket and not self._conversation and self._is_connect_done():
                self._conversation = self.converse()
                self._need = next(self._conversation)
                busy = True
            if self._conversation and self.read_some():
                busy = self.has_heard = True
            if self._conversation:
                self.flush_writes()
            if self._due:
                self._on_deadline()
        except Exception as error:
            busy = True
            if not self.is_closed:
                self.reconnect(error)
        if not busy:
            self._busy_polls = 0
            return False
        # More input may wait. Each 64th busy poll returns false all the same, so that a
        # flood cannot keep `run_until_idle` from returning.
        self.system.notify()
        self._busy_polls = self._busy_polls + 1 & 63
        return self._busy_polls

    def _on_deadline(self) -> None:
        if not self._socket:
            self._connect()
        elif self.connected and self.has_heard:
            # The backoff is reset only here, after a ping interval, so that it still
            # grows for a server that accepts and then hangs up.
            self._failures = 0
            self.has_heard = False
            self._set_alarm(self._ping_ms)
            self.send_ping()
        else:
            raise OSError("the server does not answer")

    def _connect(self) -> None:
        rounds, at = divmod(self._attempts, len(self._servers))
        server = self._servers[at]
        self._host, port = server
        self.server_name = "%s:%d" % server
        if self.link_up and not self.link_up():
            # This keeps the backoff short, since `link_up` is cheap to call.
            self._failures = 2 * len(self._servers)
            raise OSError("the network is down")
        now_ms = self.system.toolbox.now_ms
        started_ms = now_ms()
        found, due_ms = self._addresses.get(server, ((), 0))
        if started_ms >= due_ms:
            try:
                found = _socket.getaddrinfo(self._host, port, 0, _socket.SOCK_STREAM)
            except OSError:
                pass
            # A DNS look-up blocks every actor, so it gets a twentieth of the time at
            # most.
            self._addresses[server] = found, started_ms + 20 * (now_ms() - started_ms)
        if not found:
            raise OSError("the host's name cannot be looked up")
        family, _, _, _, address = found[rounds % len(found)]
        sock = _socket.socket(family, _socket.SOCK_STREAM)
        self._socket = self.stream = sock
        sock.setblocking(False)
        self._watch(WRITE)
        self._set_alarm(_CONNECT_MS)
        # The unix port lacks the names IPPROTO_TCP and TCP_NODELAY.
        sock.setsockopt(6, getattr(socket, "TCP_NODELAY", 1), 1)
        try:
            sock.connect(address)
        except self.would_block:
            pass
        except OSError as error:
            if error.errno != errno.EINPROGRESS:
                raise

    def _is_connect_done(self) -> object:
        """True once connecting has ended. If it failed, the first read says why."""
        if not MICROPYTHON and not hasattr(_select, "poll"):  # Windows
            return any(_select.select((), [self._socket], [self._socket], 0))
        poller = _select.poll()
        poller.register(self._socket, WRITE)
        return poller.poll(0)

    def flush_writes(self) -> None:
        """Send as much as the socket takes now."""
        while self.unsent_bytes:
            # TLS needs a write that would have blocked to be repeated with the same
            # bytes.
            if not self._sending:
                queue = self.outgoing
                self._sending = memoryview(b"".join(queue) if queue[1:] else queue[0])
                self.outgoing = []
            try:
                stream = self.stream
                count = (stream.write if MICROPYTHON else stream.send)(self._sending)
            except self.would_block:
                break
            if not count:
                break
            self._in_handshake = False
            self.unsent_bytes -= count
            self._sending = self._sending[count:] or b""
        # During a handshake the socket is writable, but TLS is waiting to read.
        blocked = self.unsent_bytes and not self._in_handshake
        self._watch(READ | WRITE if blocked else READ)

    def read_some(self) -> bool:
        """Give the conversation what has arrived. False if nothing has."""
        stream, conversation, missing = self.stream, self._conversation, self._missing
        into: Any = memoryview(self._partial)[-missing:] if missing else self._buffer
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
        data = bytes(self._partial) if missing else self._partial + into[:count]
        self._partial = into = b""
        need, at = self._need, 0
        # The conversation may end the connection, or move it to TLS.
        while self.stream is stream:
            left = len(data) - at
            if need > 0:
                if left < need:
                    if left:
                        self._missing = need - left
                        self._partial = bytearray(need)
                        self._partial[:left] = data[at:]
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
                    self._partial = data[at:]
                    break
                part = data[at:end]
                at = end + 2
            need = conversation.send(part)
        self._need = need
        return True


def unescape(text: str, prefix: bytes) -> str:
    """Decode escapes such as "%2F": `prefix`, then a byte as two hex digits."""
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
    (plain_scheme, _), (secure_scheme, _) = plain, secure
    try:
        scheme, rest = url.split("://", 1) if "://" in url else (plain_scheme, url)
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
            user, password = login[:2]
            return host.strip("[]"), port, scheme == secure_scheme, user, password
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    # The URL is not quoted, since it may hold a password.
    raise ValueError(
        "a server's address looks like %s://host:%d or %s://host:%d" % (plain + secure)
    )
