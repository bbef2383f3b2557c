"""One JetStream stream, as the stores and the cluster use it."""

import json
from binascii import a2b_base64, hexlify

from perdure._io.tcp import unescape
from perdure.actor.ref import check_ms
from perdure.future import Future
from perdure.nats.errors import JetStreamError, NatsUnavailable, NoResponders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator, TypeVar

    from perdure.nats.client import Headers, NatsClient

    T = TypeVar("T")
    Steps = Generator[Any, None, T]
    # Its place in the stream, its data and its subject. A list, for a reader to clear:
    # on MicroPython, a generator that has ended still holds all that it handled.
    Stored = Any

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_FIRST_TRY_MS = const(1500)
_NO_MESSAGE = const(10037)
_NAME_IN_USE = const(10058)
_NO_STREAM = const(10059)
_STORE_FAILED = const(10077)
# No room in the account, on the server, in the stream.
FULL = 10002, 10023, _STORE_FAILED
_RECLAIMS = const(8)
# The second is what servers from 2.11 on say while a rival's write is under way.
_FENCED = 10071, 10164
# No peers yet, no leader, the stream is offline: all of them pass with an election.
_PASSING = 10005, 10008, 10118
_PLAIN = b"abcdefghijklmnopqrstuvwxyz0123456789-_ABCDEFGHIJKLMNOPQRSTUVWXYZ"


class Stream:
    """Made on the server at first use, from `config`, unless it is there.

    The methods are generators for a `Future`. Each tries on through elections and
    reconnections for `timeout_ms`.
    """

    config: "Any" = None  # The server's, once it is known.
    _opening: "Future[None] | None" = None
    # If so, `timeout_ms` counts only from the start of the system's shutdown.
    is_patient = False

    def __init__(
        self,
        client: "NatsClient",
        name: str,
        subjects: "list[str]",
        replicas: int = 1,
        timeout_ms: int = 15_000,
        **config: object,
    ) -> None:
        check_ms("timeout_ms", timeout_ms, 1)
        if not hasattr(client, "dropped"):
            raise TypeError("a NatsClient is needed, not %s" % type(client).__name__)
        if token(name) != name or replicas not in (1, 2, 3, 4, 5):
            raise ValueError("a name has letters, digits, - and _; replicas are 1 to 5")
        config.update(name=name, subjects=subjects, num_replicas=replicas)
        self.client = client
        self.name = name
        self.timeout_ms = timeout_ms
        self._wanted = config

    def append(
        self,
        subject: str,
        data: bytes,
        fence: "int | None",
        headers: "Headers" = None,
        reclaims: int = _RECLAIMS,
    ) -> "Steps[int]":
        """Store `data` if the subject's last message is at `fence` (0: there is none).
        Returns its place, or 0 if another message took that turn.

        `data` has to be unique: that is how a write is known whose answer was lost.
        Only `JetStreamError` and `MessageTooLarge` mean that nothing was stored.
        If there is no room, expendable events make way, up to `reclaims` times.
        """
        if fence is not None:
            headers = dict(headers or ())
            headers["Nats-Expected-Last-Subject-Sequence"] = str(fence)
        doubts: list[Exception] = []
        while True:
            try:
                reply = yield from self._call(subject, data, headers, doubts)
                place: int = reply["seq"]
                return place
            except Exception as error:
                code = getattr(error, "code", 0)
                fenced = code in _FENCED
                if code in FULL and reclaims and (yield from self._reclaim(code)):
                    # Tries that were in doubt stay so, and the fence still holds.
                    reclaims -= 1
                    continue
                if not doubts:
                    if fenced:
                        return 0
                    raise error
                doubts.append(error)
                break
        try:
            found = fenced and (yield from self.next(subject, (fence or 0) + 1))
            if found:
                return found[0] if found[1] == data else 0
        except Exception as error:
            doubts.append(error)
        raise NatsUnavailable("the outcome is unknown: %s" % doubts[-1])

    def last(self, subject: str) -> "Steps[Stored | None]":
        return self._get({"last_by_subj": subject})

    def next(self, subject: str, place: int) -> "Steps[Stored | None]":
        """The subject's first message at `place` or later."""
        return self._get({"next_by_subj": subject, "seq": place})

    def remove(self, place: int) -> "Steps[None]":
        """Not for a subject's last message: the server then overlooks earlier ones."""
        try:
            yield from self.api("STREAM.MSG.DELETE", {"seq": place, "no_erase": True})
        except JetStreamError as error:
            if error.code not in (10043, 10057):  # It has gone already.
                raise

    def api(self, verb: str, body: object = None) -> "Steps[Any]":
        data = json.dumps(body or {}).encode()
        return self._call("$JS.API." + verb + "." + self.name, data, None, [])

    def _reclaim(self, code: int) -> "Steps[bool]":
        for reclaim in self.client._reclaimers:
            try:
                if (yield from reclaim(self if code == _STORE_FAILED else None)):
                    return True
            except Exception:
                pass  # The caller reports the want of room, which is the cause.
        return False

    def _get(self, query: object) -> "Steps[Stored | None]":
        # Not a direct get, which a replica that is behind may answer.
        # A server that is stopping may find nothing, but it will not answer twice.
        for _ in range(2):
            try:
                reply = yield from self.api("STREAM.MSG.GET", query)
                found = reply["message"]
                return [found["seq"], reply.pop("data"), found["subject"]]
            except JetStreamError as error:
                if error.code != _NO_MESSAGE:
                    raise
        return None

    def _call(
        self, subject: str, data: bytes, headers: "Headers", doubts: "list[Exception]"
    ) -> "Steps[Any]":
        """`doubts` gets the error of the last try that may have had its effect unseen."""
        system = self.client.system
        end_ms = system.toolbox.now_ms() + self.timeout_ms
        try_ms = _FIRST_TRY_MS
        rest_ms = 20
        while True:
            sent = False
            try:
                if not self.config:
                    # One for all who wait, since thousands of actors may start at once.
                    self._opening = self._opening or Future(self._open())
                    yield from self._opening
                self._check(self.config)
                sent = True
                return _parse(
                    (yield from self.client.request(subject, data, headers, try_ms))
                )
            except (NatsUnavailable, JetStreamError) as error:
                code = getattr(error, "code", None)
                if code == _NO_STREAM or type(error) is NoResponders:
                    self.config = None
                elif code is not None and code not in _PASSING:
                    raise
                elif sent:
                    doubts[:] = [error]
                    try_ms += 500  # The link may be slow, and the message large.
                if self.is_patient and not system.is_stopping():
                    end_ms = system.toolbox.now_ms() + self.timeout_ms
                left_ms = end_ms - system.toolbox.now_ms()
                if left_ms <= rest_ms or system.is_finished:
                    raise NatsUnavailable("%s is out of reach: %s" % (self.name, error))
            rest: Future[None] = Future()
            system.scheduler.after(rest_ms, rest.set_result, None)
            yield from rest
            try_ms = min(try_ms, left_ms - rest_ms)
            rest_ms = min(2 * rest_ms, 300)

    def _open(self) -> "Steps[None]":
        client, wait_ms = self.client, min(self.timeout_ms, 3000)
        subject = "$JS.API.STREAM.%s." + self.name
        try:
            try:
                asking = client.request(subject % "INFO", b"", None, wait_ms)
                reply = _parse((yield from asking))
            except JetStreamError as error:
                if error.code != _NO_STREAM:
                    raise
                self._check(self._wanted)
                # Making the same stream twice is no error, so all may start at once.
                data = json.dumps(self._wanted).encode()
                asking = client.request(subject % "CREATE", data, None, wait_ms)
                reply = _parse((yield from asking))
            config = self.config = {}
            for key in self._wanted:
                config[key] = reply["config"].get(key)
        except NoResponders:
            if client._info["jetstream"]:
                raise
            raise JetStreamError("JetStream is off at %s" % client.server_name)
        except JetStreamError as error:
            if error.code == _NAME_IN_USE:
                raise NatsUnavailable("another client is making it")
            raise
        finally:
            self._opening = None

    def _check(self, config: "Any") -> None:
        # Each time, since the client may have moved to another server.
        version = self.client._info["version"]
        if config["num_replicas"] > 1 and version[:2] == "2." and version[3] == ".":
            raise JetStreamError(
                "nats-server %s lets two writers into a replicated stream: %s needs "
                "2.10 or later" % (version, self.name)
            )


def _parse(message: "Any") -> "Any":
    text, data, message.data = message.data, b"", None
    try:
        # Decoded where it lies, since `json` would make two more copies of it.
        start = text.find(b'"data":"') + 8
        if start >= 8:
            end = text.index(b'"', start)
            view: Any = memoryview(text)
            data = a2b_base64(view[start:end])
            text = text[:start] + text[end:]
        reply = json.loads(text)
        reply["data"] = data
        problem = reply.get("error")
        if not problem and ("seq" in reply or "type" in reply):
            return reply
        error = JetStreamError("JetStream says %r" % problem["description"])
        code = error.code = problem.get("err_code", 0)
    except (ValueError, AttributeError, TypeError, KeyError):
        raise NatsUnavailable("something other than JetStream answered")
    # A fault in the server's log or store leaves the outcome open. A limit does not.
    if not code or code == _STORE_FAILED and "exceeded" not in str(error):
        raise NatsUnavailable(str(error))
    raise error


def token(text: str) -> str:
    """Any text as one token of a subject, which is also a valid key in a bucket."""
    data = text.encode()
    if len(data) > 300:
        return "==" + hexlify(__import__("hashlib").sha256(data).digest()).decode()
    if data.strip(_PLAIN):
        text = ""
        for byte in data:
            text += chr(byte) if byte in _PLAIN else "=%02X" % byte
    return text or "="


def untoken(escaped: str) -> "str | None":
    """The text of a token. None if it is a digest, or not one of `token`'s."""
    try:
        text = "" if escaped == "=" else unescape(escaped, b"=")
    except ValueError:
        return None
    return text if token(text) == escaped else None
