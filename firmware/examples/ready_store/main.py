"""A journal of your own that never has to wait, so it returns completed futures."""

from perdure import ActorSystem, Future, codec, failed, ready
from perdure.persistence import (
    InMemorySnapshotStore,
    Journal,
    PersistenceExtensionId,
    PersistentActor,
    PersistentRepr,
    SequenceMismatch,
    WriteRejected,
    check_write,
)

FIELDS = ("writer_uuid", "manifest", "timestamp", "metadata")


class TableJournal(Journal):
    """Its dicts stand for whatever you have: battery-backed RAM, a database."""

    def __init__(self) -> None:
        self.rows: dict[str, dict[int, tuple[bytes, bytes]]] = {}
        self.highest: dict[str, int] = {}
        self.deleted: dict[str, int] = {}

    def write_messages(
        self, messages: "list[PersistentRepr]", after: "int | None" = None
    ) -> "Future[None]":
        if not messages:
            return ready(None)
        name, rows = messages[0].persistence_id, {}
        # Errors go into the future, and come before any change: a write is atomic.
        try:
            check_write(messages, self.highest.get(name, 0), after)
            for event in messages:
                fields = codec.encode({key: getattr(event, key) for key in FIELDS})
                rows[event.sequence_nr] = event.encoded_payload(), fields
        except SequenceMismatch as error:
            return failed(error)
        except codec.CodecError as error:
            return failed(WriteRejected(str(error)))
        self.rows.setdefault(name, {}).update(rows)
        self.highest[name] = messages[-1].sequence_nr
        return ready(None)

    def replay_messages(
        self, persistence_id: str, from_sequence_nr: int, to_sequence_nr: int, max: int
    ) -> "Future[list[PersistentRepr]]":
        rows = self.rows.get(persistence_id, {})
        events: list[PersistentRepr] = []
        for number in sorted(rows):
            if from_sequence_nr <= number <= to_sequence_nr and len(events) < max:
                data, fields = rows[number][0], codec.decode(rows[number][1])
                events.append(
                    PersistentRepr.from_encoded(persistence_id, number, data, **fields)
                )
        return ready(events)

    def delete_messages_to(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        limit = min(to_sequence_nr, self.highest.get(persistence_id, 0))
        if limit > self.deleted.get(persistence_id, 0):
            rows = self.rows[persistence_id]
            self.rows[persistence_id] = {n: rows[n] for n in rows if n > limit}
            self.deleted[persistence_id] = limit
        return ready(None)

    def highest_sequence_nr(self, persistence_id: str) -> "Future[int]":
        return ready(self.highest.get(persistence_id, 0))

    def deleted_to(self, persistence_id: str) -> "Future[int]":
        return ready(self.deleted.get(persistence_id, 0))


class Door(PersistentActor):
    persistence_id = "door"
    snapshot_fields = ("position",)
    position = "closed"

    def receive_command(self, command: object) -> None:
        if command in ("opened", "closed"):
            self.persist(command, self.on_stored)
        else:
            self.unhandled(command)

    def on_stored(self, event: str) -> None:
        self.position = event
        print("stored", event)

    def receive_recover(self, event: str) -> None:
        self.position = event
        print("replayed", event)


def main() -> None:
    system = ActorSystem()
    system.register_extension(
        PersistenceExtensionId(TableJournal(), InMemorySnapshotStore())
    )
    for command in "opened", "closed":
        door = system.spawn(Door)
        door.tell(command)
        system.run_until_idle()
        system.stop(door)


if __name__ == "__main__":
    main()
