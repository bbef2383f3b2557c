"""The `Journal` of a `FlashStore`, and the actor that does its housekeeping."""

from perdure import codec
from perdure.actor.actor import Actor
from perdure.actor.messages import Failure
from perdure.errors import SequenceMismatch, WriteRejected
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

_IDLE_MS = 120_000
_CHECK_IDLE = "check_idle"


class JournalNearlyFull:
    """Published on the event stream when data that cannot be evicted fills 80%."""

    def __init__(self, used_bytes: int, capacity_bytes: int) -> None:
        self.used_bytes = used_bytes
        self.capacity_bytes = capacity_bytes

    def __repr__(self) -> str:
        return "JournalNearlyFull(%d, %d)" % (self.used_bytes, self.capacity_bytes)


class FlashJournal(Journal):
    """Turns `PersistentRepr` into the log's `Event`, and back."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine

    def attach(self, system: "ActorSystem") -> None:
        system.system_guardian.spawn(lambda: Caretaker(self._engine), "flash", 4)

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


class Caretaker(Actor):
    """Reports a nearly full log, and marks the log's end when idle and at shutdown.

    A mark is an empty record. Without one after it, damage to the newest operation would
    be taken for a torn write, and dropped without an error.
    """

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        engine.on_nearly_full = self._warn
        self._position = engine.position()

    def pre_start(self) -> None:
        self.start_timer(_CHECK_IDLE, _CHECK_IDLE, _IDLE_MS, repeat=True)

    def receive(self, message: object) -> None:
        if message is _CHECK_IDLE:
            before, self._position = self._position, self._engine.position()
            if before == self._position:
                self.system.pipe(self._engine.mark_end(), self.ref)
        elif isinstance(message, Failure):
            self.system.log(self.ref, "could not mark the log's end", message.error)

    def post_stop(self) -> None:
        self._engine.wait(self._engine.mark_end())

    def _warn(self, used_bytes: int, capacity_bytes: int, largest: str) -> None:
        what = (
            "is nearly full: %d of %d bytes cannot be deleted, and %r holds the most. "
            "Let its outbox catch up, give its actor snapshot_fields, or enlarge the "
            "journal." % (used_bytes, capacity_bytes, largest)
        )
        self.system.log(self.ref, what)
        self.system.event_stream.publish(JournalNearlyFull(used_bytes, capacity_bytes))
