"""Copies a board's own journal to JetStream, each event once."""

from perdure.future import Future
from perdure.nats.journal import NatsJournal
from perdure.persistence import errand
from perdure.persistence.errors import EventsDeleted, JournalError
from perdure.persistence.extension import check_id
from perdure.persistence.journal_protocol import ReplayedMessage, ReplayMessages
from perdure.persistence.outbox import REFUSE_WRITES, Outbox
from perdure.persistence.reader import FETCH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.nats.jetstream import Steps
    from perdure.persistence.values import PersistentRepr

_MESSAGE_BYTES = 1024


class SourceTaken(JournalError):
    """The server has another history under this source. Published, and logged."""


class NatsOutbox(Outbox):
    """Ships the events of `persistence_id` to `journal`, as the id `source`.

    They keep their numbers, so the server's highest says exactly what it has.
    """

    _batch_size = 8
    _shipped: "int | None" = None  # The server's highest, once it has been checked.
    _trouble: "type | None" = None

    def __init__(
        self,
        persistence_id: str,
        journal: NatsJournal,
        source: str,
        name: str = "nats",
        when_full: str = REFUSE_WRITES,
        resend_ms: int = 5000,
        save_every: int = 32,
    ) -> None:
        if not isinstance(journal, NatsJournal):
            raise TypeError("a NatsOutbox ships to a NatsJournal, not %r" % (journal,))
        check_id(source, "a NatsOutbox's source")
        super().__init__(
            persistence_id, "/", name, source, when_full, resend_ms, save_every
        )
        self._journal = journal

    def receive(self, message: "Any") -> None:
        if type(message) is not tuple:
            super().receive(message)
        elif message[0] is not self:
            pass  # For the incarnation before a restart.
        elif isinstance(message[1], Exception):
            self._try_later(message[1])
        else:
            self._go_on_after(message[1])

    def _go_on_after(self, offset: int) -> None:
        self._trouble = None
        if offset < self._offset:
            self._batch = []
        self._batch = [event for event in self._batch if event.sequence_nr > offset]
        self._advance(offset, max(1, offset - self._offset))

    def _try_later(self, error: Exception) -> None:
        self._shipped, self._batch = None, []
        if type(error) is not self._trouble:
            self._trouble = type(error)
            what = "cannot ship %r yet: %s" % (self._id, error)
            self.system.log(self.ref, what, None)
            if type(error) is SourceTaken:
                self.system.event_stream.publish(error)
        self.start_timer(FETCH, FETCH, self._resend_ms)

    def _fetched(self) -> None:
        if self._batch:
            self.system.pipe(Future(self._attempt()), self.ref)

    def _attempt(self) -> "Steps[tuple[object, object]]":
        """Gives the offset to go on from, or the error."""
        try:
            if self._shipped is None:
                offset = yield from self._compare()
                if offset != self._offset:
                    return self, offset
            events = self._next_run()
            steps = self._journal._write(events, self._shipped, False)
            yield from self._journal._stream.run(steps)
            self._shipped = events[-1].sequence_nr
            return self, self._shipped
        except Exception as error:
            return self, error

    def _compare(self) -> "Steps[int]":
        """Find the server's last event in this journal. Numbers alone would let the
        events of a wiped board pass for duplicates, but each boot has its own writer.
        """
        journal = self._journal
        head = yield from journal._stream.run(journal._head(self._source))
        offset = highest = head.highest
        number = highest or 1
        request = ReplayMessages(self._id, number, number, 1, errand.Answer(), True)
        try:
            answer = yield from errand.call(self._extension.journal_actor, request)
            if highest and (
                type(answer) is not ReplayedMessage
                or answer.persistent.writer_uuid.encode() != head.writer
            ):
                raise SourceTaken(
                    "the server has %d events of %r from another history. If this "
                    "board was wiped or replaced, give its outbox a new source"
                    % (highest, self._source)
                )
        except EventsDeleted as error:
            # A gap that has been reported is not gone over again.
            offset = max(highest, min(error.deleted_to, self._offset))
        self._shipped = highest
        return offset

    def _next_run(self) -> "list[PersistentRepr]":
        """Events that follow one another and make a small message."""
        events: list[PersistentRepr] = []
        size = 0
        for event in self._batch:
            size += len(event.encoded_payload())
            follows = event.sequence_nr == self._batch[0].sequence_nr + len(events)
            if events and (size > _MESSAGE_BYTES or not follows):
                break
            events.append(event._with("persistence_id", self._source))
        return events
