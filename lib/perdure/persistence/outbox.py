"""Forwards a journal to a destination: in order, at least once, however late."""

from perdure.actor.ref import check_ms
from perdure.codec import CodecError
from perdure.persistence import errand
from perdure.persistence.claims import LONGEST_ID, Claims
from perdure.persistence.destination import Destination
from perdure.persistence.errors import CorruptSnapshot, EventsDeleted, PersistenceError
from perdure.persistence.extension import check_id, extension_of
from perdure.persistence.forwarding import Confirmed, Forwarded
from perdure.persistence.reader import FETCH, Reader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.ref import ActorRef
    from perdure.actor.system import ActorSystem
    from perdure.future import Future
    from perdure.persistence.errand import Errand

# What an outbox that is behind does to a full journal.
REFUSE_WRITES = "refuse writes"
DROP_OLDEST = "drop oldest"

# With these, an id's offsets fit the small snapshot that a full journal has room for.
_MAX_OUTBOXES = 8
_MAX_NAME_BYTES = 64

_SAVE_AFTER_MS = 60_000
_RETRY_MS = 60_000
_LOAD, _RESEND, _SAVE = object(), object(), object()


class OutboxGap:
    """Published when events were deleted before an outbox could forward them."""

    def __init__(self, persistence_id: str, name: str, first: int, last: int) -> None:
        self.persistence_id = persistence_id
        self.name = name
        self.from_sequence_nr = first
        self.to_sequence_nr = last


class Outbox(Reader):
    """Tells `destination` each event of `persistence_id` as a `Forwarded`, and the
    next once that is `Confirmed`. The backlog stays in the journal, not in RAM.

    `name` identifies its saved offset, and `source` the sender to the receiver.
    """

    _batch_size = 4
    _whole = True
    # Part of the writer id of the journal's first event, which no other journal has.
    # Empty until that has been read. None for an outbox whose saved offset has no
    # origin, since its receivers know it without one.
    _origin: "str | None" = ""

    def __init__(
        self,
        persistence_id: str,
        destination: "ActorRef | str",
        name: str = "outbox",
        source: "str | None" = None,
        when_full: str = REFUSE_WRITES,
        resend_ms: int = 5000,
        save_every: int = 32,
    ) -> None:
        check_id(persistence_id, "an Outbox")
        check_ms("resend_ms", resend_ms, 1)
        if len(persistence_id.encode()) > LONGEST_ID:
            raise ValueError("an outbox's id is at most %d bytes" % LONGEST_ID)
        if type(name) is not str or not 0 < len(name.encode()) <= _MAX_NAME_BYTES:
            raise ValueError("an outbox's name is 1 to %d bytes" % _MAX_NAME_BYTES)
        if source is not None and (type(source) is not str or len(source) > 255):
            raise ValueError("an outbox's source is text of at most 255 characters")
        if when_full not in (REFUSE_WRITES, DROP_OLDEST):
            raise ValueError("when_full must be REFUSE_WRITES or DROP_OLDEST")
        if save_every < 1:
            raise ValueError("save_every must be 1 or more")
        super().__init__(persistence_id, 0)
        self._target = destination
        self._name = name
        self._source = persistence_id if source is None else source
        self._may_drop = when_full == DROP_OLDEST
        self._resend_ms = resend_ms
        self._save_every = save_every
        self._unsaved = 0
        self._sent: Forwarded | None = None

    @staticmethod
    def forget(
        system: "ActorSystem", persistence_id: str, name: str = "outbox"
    ) -> "Future[None]":
        """Release the events that an outbox, now stopped for good, was holding."""
        user = object()
        claims = Claims.join(extension_of(system), persistence_id, user)

        def steps() -> "Errand":
            try:
                try:
                    yield from claims.load()
                except CorruptSnapshot:
                    pass  # Saving replaces it, which lets retention go on.
                if _is_running(claims, name):
                    raise PersistenceError("the outbox %r is still running" % name)
                claims.offsets.pop(name, None)
                yield from claims.save()
            finally:
                claims.leave(user)

        return errand.run(
            steps(), system.system_guardian, "forget the outbox %r" % name
        )

    def pre_start(self) -> None:
        self._destination = Destination(self.system, self._target)
        claims = extension_of(self.system)._journal._claims.get(self._id)
        if claims is not None and _is_running(claims, self._name):
            raise PersistenceError(
                "%r already has an outbox named %r" % (self._id, self._name)
            )
        self._check_when_full()
        super().pre_start()
        self.ref.tell_unbounded(_LOAD)

    def post_stop(self) -> None:
        self._save()
        super().post_stop()

    def receive(self, message: "Any") -> None:
        if type(message) is Confirmed:
            if self._sent and message.sequence_nr == self._sent.sequence_nr:
                self._sent = None
                self.cancel_timer(_RESEND)
                self._advance(self._batch.pop(0).sequence_nr)
        elif message is _RESEND:
            self._destination.tell(self._sent, self.ref)
        elif message is _SAVE:
            self._save()
        elif message is _LOAD:
            errand.run(self._load(), self.ref, "load its offset")
        else:
            super().receive(message)

    def _check_when_full(self) -> None:
        cell = extension_of(self.system)._writers.get(self._id)
        writer: Any = cell and cell.actor
        if not self._may_drop or writer is None:
            return
        if writer.retention is None and writer.snapshot_fields is None:
            raise PersistenceError(
                "DROP_OLDEST drops only events that a snapshot covers, so the actor of "
                "%r needs snapshot_fields or retention" % self._id
            )

    def _fits_writer(self) -> bool:
        """Stop, if a writer that started after this outbox rules out its setting."""
        try:
            self._check_when_full()
        except PersistenceError as error:
            self.system.log(self.ref, "could not start", error)
            self.stop()
            return False
        return True

    def _hear_of_write(self) -> None:
        if not self._may_drop or self._fits_writer():
            super()._hear_of_write()

    def _load(self) -> "Errand":
        claims = self._claims
        try:
            yield from claims.load()
        except CorruptSnapshot as error:
            # Starting over sends duplicates, which a receiver must expect anyway.
            self.system.log(self.ref, "lost its offset, and starts over", error)
        except Exception:
            self._retry(_LOAD)
            raise
        if self not in claims.readers or not self._fits_writer():
            return  # It has been stopped.
        saved = claims.offsets.get(self._name)
        if saved is None and len(claims.offsets) >= _MAX_OUTBOXES:
            self.stop()
            raise PersistenceError("%r has %d outboxes" % (self._id, _MAX_OUTBOXES))
        if saved:
            self._offset, self._origin = saved[0], saved[2] if saved[2:] else None
        if not saved or saved[1] != self._may_drop:
            self._unsaved = 1
            self._save()
        self.ref.tell_unbounded(FETCH)

    def _fetched(self) -> None:
        if not self._batch:
            return
        event = self._batch[0]
        if not self._offset and self._origin == "":
            self._origin = event.writer_uuid[-8:]
        try:
            self._sent = Forwarded(self._source, event.sequence_nr, event.payload)
        except CodecError as error:
            self._batch = []
            return self._fetch_failed(error)
        if self._origin:
            self._sent.origin = self._origin
        self._destination.tell(self._sent, self.ref)
        self.start_timer(_RESEND, _RESEND, self._resend_ms, repeat=True)

    def _fetch_failed(self, error: Exception) -> None:
        first = self._offset + 1
        if not isinstance(error, EventsDeleted):
            what = "is stuck at event %d of %r" % (first, self._id)
            self.system.log(self.ref, what, error)
            self.start_timer(FETCH, FETCH, _RETRY_MS)
            return
        what = "skips deleted events %d to %d of %r" % (
            first,
            error.deleted_to,
            self._id,
        )
        self.system.log(self.ref, what, None)
        gap = OutboxGap(self._id, self._name, first, error.deleted_to)
        self.system.event_stream.publish(gap)
        self._unsaved = self._save_every
        self._advance(error.deleted_to)

    def _advance(self, offset: int, count: int = 1) -> None:
        self._offset = offset
        self._unsaved += count
        if self._unsaved >= self._save_every:
            self._save()
        elif self._unsaved == count:
            self.start_timer(_SAVE, _SAVE, _SAVE_AFTER_MS)
        if self._batch:
            self._fetched()
        else:
            self._fetch()

    def _save(self) -> None:
        if self._unsaved:
            self._unsaved = 0
            entry = self._offset, self._may_drop, self._origin
            self._claims.offsets[self._name] = entry
            steps = self._once_saved(self._claims.save())
            errand.run(steps, self.ref, "save its offset")

    def _once_saved(self, saving: "Errand") -> "Errand":
        try:
            yield from saving
        except Exception:
            self._unsaved += 1
            self._retry(_SAVE)
            raise

    def _retry(self, step: object) -> None:
        if self in self._claims.readers:
            self.start_timer(step, step, self._resend_ms)


def _is_running(claims: Claims, name: str) -> bool:
    return any(getattr(reader, "_name", None) == name for reader in claims.readers)
