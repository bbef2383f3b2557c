"""The `Journal` of a `FlashStore`."""

from perdure import codec
from perdure.errors import SequenceMismatch, WriteRejected
from perdure.flash.caretaker import start_caretaker
from perdure.flash.damage import Damaged
from perdure.flash.events import Event, unreadable_event
from perdure.future import failed, ready
from perdure.persistence.stores import Journal
from perdure.persistence.values import PersistentRepr, encoded_event

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.system import ActorSystem
    from perdure.flash.engine import Engine
    from perdure.future import Future


class FlashJournal(Journal):
    """Turns `PersistentRepr` into the log's `Event`, and back."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine

    def attach(self, system: "ActorSystem") -> None:
        start_caretaker(system, self._engine)

    def write_messages(
        self, messages: "list[PersistentRepr]", after: "int | None" = None
    ) -> "Future[None]":
        if not messages:
            return ready(None)
        name = messages[0].persistence_id
        events = []
        try:
            for each in messages:
                if each.persistence_id != name:
                    why = "one write holds events of one id: %r, not %r" % (name, each)
                    return failed(SequenceMismatch(why))
                payload, details = each.encoded_payload(), b""
                if each.manifest or each.timestamp or each.metadata is not None:
                    details = codec.encode(
                        [each.manifest, each.timestamp, each.metadata]
                    )
                events.append(
                    Event(each.sequence_nr, payload, each.writer_uuid, details)
                )
        except codec.CodecError as error:
            return failed(WriteRejected("an event of %r: %s" % (name, error)))
        return self._engine.append(name, events, after)

    def replay_messages(
        self, persistence_id: str, from_sequence_nr: int, to_sequence_nr: int, max: int
    ) -> "Future[list[PersistentRepr]]":
        def build(
            number: int, payload: bytes, writer: str, details: bytes
        ) -> PersistentRepr:
            if details:
                return _with_details(persistence_id, number, payload, writer, details)
            return encoded_event(persistence_id, number, payload, writer)

        return self._engine.read(
            persistence_id, from_sequence_nr, to_sequence_nr, max, build
        )

    def delete_messages_to(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        return self._engine.delete_to(persistence_id, to_sequence_nr)

    def mark_expendable(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        return self._engine.mark_expendable(persistence_id, to_sequence_nr)

    def room(self, persistence_id: str) -> "int | None":
        return self._engine.room(persistence_id)

    def highest_sequence_nr(self, persistence_id: str) -> "Future[int]":
        return self._engine.highest(persistence_id)

    def deleted_to(self, persistence_id: str) -> "Future[int]":
        return self._engine.deleted_to(persistence_id)

    def persistence_ids(self) -> "Future[list[str]]":
        return self._engine.names()


def _with_details(
    name: str, number: int, payload: bytes, writer: str, details: bytes
) -> PersistentRepr:
    try:
        values = codec.decode(details)
    except codec.CodecError as error:
        raise Damaged("the metadata of event %d of %r: %s" % (number, name, error))
    if type(values) is not list or len(values) != 3:
        raise unreadable_event(number, name)
    manifest, timestamp, metadata = values
    return PersistentRepr.from_encoded(
        name,
        number,
        payload,
        writer_uuid=writer,
        manifest=manifest,
        timestamp=timestamp,
        metadata=metadata,
    )
