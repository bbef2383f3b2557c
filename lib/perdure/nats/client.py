"""A NATS client that runs inside the actor system's loop."""

import json
import time
from binascii import hexlify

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
    from perdure.actor.system import ActorSystem

    Headers = dict[str, str] | None

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_MAX_REQUESTS = const(16384)
_MAX_SUBSCRIPTIONS = const(4096)
_MAX_SUBJECT = const(1500)  # Two of them fit the 4 KB that a server allows a line.
_LINGER_MS = const(300)
_HELLO = (
    'CONNECT {"auth_token":%s,"user":%s,"pass":%s,"name":%s,"verbose":false,'
    '"headers":true,"no_responders":true}\r\nPING\r\n'
)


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
    _serial = _held_back = 0
    # Those of its journals, for when JetStream is full. Each is given the stream that
    # is, or None for the whole account or server, and says if it has freed anything.
    _reclaimers: "tuple[Callable[[object], Future[bool]], ...]" = ()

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
            parts = parse_url(url, ("nats", 4222), ("tls", 4222))
            addresses.append(parts[:2])
            tls = tls or parts[2]
            if parts[4] is not None:
                user, password = user or parts[3], password or parts[4]
            else:
                token = token or parts[3]
        login = token, user, password, name
        for value in login:
            if not isinstance(value or "", str):
                raise TypeError("a token, user, password or name is text")
        self._hello = (_HELLO % tuple(map(json.dumps, login))).encode()
        self.dropped: dict[str, int] = {}
        self._max_in = self._max_out = max_message_bytes
        self._room = buffer_bytes
        self._info: dict[str, Any] = {}
        self._on_connect: list[Callable[[], object]] = []
        self._inbox = "_INBOX.%s." % hexlify(system.toolbox.random_bytes(9)).decode()
        # By number: the line that subscribes, and the handler.
        self._subscriptions: dict[int, tuple[bytes, Any]] = {}
        # By the subject of the reply: the future, and the alarm of its timeout.
        self._requests: dict[str, tuple[Future[NatsMessage], Any]] = {}
        # What waits for a connection: the bytes, the payload's size, a request's key.
        self._backlog: list[tuple[bytes, int, str | None]] = []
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
        key = self._inbox + str(self._serial)
        try:
            self._send(subject, data, headers, key, key)
        except NatsError as error:
            return failed(error)
        future: Future[NatsMessage] = Future()
        alarm = self.system.scheduler.after(timeout_ms, self._expire, key)
        self._requests[key] = future, alarm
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
        """For good. The system's shutdown does this too."""
        try:
            if self.connected and self.system.is_finished:
                self._linger()
        except OSError:
            pass
        finally:
            super().disconnect()

    disconnect = close

    def _linger(self) -> None:
        """Wait until the server has read all. It would drop the rest at its first
        write to a closed socket."""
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
            if not data or b"PONG\r\n" in heard:
                return

    def _send(
        self,
        subject: str,
        data: bytes,
        headers: "Headers",
        reply: "str | None",
        key: "str | None",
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
        waiting = self.unsent_bytes + self._held_back
        if size > self._max_out:
            raise MessageTooLarge("%d bytes are over %d" % (size, self._max_out))
        if self.is_closed:
            raise NatsError("the client is closed")
        # One message may be larger than the buffer, if it is alone there.
        full = waiting and waiting + len(line) + size > self._room
        if full or key and len(self._requests) >= _MAX_REQUESTS:
            raise self._excuse("too much is waiting to be sent")
        packet = ("%s %d\r\n" % (line, size)).encode() + block + data + b"\r\n"
        if self.connected:
            self.write(packet)
        else:
            self._backlog.append((packet, size, key))
            self._held_back += len(packet)

    def converse(self) -> "Conversation":
        line = yield 0
        if not line.startswith(b"INFO {"):
            raise OSError("this is not a NATS server")
        info = json.loads(line[5:])
        self._info = {"version": info["version"], "jetstream": info.get("jetstream")}
        self._max_out = min(self._max_in, info["max_payload"])
        if self.tls:
            if not (info.get("tls_required") or info.get("tls_available")):
                raise OSError("the server offers no TLS")
            self.start_tls()
        elif info.get("tls_required"):
            raise OSError("the server needs TLS: use tls://")
        info = None
        self.write(self._hello)
        while True:
            line = yield 0
            words = line.split()
            verb = words[0]
            if verb == b"MSG" or verb == b"HMSG":
                size = int(words.pop())
                skip = int(words.pop()) if verb == b"HMSG" else 0
                if size > self._max_in:
                    self._count("too large")
                    text = "a reply of %d bytes is over max_message_bytes" % size
                    self._settle(repr(words[1])[2:-1], MessageTooLarge(text))
                    yield -size - 2
                    continue
                block = (yield skip) if skip else b""
                # Not in a variable, since MicroPython keeps what was once an argument.
                words[0] = (yield size - skip) if size > skip else b""
                yield -2
                self._deliver(words, block)
                words[0] = b""
            elif verb == b"PING":
                self.write(b"PONG\r\n")
            elif verb == b"PONG" and not self.connected:
                self._begin()
            elif verb == b"-ERR":
                text = repr(line[5:200].strip(b"'"))[1:]
                if "Permissions" in text or "Subject" in text or "Subscr" in text:
                    self._count("refused", text)  # After these the server goes on.
                elif "uth" in text and "Timeout" not in text:
                    raise NatsAuthError("the server refuses the credentials: " + text)
                else:
                    raise OSError("the server says " + text)

    def _begin(self) -> None:
        self.mark_established()
        self.error = None
        for line, _ in self._subscriptions.values():
            self.write(line)
        backlog, self._backlog, self._held_back = self._backlog, [], 0
        for packet, size, key in backlog:
            if size <= self._max_out:
                self.write(packet)
            else:
                self._count("too large")
                self._settle(key, MessageTooLarge("it is over the server's limit"))
        for call in self._on_connect:
            call()

    def _deliver(self, words: "list[bytes]", block: bytes) -> None:
        entry = self._subscriptions.get(int(words[2].decode()))
        try:
            headers = {}
            if block:
                lines = block.decode().split("\r\n")
                if lines[0][9:]:
                    headers["Status"] = lines[0][9:12]
                for line in lines[1:-2]:
                    name, value = line.split(":", 1)
                    headers[name] = value.strip()
            reply = words[3].decode() if len(words) > 3 else None
            message = NatsMessage(words[1].decode(), words[0], reply, headers)
        except ValueError:
            return self._count("unreadable")
        try:
            if entry and entry[1](message) is False:
                self._count("not taken")
        except Exception as error:
            self._count("handler failed", repr(error))

    def _take_reply(self, message: NatsMessage) -> None:
        nobody = not message.data and message.headers.get("Status") == "503"
        outcome = NoResponders("nobody listens there") if nobody else message
        self._settle(message.subject, outcome)

    def _settle(self, key: "Any", outcome: "Any") -> None:
        if key in self._requests:
            future, alarm = self._requests.pop(key)
            self.system.scheduler.cancel(alarm)
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

    def _expire(self, key: str) -> None:
        for at, entry in enumerate(self._backlog):
            if entry[2] == key:
                self._held_back -= len(self._backlog.pop(at)[0])
                break
        self._settle(key, self._excuse("no reply came in time"))

    def _excuse(self, otherwise: str) -> NatsError:
        # A copy, since an error's traceback grows each time it is raised.
        error = self.error or NatsUnavailable(otherwise)
        return type(error)(*error.args)

    def send_ping(self) -> None:
        self.write(b"PING\r\n")

    def on_lost(self, error: Exception) -> None:
        if not isinstance(error, NatsError):
            kind = NatsError if self.is_closed else NatsUnavailable
            error = kind("no connection to %s: %s" % (self.server_name, error))
        self.error = error
        if self.is_closed:
            self._backlog = []
        sent: Any = dict(self._requests)
        for entry in self._backlog:
            sent.pop(entry[2], None)
        for key in sent:
            self._settle(key, self._excuse(""))

    def _count(self, reason: str, detail: str = "") -> None:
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
