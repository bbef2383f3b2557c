"""One JetStream stream, as the stores and the cluster use it.

A `seq` is a message's sequence number in its stream. A write's `fence` is the `seq` that
the last message on its subject must have, so that of two racing writers only one wins.
"""

import json
from binascii import a2b_base64, hexlify
from hashlib import sha256

from perdure._io.tcp import unescape
from perdure.actor.ref import check_ms
from perdure.future import Future
from perdure.nats.client import NatsClient
from perdure.nats.errors import JetStreamError, NatsUnavailable, NoResponders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Generator, TypeVar

    from perdure.nats.client import Headers, NatsMessage

    T = TypeVar("T")
    Steps = Generator[Any, None, T]

_FIRST_TRY_MS = 1500
_MAX_RECLAIMS = 8
_MAX_TOKEN_BYTES = 300
# For an account that requires streams to have a size.
_UNLIMITED_ACCOUNT_BYTES = 4_000_000_000
_MIN_STREAM_BYTES = 16384
_UNESCAPED = b"abcdefghijklmnopqrstuvwxyz0123456789-_ABCDEFGHIJKLMNOPQRSTUVWXYZ"

# JetStream's error codes.
_NO_MESSAGE = 10037
_NAME_IN_USE = 10058
_NO_STREAM = 10059
_STORE_FAILED = 10077
_SIZE_REQUIRED = 10113
# From 2.11 on. Neither write was stored: another on its subject is not yet committed,
# or the stream's queue is full.
_WRITE_UNDER_WAY = 10164
_TOO_MANY_REQUESTS = 10167
OVER_SIZE_LIMIT = 10054
# No room in the account, on the server, in the stream.
FULL = 10002, 10023, _STORE_FAILED
_ALREADY_DELETED = 10043, 10057
_FENCED = 10071, _WRITE_UNDER_WAY
# No peers yet, no leader, the stream is offline: an election ends each of these.
_TEMPORARY = 10005, 10008, 10118


class StoredMessage:
    """A message read from a stream.

    A reader empties `data` once it is done with it: on MicroPython a finished generator
    still holds its locals, and a message can be large.
    """

    def __init__(self, seq: int, subject: str, data: bytes) -> None:
        self.seq = seq
        self.subject = subject
        self.data = data


class Stream:
    """Made on the server at first use, from `config`, unless it is there.

    The methods are generators for a `Future`. Each retries through elections and
    reconnections for `timeout_ms`. `check_config` is given the server's configuration,
    and raises `JetStreamError` if that will not do. If the account requires a size, the
    stream reserves one in `share` of the account's storage.
    """

    # If true, calls retry for ever, until `timeout_ms` after the system's shutdown began.
    waits_out_outages = False
    # The stream's replicas on the server. 0 until the stream is known to exist.
    _replicas = 0
    _opening: "Future[None] | None" = None

    def __init__(
        self,
        client: NatsClient,
        name: str,
        subjects: "list[str]",
        replicas: int = 1,
        timeout_ms: int = 15_000,
        check_config: "Callable[[dict[str, Any]], object] | None" = None,
        share: int = 32,
        **config: object,
    ) -> None:
        check_ms("timeout_ms", timeout_ms, 1)
        if not isinstance(client, NatsClient):
            raise TypeError("a NatsClient is needed, not %s" % type(client).__name__)
        if token(name) != name or replicas not in (1, 2, 3, 4, 5):
            raise ValueError("a name has letters, digits, - and _; replicas are 1 to 5")
        config.update(name=name, subjects=subjects, num_replicas=replicas)
        self.client = client
        self.name = name
        self.timeout_ms = timeout_ms
        self._check_config = check_config
        self._share = share
        self._config: dict[str, Any] = config

    def append(
        self, subject: str, data: bytes, fence: "int | None", may_reclaim: bool = True
    ) -> "Steps[int]":
        """Store `data` if the subject's last message is at `fence` (0: there is none).
        Returns its `seq`, or 0 if another write came first.

        `data` has to be unique: that is how a write is recognised after its answer was
        lost. Only `JetStreamError` and `MessageTooLarge` mean that nothing was stored.
        With `may_reclaim`, expendable events are deleted if there is no room.
        """
        headers = None
        if fence is not None:
            headers = {"Nats-Expected-Last-Subject-Sequence": str(fence)}
        reclaims = _MAX_RECLAIMS if may_reclaim else 0
        unanswered: list[Exception] = []
        while True:
            try:
                reply = yield from self._call(subject, data, headers, unanswered)
                seq: int = reply["seq"]
                return seq
            except Exception as error:
                code = error.code if isinstance(error, JetStreamError) else 0
                if code in FULL and reclaims and (yield from self._reclaim(code)):
                    reclaims -= 1
                    continue
                if unanswered:
                    cause = error
                    break
                if code in _FENCED:
                    return 0
                raise error
        # An earlier try may have been stored. If so, it is the message after the fence.
        try:
            found = code in _FENCED and (
                yield from self.next(subject, (fence or 0) + 1)
            )
            if found:
                return found.seq if found.data == data else 0
        except Exception as error:
            cause = error
        raise NatsUnavailable("the outcome is unknown: %s" % cause)

    def last(self, subject: str) -> "Steps[StoredMessage | None]":
        return self._get({"last_by_subj": subject})

    def next(self, subject: str, seq: int) -> "Steps[StoredMessage | None]":
        """The subject's first message at `seq` or later."""
        return self._get({"next_by_subj": subject, "seq": seq})

    def remove(self, seq: int) -> "Steps[None]":
        """Delete a message, but never a subject's last: the server then overlooks earlier
        ones."""
        try:
            yield from self.api("STREAM.MSG.DELETE", {"seq": seq, "no_erase": True})
        except JetStreamError as error:
            if error.code not in _ALREADY_DELETED:
                raise

    def api(self, verb: str, body: object = None) -> "Steps[Any]":
        """Call JetStream's API about this stream. Gives the reply's JSON."""
        data = json.dumps(body or {}).encode()
        return self._call("$JS.API." + verb + "." + self.name, data, None, [])

    def _reclaim(self, code: int) -> "Steps[bool]":
        for reclaim in self.client._reclaimers:
            try:
                if (yield from reclaim(self.name if code == _STORE_FAILED else None)):
                    return True
            except Exception:
                pass  # The caller reports that there is no room, which is the cause.
        return False

    def _get(self, query: object) -> "Steps[StoredMessage | None]":
        # Not a direct get, which a replica that is behind may answer. "Not found" is
        # asked twice: a server that is stopping may say so wrongly, but will not answer
        # again.
        for _ in range(2):
            try:
                reply = yield from self.api("STREAM.MSG.GET", query)
                found = reply["message"]
                return StoredMessage(found["seq"], found["subject"], reply.pop("data"))
            except JetStreamError as error:
                if error.code != _NO_MESSAGE:
                    raise
        return None

    def _call(
        self,
        subject: str,
        data: bytes,
        headers: "Headers",
        unanswered: "list[Exception]",
    ) -> "Steps[Any]":
        """`unanswered` gets the error of the last try that may have taken effect."""
        client = self.client
        system = client.system
        end_ms = system.toolbox.now_ms() + self.timeout_ms
        try_ms = _FIRST_TRY_MS
        pause_ms = 20
        while True:
            is_sent = False
            try:
                if not self._replicas:
                    # All callers share one future, since thousands of actors may start at
                    # once.
                    self._opening = self._opening or Future(self._open())
                    yield from self._opening
                # Each time, since the client may have moved to another server.
                self._check_version(self._replicas)
                is_sent = True
                return _parse(
                    (yield from client.request(subject, data, headers, try_ms))
                )
            except (NatsUnavailable, JetStreamError) as error:
                code = error.code if isinstance(error, JetStreamError) else None
                if code == _NO_STREAM or type(error) is NoResponders:
                    self._replicas = 0
                elif code == _TOO_MANY_REQUESTS:
                    pass
                elif code == _WRITE_UNDER_WAY and unanswered:
                    pass  # It may be the earlier try, which has yet to succeed or fail.
                elif code is not None and code not in _TEMPORARY:
                    raise
                elif is_sent:
                    unanswered[:] = [error]
                    try_ms += 500  # The link may be slow, and the message large.
                if self.waits_out_outages and not system.is_stopping():
                    end_ms = system.toolbox.now_ms() + self.timeout_ms
                left_ms = end_ms - system.toolbox.now_ms()
                if left_ms <= pause_ms or system.is_finished:
                    raise NatsUnavailable("%s is out of reach: %s" % (self.name, error))
            # With jitter, or writes that overfilled a queue would come back together.
            jitter_ms = pause_ms * system.toolbox.random_bytes(1)[0] // 512
            yield from client._pause(pause_ms - jitter_ms)
            try_ms = min(try_ms, left_ms - pause_ms)
            pause_ms = min(2 * pause_ms, 300)

    def _open(self) -> "Steps[None]":
        client = self.client
        try:
            try:
                reply = _parse((yield from self._ask("STREAM.INFO." + self.name)))
            except JetStreamError as error:
                if error.code != _NO_STREAM:
                    raise
                self._check_version(self._config["num_replicas"])
                reply = yield from self._create()
            if self._check_config:
                self._check_config(reply["config"])
            self._replicas = reply["config"]["num_replicas"]
        except NoResponders:
            if client._has_jetstream:
                raise
            raise JetStreamError("JetStream is off at %s" % client.server_name)
        except JetStreamError as error:
            if error.code == _NAME_IN_USE:
                raise NatsUnavailable("another client is making it")
            raise
        finally:
            self._opening = None

    def _create(self) -> "Steps[Any]":
        """Making the same stream twice is no error, so all may start at once."""
        config, size = dict(self._config), 0
        while True:
            try:
                data = json.dumps(config).encode()
                return _parse(
                    (yield from self._ask("STREAM.CREATE." + self.name, data))
                )
            except JetStreamError as error:
                if error.code == _SIZE_REQUIRED and not size:
                    size = self._size_for(_parse((yield from self._ask("INFO"))))
                # Other streams have reserved the storage. The code differs in a cluster.
                elif size > _MIN_STREAM_BYTES and "insufficient" in str(error):
                    size = max(size // 4, _MIN_STREAM_BYTES)
                else:
                    named = JetStreamError("%s cannot be made: %s" % (self.name, error))
                    named.code = error.code
                    raise named
            config["max_bytes"] = size

    def _size_for(self, account: "Any") -> int:
        """The `max_bytes` to ask for, given JetStream's description of the account."""
        replicas = self._config["num_replicas"]
        limits = account.get("tiers", {}).get("R%d" % replicas, account)["limits"]
        size: int = limits["max_storage"]
        size = (
            (size if size > 0 else _UNLIMITED_ACCOUNT_BYTES) // self._share // replicas
        )
        size = max(size, _MIN_STREAM_BYTES)
        # A bucket of few keys needs no more than twice their largest values.
        enough = self._config.get("max_msgs", 0) * 4096
        for limit in limits.get("storage_max_stream_bytes", 0), enough:
            if limit > 0:
                size = min(size, limit)
        return size

    def _ask(self, verb: str, data: bytes = b"") -> "Future[NatsMessage]":
        wait_ms = min(self.timeout_ms, 3000)
        return self.client.request("$JS.API." + verb, data, None, wait_ms)

    def _check_version(self, replicas: int) -> None:
        version = self.client._server_version
        # From "2.0." to "2.9.".
        if replicas > 1 and version[:2] == "2." and version[3] == ".":
            raise JetStreamError(
                "nats-server %s lets two writers into a replicated stream: %s needs "
                "2.10 or later" % (version, self.name)
            )


def _parse(message: "NatsMessage") -> "Any":
    """The JSON of a reply, with a stored message's bytes as "data", or its error."""
    text, data, message.data = message.data, b"", b""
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
    # After a fault in the server's log or store, the write may have been stored. After
    # an exceeded limit it has not.
    if not code or code == _STORE_FAILED and "exceeded" not in str(error):
        raise NatsUnavailable(str(error))
    raise error


def token(text: str) -> str:
    """Any text as one token of a subject, which is also a valid key in a bucket."""
    data = text.encode()
    if len(data) > _MAX_TOKEN_BYTES:
        return "==" + hexlify(sha256(data).digest()).decode()
    if data.strip(_UNESCAPED):
        text = ""
        for byte in data:
            text += chr(byte) if byte in _UNESCAPED else "=%02X" % byte
    return text or "="


def untoken(escaped: str) -> "str | None":
    """The text of a token. None if it is a digest, or not one of `token`'s."""
    try:
        text = "" if escaped == "=" else unescape(escaped, b"=")
    except ValueError:
        return None
    return text if token(text) == escaped else None
