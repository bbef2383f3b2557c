"""Forwards a journal to a destination: in order, at least once, after any delay."""

from perdure.actor.ref import check_ms
from perdure.codec import CodecError
from perdure.future import Future
from perdure.persistence.destination import Destination
from perdure.persistence.errors import CorruptSnapshot, EventsDeleted, PersistenceError
from perdure.persistence.extension import check_id, extension_of
from perdure.persistence.lanes import Reply, ask_store
from perdure.persistence.protocol import (
    Confirmed,
    Forwarded,
    ReplayedMessage,
    ReplayMessages,
)
from perdure.persistence.reader import FETCH, Reader
from perdure.persistence.watermark import MAX_OUTBOX_ID_BYTES, OutboxOffset, Watermark

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    from perdure.actor.ref import ActorRef
    from perdure.actor.system import ActorSystem
    from perdure.persistence.extension import Task
    from perdure.persistence.values import PersistentRepr

# What happens when the backlog of an outbox fills the journal.
REFUSE_WRITES = "refuse writes"
DROP_OLDEST = "drop oldest"

# These limits keep an id's offsets within the small snapshot that a full journal still
# accepts.
_MAX_OUTBOXES = 8
_MAX_NAME_BYTES = 64

_SAVE_AFTER_MS = 60_000
_RETRY_MS = 60_000
# Messages of an outbox to itself.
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
    A subclass with another kind of destination overrides `forward`.
    """

    batch_size = 4
    _whole = True
    # Identifies this journal's history: the end of the `writer_uuid` of the id's first
    # event, which no other journal has. Empty until that has been read. It stays None if
    # the saved offset has no origin, since the receivers already know this outbox without
    # one.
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
        if len(persistence_id.encode()) > MAX_OUTBOX_ID_BYTES:
            raise ValueError("an outbox's id is at most %d bytes" % MAX_OUTBOX_ID_BYTES)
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
        self.source = persistence_id if source is None else source
        self._may_drop = when_full == DROP_OLDEST
        self._resend_ms = resend_ms
        self._save_every = save_every
        self._unsaved_count = 0
        self._sent: Forwarded | None = None

    @staticmethod
    def forget(
        system: "ActorSystem", persistence_id: str, name: str = "outbox"
    ) -> "Future[None]":
        """Release the events that an outbox, now stopped for good, was holding."""
        extension, user = extension_of(system), object()
        watermark = Watermark.join(extension, persistence_id, user)

        def remove_offset() -> "Task":
            try:
                try:
                    yield from watermark.load_offsets()
                except CorruptSnapshot:
                    pass  # Saving replaces it, which lets retention go on.
                if _is_running(name, watermark):
                    raise PersistenceError("the outbox %r is still running" % name)
                watermark.offsets.pop(name, None)
                yield from watermark.save_offsets()
            finally:
                watermark.leave(user)

        what = "forget the outbox %r" % name
        return extension._run_task(remove_offset(), system.system_guardian, what)

    def forward(self, events: "list[PersistentRepr]") -> None:
        """Begin to send the next events after `offset`, of which there is at least one.

        It is not called again until `advance_to` or `retry_later` has been.
        """
        event = events[0]
        # All of a value's entries have the same origin, so any will do.
        if self._origin == "" and (not self.offset or event.writer_uuid[:1] == "$"):
            self._origin = event.writer_uuid[-8:]
        try:
            self._sent = Forwarded(self.source, event.sequence_nr, event.payload)
        except CodecError as error:
            self._batch = []
            return self._on_fetch_failed(error)
        if event.timestamp:
            self._sent.time_ms = event.timestamp
        if self._origin:
            self._sent.origin = self._origin
        self._destination.tell(self._sent, self.ref)
        self.start_timer(_RESEND, _RESEND, self._resend_ms, repeat=True)

    def advance_to(self, sequence_nr: int) -> None:
        """Go on after `sequence_nr`, up to which the destination has the events. It may
        be below `offset`, or beyond the events that `forward` was given."""
        batch, count = self._batch, max(1, sequence_nr - self.offset)
        if sequence_nr < self.offset:
            batch.clear()
        while batch and batch[0].sequence_nr <= sequence_nr:
            del batch[0]
        self.offset = sequence_nr
        self._unsaved_count += count
        if self._unsaved_count >= self._save_every:
            self._save()
        elif self._unsaved_count == count:
            self.start_timer(_SAVE, _SAVE, _SAVE_AFTER_MS)
        if batch:
            self.forward(batch)
        else:
            self._fetch()

    def retry_later(self) -> None:
        """Read the events after `offset` again, `resend_ms` from now."""
        self._batch = []
        self._retry(FETCH)

    def read_event(self, sequence_nr: int) -> "Future[PersistentRepr | None]":
        """That event of the id, or None if it has none. Fails with `EventsDeleted`."""
        name = self.persistence_id
        request = ReplayMessages(name, sequence_nr, sequence_nr, 1, Reply(), True)
        return Future(_event_in(ask_store(self._extension.journal_actor, request)))

    def pre_start(self) -> None:
        self._destination = Destination(self.system, self._target)
        watermark = extension_of(self.system)._journal._watermarks.get(
            self.persistence_id
        )
        if watermark is not None and _is_running(self._name, watermark):
            raise PersistenceError(
                "%r already has an outbox named %r" % (self.persistence_id, self._name)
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
                self.advance_to(message.sequence_nr)
        elif message is _RESEND:
            self._destination.tell(self._sent, self.ref)
        elif message is _SAVE:
            self._save()
        elif message is _LOAD:
            self._run(self._load(), "load its offset")
        else:
            super().receive(message)

    def _check_when_full(self) -> None:
        base = extension_of(self.system)._writers.get(self.persistence_id)
        if not self._may_drop or base is None:
            return
        if base._actor.retention is None and base._actor.snapshot_fields is None:
            raise PersistenceError(
                "DROP_OLDEST drops only events that a snapshot covers, so the actor of "
                "%r needs snapshot_fields or retention" % self.persistence_id
            )

    def _fits_writer(self) -> bool:
        """False, and the outbox stops, if `when_full` does not suit the id's actor, which
        may have started after it."""
        try:
            self._check_when_full()
        except PersistenceError as error:
            self.system.log(self.ref, "could not start", error)
            self.stop()
            return False
        return True

    def _on_write(self) -> None:
        if not self._may_drop or self._fits_writer():
            super()._on_write()

    def _load(self) -> "Task":
        watermark = self._watermark
        try:
            yield from watermark.load_offsets()
        except CorruptSnapshot as error:
            # Starting over sends duplicates, which a receiver must expect anyway.
            self.system.log(self.ref, "lost its offset, and starts over", error)
        except Exception:
            self._retry(_LOAD)
            raise
        if self not in watermark.readers or not self._fits_writer():
            return  # It has been stopped.
        saved = watermark.offsets.get(self._name)
        if saved is None and len(watermark.offsets) >= _MAX_OUTBOXES:
            self.stop()
            raise PersistenceError(
                "%r has %d outboxes" % (self.persistence_id, _MAX_OUTBOXES)
            )
        if saved:
            self.offset, self._origin = saved.sequence_nr, saved.origin
        if not saved or saved.may_drop != self._may_drop:
            self._unsaved_count = 1
            self._save()
        self.ref.tell_unbounded(FETCH)

    def _on_fetched(self) -> None:
        values = self._extension._value_journal
        if values and values.awaits_time(self._batch):
            self._fetch_again_later()
        elif self._batch:
            self.forward(self._batch)

    def _on_fetch_failed(self, error: Exception) -> None:
        first = self.offset + 1
        if not isinstance(error, EventsDeleted):
            what = "is stuck at event %d of %r" % (first, self.persistence_id)
            self.system.log(self.ref, what, error)
            self.start_timer(FETCH, FETCH, _RETRY_MS)
            return
        what = "skips deleted events %d to %d of %r" % (
            first,
            error.deleted_to,
            self.persistence_id,
        )
        self.system.log(self.ref, what, None)
        gap = OutboxGap(self.persistence_id, self._name, first, error.deleted_to)
        self.system.event_stream.publish(gap)
        self._unsaved_count = self._save_every
        self.advance_to(error.deleted_to)

    def _save(self) -> None:
        if self._unsaved_count:
            self._unsaved_count = 0
            offset = OutboxOffset(self.offset, self._may_drop, self._origin)
            self._watermark.offsets[self._name] = offset
            task = self._once_saved(self._watermark.save_offsets())
            self._run(task, "save its offset")

    def _once_saved(self, saving: "Task") -> "Task":
        try:
            yield from saving
        except Exception:
            self._unsaved_count += 1
            self._retry(_SAVE)
            raise

    def _retry(self, message: object) -> None:
        if self in self._watermark.readers:  # Else it has stopped.
            self.start_timer(message, message, self._resend_ms)


def _is_running(name: str, watermark: Watermark) -> bool:
    return any(
        isinstance(reader, Outbox) and reader._name == name
        for reader in watermark.readers
    )


def _event_in(replay: "Future[Any]") -> "Generator[Any, None, PersistentRepr | None]":
    response = yield from replay
    return response.persistent if type(response) is ReplayedMessage else None
