"""What the journal and the snapshot store share: a stream with no expiry.

Each persistence id has a subject. A message is a magic word, a version, 8 random bytes,
a header of numbers, and a body; docs/nats-format.md has the details.
"""

import struct

from perdure.future import Future
from perdure.nats.errors import JetStreamError, MessageTooLarge, NatsError
from perdure.nats.jetstream import Stream, token

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.nats.client import NatsClient
    from perdure.nats.jetstream import Steps, StoredMessage, T

_MAGIC_BYTES = 3
_VERSION = 1
_NONCE_BYTES = 8
_DEFAULT_TIMEOUT_MS = 15_000
# What the JSON around a stored message takes at most, apart from its subject.
_REPLY_BYTES = 400
_NEVER_MS = 1 << 48

HEADER_AT = 12
# How often a write that loses the race for its fence is tried.
MAX_TRIES = 8


class NatsStore:
    """Uses the stream `<namespace>-<kind>`, which it makes if need be.

    A call retries through reconnections and elections for `timeout_ms`. With None that
    is 15 s, and for as long as it takes once a system's actors use the store.
    """

    # A subclass sets these. Its calls fail with `_error_type`.
    _kind: str
    _magic: bytes
    _share: int  # As for `Stream`.
    _error_type: "type[Exception]"

    def __init__(
        self,
        client: "NatsClient",
        namespace: str = "perdure",
        replicas: int = 1,
        timeout_ms: "int | None" = None,
    ) -> None:
        if not namespace:
            raise ValueError("a namespace is letters, digits, - and _, and not empty")
        self._client = client
        self._prefix = namespace + "." + self._kind + "."
        self._stream = Stream(
            client,
            namespace + "-" + self._kind,
            [self._prefix + "*"],
            replicas,
            _DEFAULT_TIMEOUT_MS if timeout_ms is None else timeout_ms,
            self._check_config,
            self._share,
            storage="file",
            retention="limits",
            discard="new",
            max_age=0,
            max_bytes=-1,
            max_msgs=-1,
            max_msgs_per_subject=-1,
        )
        # Longer than the stream's, so that an actor is told the cause of a timeout.
        self.call_timeout_ms = _NEVER_MS if timeout_ms is None else timeout_ms + 5000

    def attach(self, system: "ActorSystem") -> None:
        # An actor would stop at a timeout, so by default it waits out an outage.
        self._stream.waits_out_outages = self.call_timeout_ms == _NEVER_MS

    def _subject(self, persistence_id: str) -> str:
        return self._prefix + token(persistence_id)

    def _run(self, steps: "Steps[T]") -> "Future[T]":
        """A future that advances whether or not it is polled."""
        future = Future(self._with_store_errors(steps))
        self._client.system.when_done(future, _ignore_outcome)
        return future

    def _with_store_errors(self, steps: "Steps[T]") -> "Steps[T]":
        try:
            return (yield from steps)
        except NatsError as error:
            raise self._error_type("%s: %s" % (type(error).__name__, error))

    def _append(
        self, subject: str, body: bytes, fence: "int | None", may_reclaim: bool = True
    ) -> "Steps[int]":
        """`Stream.append`, with the common start put before the header and body."""
        client = self._client
        # It has to be read back, too: in Base64, inside JSON.
        limit = (client._max_in - len(subject) - _REPLY_BYTES) // 4 * 3
        if len(body) > limit:
            raise MessageTooLarge(
                "%d bytes are over the %d that max_message_bytes lets be read back"
                % (len(body), limit)
            )
        nonce = client.system.toolbox.random_bytes(_NONCE_BYTES)
        start = self._magic + bytes((_VERSION,)) + nonce
        return self._stream.append(subject, start + body, fence, may_reclaim)

    def _unpack(self, message: "StoredMessage | None", layout: str) -> "Any":
        """The numbers in a message's header. None if there is no message, or if another
        program wrote it, which is counted."""
        if message is None:
            return None
        data, end = message.data, HEADER_AT + struct.calcsize(layout)
        if not data.startswith(self._magic) or len(data) < end:
            self._client._count("foreign", "on " + repr(message.subject))
            return None
        if data[_MAGIC_BYTES] != _VERSION:
            raise self._error_type(
                "message %d of %s has format %d, which needs a newer Perdure"
                % (message.seq, self._stream.name, data[_MAGIC_BYTES])
            )
        return struct.unpack_from(layout, data, HEADER_AT)

    def _check_config(self, config: "dict[str, Any]") -> None:
        is_limited = config["max_bytes"] > 0 or config["max_msgs"] > 0
        if (
            config["max_age"]
            or config["max_msgs_per_subject"] > 0
            or config["storage"] != "file"
            or config["retention"] != "limits"
            or (is_limited and config["discard"] != "new")
        ):
            raise JetStreamError(
                "%s is set to forget messages: it needs storage 'file', retention "
                "'limits', discard 'new', and no limit by age or subject"
                % self._stream.name
            )


def _ignore_outcome(value: object, error: object) -> None:
    """The caller gets it from the future."""
