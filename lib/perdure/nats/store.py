"""What the journal and the snapshot store share: a stream that forgets nothing."""

import struct

from perdure.future import PENDING, Future
from perdure.nats.errors import JetStreamError, MessageTooLarge, NatsError
from perdure.nats.jetstream import Stream, token

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.nats.client import NatsClient
    from perdure.nats.jetstream import Steps, Stored, T

_TIMEOUT_MS = 15_000
_NEVER_MS = 1 << 48


class StoreStream(Stream):
    """One subject for each persistence id. A message begins with `start`, a version
    and 8 random bytes; docs/nats-format.md has the rest."""

    def __init__(
        self,
        client: "NatsClient",
        namespace: str,
        kind: str,
        replicas: int,
        timeout_ms: "int | None",
        start: bytes,
        error: "type[Exception]",
    ) -> None:
        self.prefix = namespace + "." + kind + "."
        self._magic = start
        self._error_type = error
        # Longer than its own, so that an actor hears the cause, not just of a timeout.
        self.patience_ms = _NEVER_MS if timeout_ms is None else timeout_ms + 5000
        super().__init__(
            client,
            (namespace or ".") + "-" + kind,
            [self.prefix + "*"],
            replicas,
            _TIMEOUT_MS if timeout_ms is None else timeout_ms,
            storage="file",
            retention="limits",
            discard="new",
            max_age=0,
            max_bytes=-1,
            max_msgs=-1,
            max_msgs_per_subject=-1,
        )

    def serve_actors(self) -> None:
        """An actor would stop at a timeout, so by default it waits out an outage."""
        self.is_patient = self.patience_ms == _NEVER_MS

    def subject(self, persistence_id: str) -> str:
        return self.prefix + token(persistence_id)

    def run(self, steps: "Steps[T]") -> "Future[T]":
        """A future that advances whether or not it is polled."""
        future = Future(self._translated(steps))
        # Not at once, since the caller may be deep in a board's small stack.
        self.client.system.call_with_retry(self._drive, future)
        return future

    def add(
        self, subject: str, body: bytes, fence: "int | None", **options: "Any"
    ) -> "Steps[int]":
        client = self.client
        # It has to come back, too: in Base64, inside JSON.
        room = (client._max_in - len(subject) - 400) // 4 * 3
        if len(body) > room:
            raise MessageTooLarge(
                "%d bytes are over the %d that max_message_bytes lets be read back"
                % (len(body), room)
            )
        start = self._magic + b"\x01" + client.system.toolbox.random_bytes(8)
        return self.append(subject, start + body, fence, **options)

    def fields(self, found: "Stored", layout: str) -> "Any":
        """The numbers after the common start. None, and counted, for a stranger's."""
        data = found[1]
        if data[:3] != self._magic or len(data) < 12 + struct.calcsize(layout):
            self.client._count("foreign", "on " + repr(found[2]))
            return None
        if data[3] != 1:
            raise self._error_type(
                "message %d of %s has format %d, which needs a newer Perdure"
                % (found[0], self.name, data[3])
            )
        return struct.unpack_from(layout, data, 12)

    def _translated(self, steps: "Steps[T]") -> "Steps[T]":
        try:
            return (yield from steps)
        except NatsError as error:
            raise self._error_type("%s: %s" % (type(error).__name__, error))

    def _drive(self, future: "Future[Any]") -> None:
        try:
            if future.poll() is PENDING:
                self.client.system.when_done(future, lambda *_: self._drive(future))
        except Exception as error:
            if error is not future._error:
                raise  # The heap is full, and this will be called again.

    def _check(self, config: "Any") -> None:
        super()._check(config)
        limited = config["max_bytes"] > 0 or config["max_msgs"] > 0
        if (
            config["max_age"]
            or config["max_msgs_per_subject"] > 0
            or config["storage"] != "file"
            or config["retention"] != "limits"
            or (limited and config["discard"] != "new")
        ):
            self.config = None
            raise JetStreamError(
                "%s is set to forget messages: it needs storage 'file', retention "
                "'limits', discard 'new', and no limit by age or subject" % self.name
            )
