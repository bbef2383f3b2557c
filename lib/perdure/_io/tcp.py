"""One TCP connection that never blocks, and that is made anew whenever it is lost."""

import builtins
import errno
import select
import socket
import sys
from binascii import unhexlify

from perdure._io import MICROPYTHON, READ, WRITE
from perdure._io.address import to_native
from perdure._io.link import link_of
from perdure._io.sleep import HAS_INTERRUPTS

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
# Writes are joined up to this size. On an RP2 that is one segment, with TLS too.
_BATCH_BYTES = 700 if MICROPYTHON else 1 << 20
# A healthy boot has set the clock this long after the link came up.
_CLOCK_PATIENCE_MS = 3000
_RECHECK_MS = 250
_HEAP_RETRY_MS = 50

_NO_ANSWER = "the server does not answer"

# Each set of type stubs knows only one interpreter's modules.
_builtins: "Any" = builtins
_select: "Any" = select
_socket: "Any" = socket


class Connection:
    """A protocol subclasses it, and supplies `converse`, `ping_packet` and `on_lost`.

    It is a source of an actor system, which polls it. `outgoing` holds the writes that
    have not begun, `pings` counts the unanswered pings, and `has_heard` says that the
    server has spoken since the last one that checked on it.
    """

    connected = is_interrupt = False
    _socket: "Any" = None
    stream: "Any" = None  # The socket, or TLS on top of it.
    _conversation: "Any" = None
    _alarm: "Any" = None
    _lookup: "Any" = None
    _window: "Any" = None
    _write_timeout: "Any" = None
    tls: "Any" = None
    # What the server answers once it has read all before it; see `note_pong`.
    ping_packet = b""
    # If set, no connection is attempted while `link_up()` is false.
    link_up: "Any" = None
    # If set, it is called in place of `socket.socket`.
    new_socket: "Any" = None
    # What CPython raises where MicroPython returns None.
    would_block: "Any" = () if MICROPYTHON else _builtins.BlockingIOError
    _due = has_heard = _in_handshake = is_closed = False
    # The latest attempt was put off, for want of the network or the time.
    is_put_off = False
    _failures = _attempts = _events = unsent_bytes = _busy_polls = _clock_waited_ms = 0
    server_name = _logged_errors = ""

    def __init__(
        self,
        system: "Any",
        label: str,
        servers: "list[tuple[str, int]]",
        tls: object,
        ping_ms: int,
    ) -> None:
        # What the connection will need is loaded now, while the heap is in one piece.
        if tls:
            from perdure._io.tls import Tls

            self.tls = Tls(tls, system)
        if sys.platform == "rp2":
            from perdure._io.lwip import SendWindow, WriteTimeout

            self._window, self._write_timeout = SendWindow(), WriteTimeout()
        self.link = link_of(system)
        for host, _ in servers:
            self.link.prepare_for(host)
        self._listener = self._try_now
        self.link.listeners.append(self._listener)
        self.system = system
        self._label = label
        self._servers = servers
        self._ping_ms = ping_ms
        self._buffer = memoryview(bytearray(320 if MICROPYTHON else 16384))
        self._reset()
        system.add_source(self)
        system.on_shutdown(self.disconnect)
        system.call_with_retry(Connection._begin_after_starts, self)

    if TYPE_CHECKING:

        def converse(self) -> "Conversation":
            """Run the protocol on one connection. An exception closes the connection."""
            raise NotImplementedError

        def on_lost(self, error: Exception) -> None:
            """An attempt failed or a connection ended. Unsent writes were discarded."""
            raise NotImplementedError

    def is_busy(self) -> object:
        return False

    def subscribers(self) -> "list[Any]":
        return []

    def is_reached(self) -> object:
        """Whether TCP has connected, even if the server has yet to accept this client."""
        return self._conversation

    def is_behind(self) -> bool:
        """Whether to apply backpressure. While true, input does not wake the system."""
        return False

    def send_ping(self) -> None:
        """Called once a ping interval."""
        self.write(self.ping_packet)

    def note_pong(self) -> None:
        """The server has answered the oldest `ping_packet`."""
        if self.pings:
            self.pings -= 1
            if self._window:
                self._window.confirm()

    def on_silence(self) -> None:
        """The alarm has rung, and the server has not said what it should have."""
        if self.lacks_heap:
            raise MemoryError("the heap has no block for %d bytes" % self._need)
        raise OSError(_NO_ANSWER)

    def start_tls(self) -> None:
        """Wrap the socket in TLS. The handshake begins with the next write."""
        self._watch(0)
        self._in_handshake = True
        self.set_alarm(_HANDSHAKE_MS)
        self.stream = self.tls.wrap(self.stream, self._host)
        if not MICROPYTHON:
            # CPython's wrapper takes the socket over. MicroPython's has no file number,
            # so a sleep watches the socket beneath it.
            self._socket = self.stream
            self.would_block = self.tls.would_block
        self._watch(READ)

    def mark_established(self) -> None:
        """The server has accepted this client."""
        self.connected = True
        if self.tls:
            self.tls.on_established()
        self.set_alarm(self._ping_ms)
        if self._logged_errors:
            self._logged_errors = ""
            self.system.toolbox.log(
                "%s at %s is back" % (self._label, self.server_name)
            )

    def write(self, data: bytes, payload: bytes = b"") -> None:
        """Queue one packet: `data`, then `payload`, which is not copied if it is large.
        The caller must limit `unsent_bytes`."""
        if not self.outgoing:
            # The next poll sends it, together with all else that this slice writes.
            self.system.poll_again()
        self.outgoing.append(data)
        self.unsent_bytes += len(data)
        if payload:
            self.outgoing.append(payload)
            self.unsent_bytes += len(payload)
        if data is self.ping_packet:
            self.pings += 1
        elif self._window and self.connected:
            if self._window.needs_ping(len(data) + len(payload)):
                self.write(self.ping_packet)

    def reconnect(self, error: Exception) -> None:
        """Give up this connection, and try the next server after a backoff."""
        self._due = True  # In case there is no heap for the alarm.
        if isinstance(error, MemoryError):
            self.system.shortage.spend_reserve()
        self._reset()
        if is_silence(error):
            self.link.note_silence()
        elif error.args and error.args[0] == errno.ECONNRESET:
            self.link.note_heard()  # This is how lwIP reports a refusal, too.
        toolbox = self.system.toolbox
        rounds = self._failures // len(self._servers)
        backoff_ms = min(100 << min(rounds, 8), _LONGEST_BACKOFF_MS)
        # With jitter, or a fleet would come back all at once.
        self.set_alarm(backoff_ms - backoff_ms * toolbox.random_bytes(1)[0] // 512)
        self._failures += 1
        self._attempts += 1
        self.on_lost(error)
        # On one line, since mbedTLS gives each of its reasons its own.
        text = " ".join(("%s: %s" % (type(error).__name__, error)).split())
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
            if self.tls:
                self.tls.close()
            self.link.listeners.remove(self._listener)
            self.set_alarm(0)
            self.on_lost(OSError("the client is closed"))

    def _reset(self) -> None:
        if self._socket:
            self._watch(0)
            if self.tls and not HAS_INTERRUPTS:
                self.tls.close()
            self._socket.close()
        self._socket = self.stream = self._conversation = self._lookup = None
        if self._in_handshake and not self.is_closed:
            self.tls.on_handshake_failed()
        self.connected = self._in_handshake = self.lacks_heap = False
        self.outgoing: list[bytes] = []
        self._sending: Any = b""
        # What has arrived of the next line, or of the next part of a known size.
        self._partial = b""
        self._pieces: list[bytes] = []
        self.unsent_bytes = self.pings = self._missing = self._need = 0
        if self._window:
            self._window.clear()

    def _watch(self, events: int) -> None:
        if events & READ and (self.lacks_heap or self.is_behind()):
            events &= ~READ
        if events != self._events:
            self._events = events
            self.system.toolbox._wake_for(self._socket, events)

    def set_alarm(self, ms: int) -> None:
        scheduler = self.system.scheduler
        scheduler.cancel(self._alarm)
        self._alarm = scheduler.after(ms, Connection._on_alarm, self) if ms else None
        self._due = False

    def _on_alarm(self) -> None:
        # `poll` reads before it acts on this: if this side was stalled, the server's
        # answer may be waiting in the socket.
        self._due = True

    def _begin_after_starts(self) -> None:
        """Queued again, behind the `pre_start` of the actors that the app has spawned
        meanwhile, so that they hear how the first attempt ends."""
        self.system.call_with_retry(Connection._try_now, self)

    def _try_now(self) -> None:
        """The link, the clock or a look-up has news, so cut any backoff short."""
        if not self._socket:
            self._due = True
            self.system.notify()

    def poll(self) -> object:
        """Called once a slice. True if the system should not sleep yet."""
        busy = self._due
        try:
            if self._socket and not self._conversation and self.is_ready(WRITE):
                self._conversation = self.converse()
                self._need = next(self._conversation)
                busy = True
            if self._conversation and not self._in_handshake and self.read_some():
                busy = self.has_heard = True
                self.link.note_heard()
            if not self._in_handshake:
                if self._conversation:
                    self.flush_writes()
            elif not self._sending or self.is_ready(READ):
                busy = True
                # The time that this side computes is not held against the server.
                if self.tls.shake_hands(self) > _RECHECK_MS:
                    self.set_alarm(_HANDSHAKE_MS)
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
            self.set_alarm(self._ping_ms)
            self.send_ping()
        else:
            self.on_silence()

    def _connect(self) -> None:
        rounds, at = divmod(self._attempts, len(self._servers))
        server = self._servers[at]
        self._host, port = server
        self.server_name = "%s:%d" % server
        self.set_alarm(0)
        if not self._may_connect():
            return
        lookup = self._lookup or self.link.look_up(self._host)
        if not lookup.done():
            if not self._lookup:
                self._lookup = lookup
                lookup.listen(self._listener)
            return
        found = lookup.poll()
        host = found[rounds % len(found)]
        family = _socket.AF_INET6 if ":" in host else _socket.AF_INET
        sock = (self.new_socket or _socket.socket)(family, _socket.SOCK_STREAM)
        self._socket = self.stream = sock
        if self._window:
            self.stream = self._write_timeout.around(sock)
        sock.setblocking(False)
        self._watch(WRITE)
        self.set_alarm(_CONNECT_MS)
        # The unix port lacks the names IPPROTO_TCP and TCP_NODELAY.
        sock.setsockopt(6, getattr(socket, "TCP_NODELAY", 1), 1)
        try:
            sock.connect(to_native(host, port))
        except self.would_block:
            pass
        except OSError as error:
            if error.errno != errno.EINPROGRESS:
                raise

    def _may_connect(self) -> bool:
        """False during a wait that is part of a healthy boot. Any other raises."""
        self.is_put_off = True
        if self.link.is_joining:
            return False
        if not self.link.is_up or self.link_up and not self.link_up():
            why = "the network is down"
        elif not self.tls or self.tls.knows_the_time():
            self.is_put_off = False
            return True
        elif self._clock_waited_ms < _CLOCK_PATIENCE_MS:
            self._clock_waited_ms += _RECHECK_MS
            self.set_alarm(_RECHECK_MS)
            return False
        else:
            why = "TLS waits for the clock to be set, to check the certificate's dates"
        # This keeps the backoff short, since these checks are cheap.
        self._failures = 2 * len(self._servers)
        raise OSError(why)

    def is_ready(self, event: int) -> object:
        """Also true if the connection has failed. The next read or write says why."""
        sock = self._socket
        if not MICROPYTHON and not hasattr(_select, "poll"):  # Windows
            readers, writers = ([sock], []) if event == READ else ([], [sock])
            return any(_select.select(readers, writers, [sock], 0))
        poller = _select.poll()
        poller.register(sock, event)
        return poller.poll(0)

    def flush_writes(self) -> None:
        """Send as much as the socket takes now."""
        # TLS needs a write that would have blocked to be repeated with the same bytes.
        while self._sending or self.outgoing and self._begin_batch():
            stream, data = self.stream, self._sending
            try:
                if self._window:
                    count = stream.write(data, _BATCH_BYTES)
                else:
                    count = (stream.write if MICROPYTHON else stream.send)(data)
            except self.would_block:
                break
            if not count:
                break
            self._in_handshake = False
            self.unsent_bytes -= count
            self._sending = data[count:] or b""
            if self._window and self._write_timeout.has_waited:
                self.system.notify()  # The rest follows once the actors have run.
                break
        # During a handshake the socket is writable, but TLS is waiting to read.
        blocked = self._sending and not self._in_handshake
        self._watch(READ | WRITE if blocked else READ)

    def _begin_batch(self) -> int:
        """Join the first of `outgoing` into `_sending`. Returns how many."""
        queue, window = self.outgoing, self._window
        # A side that does not read sees no pongs, so its window would never open.
        is_deaf = window and (
            self.lacks_heap or self.is_behind() or self.system.is_finished
        )
        count = size = 0
        for data in queue:
            size += len(data)
            if count and size > _BATCH_BYTES:
                break
            if window:
                is_ping = data is self.ping_packet
                if not window.admit(len(data), not count, is_ping, is_deaf):
                    break
            count += 1
        if count:
            self._sending = memoryview(
                b"".join(queue[:count]) if count > 1 else queue[0]
            )
            del queue[:count]
        return count

    def read_some(self) -> bool:
        """Give the conversation what has arrived. False if nothing has."""
        stream, conversation, missing = self.stream, self._conversation, self._missing
        if not self.lacks_heap:
            into = self._buffer[:missing] if missing else self._buffer
            try:
                count = (stream.readinto if MICROPYTHON else stream.recv_into)(into)
            except self.would_block:
                return False
            if count is None:
                return False
            if not count:
                raise OSError("the server closed the connection")
            data, self._partial = self._partial + into[:count], b""
            if missing:
                self._pieces.append(data)
                self._missing -= count
                if count < missing:
                    return True
        if self._pieces:
            data = self._join_pieces()
            if not data:
                return False
        need, at = self._need, 0
        # The conversation may end the connection, or move it to TLS.
        while self.stream is stream:
            left = len(data) - at
            if need > 0:
                if left < need:
                    if left:
                        self._missing = need - left
                        self._pieces.append(data[at:])
                    break
                part = data if len(data) == need else data[at : at + need]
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

    def _join_pieces(self) -> bytes:
        """The part that has arrived, or nothing while the heap has no block for it.

        Small pieces fit the gaps of a fragmented heap, so only the whole needs a block.
        """
        scheduler = self.system.scheduler
        if self.lacks_heap and self._heap_alarm in scheduler.alarms:
            return b""  # Each failure costs a collection.
        for _ in range(2):
            try:
                whole = b"".join(self._pieces)
            except MemoryError:
                # The reserve is one block, and holds an MQTT message of the usual limit.
                self.system.shortage.spend_reserve()
                continue
            self._pieces.clear()
            self.lacks_heap = False
            return whole
        self._heap_alarm: Any = scheduler.after(_HEAP_RETRY_MS, bool, None)
        self.lacks_heap = True
        self.system.notify()  # The dispatcher has to work out anew how long to sleep.
        return b""


def is_silence(error: Exception) -> bool:
    """Whether a connection ended since nothing got through, not by the server's will."""
    cause = error.args[0] if isinstance(error, OSError) and error.args else None
    if type(cause) is int:
        cause = abs(cause)  # MicroPython's TLS negates the socket's errors.
    # lwIP aborts where others time out. On Windows that error can be the server's doing.
    is_abort = MICROPYTHON and cause == errno.ECONNABORTED
    return is_abort or cause in (_NO_ANSWER, errno.ETIMEDOUT, errno.EHOSTUNREACH)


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
