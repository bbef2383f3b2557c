"""A NATS client that runs inside the actor system's loop."""

import json
import time
from binascii import hexlify
from collections import namedtuple

from perdure._io.tcp import Connection, parse_url
from perdure.actor.ref import check_ms
from perdure.future import Future, failed
from perdure.nats.errors import (
    MessageTooLarge,
    NatsAuthError,
    NatsError,
    NatsUnavailable,
    NoResponders,
)
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

    from perdure._io.tcp import Conversation
    from perdure.actor.scheduler import Alarm
    from perdure.actor.system import ActorSystem

    Headers = dict[str, str] | None

_MAX_REQUESTS = 16384
_MAX_SUBSCRIPTIONS = 4096
_MAX_SUBJECT = 1500  # Two of them fit the 4 KB that a server allows a line.
_LINGER_MS = 300
# How long to wait for INFO before taking it that the server wants TLS first.
_INFO_MS = 500
_SLOW_INFO_MS = 4000
_AT_ONCE_MS = 1
_HELLO = (
    'CONNECT {"auth_token":%s,"user":%s,"pass":%s,"name":%s,"verbose":false,'
    '"headers":true,"no_responders":true}\r\nPING\r\n'
)
# A message that waits for a connection. `size` is what counts against the server's
# limit, and `inbox` is the subject of a request's reply, or None.
_Unsent = namedtuple("_Unsent", ("packet", "size", "inbox"))


class NatsMessage:
    """`subject`, `data`, the subject to `reply` to or None, and a dict of `headers`."""

    def __init__(
        self, subject: str, data: bytes, reply: "str | None", headers: "dict[str, str]"
    ) -> None:
        self.subject = subject
        self.data = data
        self.reply = reply
        self.headers = headers


class NatsClient(Connection):
    """Connects to one of `servers`, and reconnects, for as long as `system` runs.

    `error` says why it is not `connected`, and `dropped` counts lost messages by cause.
    """

    error: "NatsError | None" = None
    ping_packet = b"PING\r\n"
    _serial = _backlog_bytes = 0
    # From the server's INFO.
    _server_version = ""
    _has_jetstream = False
    _awaits_info = False
    # The data of the message being read.
    _payload = b""
    # One for each journal, to call when JetStream is full. It is given the full stream's
    # name, or None for the whole account or server, and says if it has freed anything.
    _reclaimers: "tuple[Callable[[str | None], Future[bool]], ...]" = ()

    def __init__(
        self,
        system: "ActorSystem",
        servers: "str | Sequence[str]",
        token: "str | None" = None,
        user: "str | None" = None,
        password: "str | None" = None,
        tls: object = None,
        name: "str | None" = None,
        max_message_bytes: int = 16384 if MICROPYTHON else 1 << 21,
        buffer_bytes: int = 8192 if MICROPYTHON else 1 << 23,
        ping_ms: int = 5000,
    ) -> None:
        check_ms("ping_ms", ping_ms, 1)
        if not servers or min(max_message_bytes, buffer_bytes) < 2048:
            raise ValueError("NatsClient needs a server, and limits of 2048 or more")
        addresses = []
        for url in [servers] if isinstance(servers, str) else servers:
            host, port, is_secure, url_user, url_password = parse_url(
                url, ("nats", 4222), ("tls", 4222)
            )
            addresses.append((host, port))
            tls = tls or is_secure
            if url_password is not None:
                user, password = user or url_user, password or url_password
            else:
                token = token or url_user
        login = token, user, password, name
        for value in login:
            if not isinstance(value or "", str):
                raise TypeError("a token, user, password or name is text")
        self._hello = (_HELLO % tuple(map(json.dumps, login))).encode()
        self.dropped: dict[str, int] = {}
        self._max_in = self._max_out = max_message_bytes
        self._buffer_bytes = buffer_bytes
        self.connect_listeners: list[Callable[[], object]] = []
        self._inbox = "_INBOX.%s." % hexlify(system.toolbox.random_bytes(9)).decode()
        # By number: the line that subscribes, and the handler.
        self._subscriptions: dict[int, tuple[bytes, Callable[[Any], object]]] = {}
        # By the subject of the reply: the future, and the alarm of its timeout.
        self._requests: dict[str, tuple[Future[NatsMessage], Alarm]] = {}
        self._backlog: list[_Unsent] = []
        # By server, in place of `_INFO_MS`, for its next connection only.
        self._info_waits: dict[str, int] = {}
        super().__init__(system, "NATS", addresses, tls, ping_ms)
        self.subscribe(self._inbox + "*", self._take_reply)

    def publish(
        self,
        subject: str,
        data: bytes = b"",
        headers: "Headers" = None,
        reply: "str | None" = None,
    ) -> bool:
        """Send at most once. False, and counted in `dropped`, if there is no room."""
        try:
            self._send(subject, data, headers, reply and _checked(reply), None)
        except NatsError as error:
            self._count("too large" if type(error) is MessageTooLarge else "unsent")
            return False
        return True

    def request(
        self,
        subject: str,
        data: bytes = b"",
        headers: "Headers" = None,
        timeout_ms: int = 5000,
    ) -> "Future[NatsMessage]":
        """The first reply. The request is sent once, and never after its timeout."""
        check_ms("timeout_ms", timeout_ms, 1)
        self._serial += 1
        inbox = self._inbox + str(self._serial)
        try:
            self._send(subject, data, headers, inbox, inbox)
        except NatsError as error:
            return failed(error)
        future: Future[NatsMessage] = Future()
        alarm = self.system.scheduler.after(timeout_ms, self._expire, inbox)
        self._requests[inbox] = future, alarm
        return future

    def subscribe(
        self,
        subject: str,
        handler: "Callable[[NatsMessage], object]",
        queue: "str | None" = None,
    ) -> int:
        """Call `handler`, such as a ref's `tell`, with each message. Returns a number
        for `unsubscribe`. Of those in one `queue`, only one gets each message."""
        if not callable(handler):
            raise TypeError("a handler is a function, such as ref.tell")
        if len(self._subscriptions) > _MAX_SUBSCRIPTIONS:
            raise NatsError("there are %d subscriptions" % _MAX_SUBSCRIPTIONS)
        self._serial += 1
        group = _checked(queue) + " " if queue else ""
        line = ("SUB %s %s%d\r\n" % (_checked(subject), group, self._serial)).encode()
        self._subscriptions[self._serial] = line, handler
        if self.connected:
            self.write(line)
        return self._serial

    def unsubscribe(self, number: int) -> None:
        if self._subscriptions.pop(number, None) and self.connected:
            self.write(b"UNSUB %d\r\n" % number)

    def close(self) -> None:
        """Disconnect, and never reconnect. The system's shutdown does this too."""
        try:
            if self.connected and self.system.is_finished:
                self._linger()
        except OSError:
            pass
        finally:
            super().disconnect()

    disconnect = close

    def _linger(self) -> None:
        """Wait until the server has read everything, by a ping and its pong. The server
        drops unread input as soon as a write to a closed socket fails."""
        self.send_ping()
        stream, heard = self.stream, b""
        for _ in range(_LINGER_MS):
            self.flush_writes()
            try:
                data = (stream.read if MICROPYTHON else stream.recv)(256)
            except self.would_block:
                data = None
            if data is None:
                time.sleep(0.001)
                continue
            heard = heard[-5:] + data
            self.pings -= heard.count(b"PONG\r\n")
            if not data or self.pings <= 0:
                return

    def _send(
        self,
        subject: str,
        data: bytes,
        headers: "Headers",
        reply: "str | None",
        inbox: "str | None",
    ) -> None:
        if not isinstance(data, (bytes, bytearray)):
            raise TypeError("a message is bytes, not %s" % type(data).__name__)
        line = "PUB " + _checked(subject) + (" " + reply if reply else "")
        block = b""
        if headers:
            text = "NATS/1.0\r\n"
            for name, value in headers.items():
                if ":" in name or "\r" in name + value or "\n" in name + value:
                    raise ValueError("the header %r cannot be sent" % name)
                text += name + ": " + value + "\r\n"
            block = text.encode() + b"\r\n"
            line = "H%s %d" % (line, len(block))
        size = len(block) + len(data)
        waiting = self.unsent_bytes + self._backlog_bytes
        if size > self._max_out:
            raise MessageTooLarge("%d bytes are over %d" % (size, self._max_out))
        if self.is_closed:
            raise NatsError("the client is closed")
        # One message may be larger than the buffer, if it is alone there.
        full = waiting and waiting + len(line) + size > self._buffer_bytes
        if full or inbox and len(self._requests) >= _MAX_REQUESTS:
            raise self._why_unavailable("too much is waiting to be sent")
        packet = ("%s %d\r\n" % (line, size)).encode() + block + data + b"\r\n"
        if self.connected:
            self.write(packet)
        else:
            self._backlog.append(_Unsent(packet, size, inbox))
            self._backlog_bytes += len(packet)

    def converse(self) -> "Conversation":
        plain, name, waits = self.stream, self.server_name, self._info_waits
        self._awaits_info, self.has_heard = True, False
        if self.tls:
            # After a failure, attempts alternate between the two orders.
            wait_ms = waits.pop(name, _INFO_MS)
            if wait_ms == _SLOW_INFO_MS:
                waits[name] = _AT_ONCE_MS
            self.set_alarm(wait_ms)
        line = yield 0
        self._awaits_info = False
        if not line.startswith(b"INFO {"):
            raise OSError("this is not a NATS server")
        info = json.loads(line[5:])
        self._server_version = info["version"]
        self._has_jetstream = bool(info.get("jetstream"))
        self._max_out = min(self._max_in, info["max_payload"])
        if self.stream is not plain:
            waits[name] = _AT_ONCE_MS
        else:
            waits.pop(name, None)
            if self.tls:
                if not (info.get("tls_required") or info.get("tls_available")):
                    raise OSError("the server offers no TLS")
                self.start_tls()
            elif info.get("tls_required"):
                raise OSError("the server needs TLS: use tls://")
            self.write(self._hello)
        info = None  # It is large, and this generator lasts as long as the connection.
        while True:
            line = yield 0
            words = line.split()
            verb = words[0]
            if verb == b"MSG" or verb == b"HMSG":
                size = int(words.pop())
                header_size = int(words.pop()) if verb == b"HMSG" else 0
                if size > self._max_in:
                    self._count("too large")
                    text = "a reply of %d bytes is over max_message_bytes" % size
                    # Through repr, since the subject may not be UTF-8.
                    self._settle(repr(words[1])[2:-1], MessageTooLarge(text))
                    yield -size - 2
                    continue
                block = (yield header_size) if header_size else b""
                # Kept in an attribute, since MicroPython's generator would keep a local
                # alive.
                self._payload = (
                    (yield size - header_size) if size > header_size else b""
                )
                yield -2
                self._deliver(words, block)
            elif verb == b"PING":
                self.write(b"PONG\r\n")
            elif verb == b"PONG" and not self.connected:
                self._on_accepted()
            elif verb == b"PONG":
                self.note_pong()
            elif verb == b"-ERR":
                text = repr(line[5:200].strip(b"'"))[1:]
                if "Permissions" in text or "Subject" in text or "Subscr" in text:
                    self._count("refused", text)  # After these the server goes on.
                # "Authorization" or "Authentication", in either case.
                elif "uth" in text and "Timeout" not in text:
                    raise NatsAuthError("the server refuses the credentials: " + text)
                else:
                    raise OSError("the server says " + text)

    def on_silence(self) -> None:
        """A server with `handshake_first` sends its INFO only over TLS."""
        if not (self._awaits_info and self.tls):
            return super().on_silence()
        self._awaits_info = False
        if self.has_heard:
            self.set_alarm(_SLOW_INFO_MS)  # Part of the INFO has come.
        else:
            self._info_waits.setdefault(self.server_name, _SLOW_INFO_MS)
            self.start_tls()
            self.write(self._hello)

    def reconnect(self, error: Exception) -> None:
        # The system's own errors have a number, and mean that TCP itself failed.
        if self._awaits_info and not self.tls and str(error).startswith("the server"):
            error = OSError("%s. If it has handshake_first, use tls://" % error)
        self._awaits_info = False
        super().reconnect(error)

    def _on_accepted(self) -> None:
        self.mark_established()
        self.error = None
        for line, _ in self._subscriptions.values():
            self.write(line)
        backlog, self._backlog, self._backlog_bytes = self._backlog, [], 0
        for packet, size, inbox in backlog:
            if size <= self._max_out:
                self.write(packet)
            else:
                self._count("too large")
                self._settle(inbox, MessageTooLarge("it is over the server's limit"))
        for call in self.connect_listeners:
            call()

    def _deliver(self, words: "list[bytes]", block: bytes) -> None:
        """`words` are "MSG", the subject, the subscription and perhaps a reply subject."""
        data, self._payload = self._payload, b""
        _, subject, number = words[:3]
        _, handler = self._subscriptions.get(int(number.decode()), (b"", None))
        try:
            headers = {}
            if block:
                lines = block.decode().split("\r\n")
                status = lines[0][9:12]  # After "NATS/1.0 ".
                if status:
                    headers["Status"] = status
                for line in lines[1:-2]:
                    name, value = line.split(":", 1)
                    headers[name] = value.strip()
            reply = words[-1].decode() if len(words) > 3 else None
            message = NatsMessage(subject.decode(), data, reply, headers)
        except ValueError:
            return self._count("unreadable")
        try:
            if handler and handler(message) is False:
                self._count("not taken")
        except Exception as error:
            self._count("handler failed", repr(error))

    def _take_reply(self, message: NatsMessage) -> None:
        nobody = not message.data and message.headers.get("Status") == "503"
        outcome = NoResponders("nobody listens there") if nobody else message
        self._settle(message.subject, outcome)

    def _settle(self, inbox: "Any", outcome: "Any") -> None:
        if inbox in self._requests:
            future, alarm = self._requests.pop(inbox)
            self.system.scheduler.cancel(alarm)
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

    def _expire(self, inbox: str) -> None:
        for at, unsent in enumerate(self._backlog):
            if unsent.inbox == inbox:
                self._backlog_bytes -= len(self._backlog.pop(at).packet)
                break
        self._settle(inbox, self._why_unavailable("no reply came in time"))

    def _why_unavailable(self, otherwise: str) -> NatsError:
        """Why there is no connection or, if there is one, `otherwise`."""
        # A copy, since an error's traceback grows each time it is raised.
        error = self.error or NatsUnavailable(otherwise)
        return type(error)(*error.args)

    def on_lost(self, error: Exception) -> None:
        if not isinstance(error, NatsError):
            kind = NatsError if self.is_closed else NatsUnavailable
            error = kind("no connection to %s: %s" % (self.server_name, error))
        self.error = error
        if self.is_closed:
            self._backlog = []
        sent: Any = dict(self._requests)
        for unsent in self._backlog:
            sent.pop(unsent.inbox, None)
        for inbox in sent:
            self._settle(inbox, self._why_unavailable(""))

    def _pause(self, ms: int) -> "Future[None]":
        """A future that completes after `ms`, unless its holder completes it sooner."""
        over: Future[None] = Future()
        self.system.scheduler.after(ms, over.set_result, None)
        return over

    def _count(self, reason: str, detail: str = "") -> None:
        """Count a dropped message."""
        count = self.dropped[reason] = self.dropped.get(reason, 0) + 1
        if str(count).strip("0") == "1":  # The 1st, 10th, 100th time.
            text = "dropped a NATS message (%d so far): %s %s" % (count, reason, detail)
            self.system.toolbox.log(text.strip())


def _checked(subject: str) -> str:
    # White space would end the subject, and start a command of the caller's choice.
    if type(subject) is str and subject.split() == [subject]:
        if ".." not in "." + subject + "." and len(subject.encode()) <= _MAX_SUBJECT:
            return subject
    raise ValueError("%r is not a NATS subject" % (subject,))
