"""Copies a board's own journal to JetStream, each event once."""

from perdure.actor.dispatcher import Source
from perdure.future import Future
from perdure.nats.journal import NatsJournal
from perdure.persistence.errors import EventsDeleted, JournalError
from perdure.persistence.extension import check_id
from perdure.persistence.outbox import REFUSE_WRITES, Outbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.nats.jetstream import Steps
    from perdure.persistence.values import PersistentRepr

_MESSAGE_BYTES = 1024


class SourceTaken(JournalError):
    """The server has another history under this source. Published, and logged."""


class _Shipment:
    """The outcome of one attempt: the offset to go on from, or an error."""

    def __init__(self, outbox: "NatsOutbox") -> None:
        self.outbox = outbox
        # Set here, so that recording the outcome needs no heap.
        self.offset = 0
        self.error: Exception | None = None


class _Shipping(Source):
    """Has a deep sleep wait while a shipment is under way."""

    is_interrupt = True  # It has nothing to be polled for.
    is_under_way = False

    def __init__(self, journal: NatsJournal) -> None:
        self.is_reached = journal._client.is_reached

    def is_busy(self) -> bool:
        return self.is_under_way


class NatsOutbox(Outbox):
    """Ships the events of `persistence_id` to `journal`, as the id `source`.

    They keep their numbers, so the server's highest says exactly what it has.
    """

    batch_size = 8
    _shipped: "int | None" = None  # The server's highest, once it has been checked.
    _logged_error: "type | None" = None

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
        self._shipping = _Shipping(journal)

    def pre_start(self) -> None:
        super().pre_start()
        self.system.add_source(self._shipping)

    def perdure_end(self) -> None:
        super().perdure_end()
        self._shipping.is_under_way = False
        self.system.remove_source(self._shipping)

    def forward(self, events: "list[PersistentRepr]") -> None:
        self._shipping.is_under_way = True
        self.system.pipe(Future(self._ship(events, _Shipment(self))), self.ref)

    def receive(self, message: "Any") -> None:
        if type(message) is not _Shipment:
            super().receive(message)
        elif message.outbox is not self:
            pass  # It is for this actor's instance before a restart.
        elif message.error:
            self._failed(message.error)
        else:
            self._logged_error, self._shipping.is_under_way = None, False
            self.advance_to(message.offset)

    def _failed(self, error: Exception) -> None:
        self._shipped, self._shipping.is_under_way = None, False
        if type(error) is not self._logged_error:
            self._logged_error = type(error)
            what = "cannot ship %r yet: %s" % (self.persistence_id, error)
            self.system.log(self.ref, what, None)
            if type(error) is SourceTaken:
                self.system.event_stream.publish(error)
        self.retry_later()

    def _ship(
        self, events: "list[PersistentRepr]", shipment: _Shipment
    ) -> "Steps[_Shipment]":
        try:
            if self._shipped is None:
                shipment.offset = yield from self._compare_with_server()
                if shipment.offset != self.offset:
                    return shipment
            copies = self._first_message(events)
            yield from self._journal._write_copies(copies, self._shipped)
            shipment.offset = self._shipped = copies[-1].sequence_nr
        except Exception as error:
            shipment.error = error
        return shipment

    def _compare_with_server(self) -> "Steps[int]":
        """Find the server's last event in the local journal, and give the offset.

        By their numbers alone, the events of a wiped board would be taken for
        duplicates. So the writer is compared too, which is new at each boot.
        """
        head = yield from self._journal._from_head(self.source, lambda head: head)
        offset = highest = head.highest
        try:
            local = yield from self.read_event(highest or 1)
            if highest and not (local and local.writer_uuid.encode() == head.writer):
                raise SourceTaken(
                    "the server has %d events of %r from another history. If this "
                    "board was wiped or replaced, give its outbox a new source"
                    % (highest, self.source)
                )
        except EventsDeleted as error:
            # A gap that has been reported is not gone over again.
            offset = max(highest, min(error.deleted_to, self.offset))
        self._shipped = highest
        return offset

    def _first_message(self, events: "list[PersistentRepr]") -> "list[PersistentRepr]":
        """The first events that are consecutive and fit a small message, as `source`."""
        copies: list[PersistentRepr] = []
        size = 0
        for event in events:
            size += len(event.encoded_payload())
            follows = event.sequence_nr == events[0].sequence_nr + len(copies)
            if copies and (size > _MESSAGE_BYTES or not follows):
                break
            copies.append(event.replace(persistence_id=self.source))
        return copies
