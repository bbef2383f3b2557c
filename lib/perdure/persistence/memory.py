"""Stores that live in RAM, for tests. They keep bytes, as real stores do, so that
what they accept and return is the same."""

from perdure import codec
from perdure.future import failed, ready
from perdure.persistence.errors import (
    JournalError,
    SnapshotError,
    WriteRejected,
)
from perdure.persistence.stores import (
    Journal,
    SnapshotStore,
    check_write,
    decode_snapshot,
)
from perdure.persistence.values import PersistentRepr, SnapshotMetadata

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.future import Future
    from perdure.persistence.values import Snapshot, SnapshotSelectionCriteria

    # Number, payload, and the writer, manifest, timestamp and metadata together.
    Row = tuple[int, bytes, bytes]

_KEPT_FIELDS = ("writer_uuid", "manifest", "timestamp", "metadata")


class InMemoryJournal(Journal):
    def __init__(self) -> None:
        self._rows: dict[str, list[Row]] = {}
        self._deleted_to: dict[str, int] = {}

    def write_messages(
        self, messages: "list[PersistentRepr]", after: "int | None" = None
    ) -> "Future[None]":
        if not messages:
            return ready(None)
        name = messages[0].persistence_id
        try:
            check_write(messages, self._highest(name), after)
            rows = [_row(message) for message in messages]
        except JournalError as error:
            return failed(error)
        except codec.CodecError as error:
            return failed(WriteRejected("an event of %r: %s" % (name, error)))
        self._rows.setdefault(name, []).extend(rows)
        return ready(None)

    def replay_messages(
        self, persistence_id: str, from_sequence_nr: int, to_sequence_nr: int, max: int
    ) -> "Future[list[PersistentRepr]]":
        rows = self._rows.get(persistence_id, [])
        start = _count_up_to(rows, from_sequence_nr - 1)
        end = min(_count_up_to(rows, to_sequence_nr), start + max)
        return ready([_event(persistence_id, rows[at]) for at in range(start, end)])

    def delete_messages_to(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        limit = min(to_sequence_nr, self._highest(persistence_id))
        if limit > self._deleted_to.get(persistence_id, 0):
            rows = self._rows[persistence_id]
            del rows[: _count_up_to(rows, limit)]
            self._deleted_to[persistence_id] = limit
        return ready(None)

    def highest_sequence_nr(self, persistence_id: str) -> "Future[int]":
        return ready(self._highest(persistence_id))

    def deleted_to(self, persistence_id: str) -> "Future[int]":
        return ready(self._deleted_to.get(persistence_id, 0))

    def persistence_ids(self) -> "Future[list[str]]":
        return ready(sorted(self._rows))

    def _highest(self, persistence_id: str) -> int:
        rows = self._rows.get(persistence_id)
        return rows[-1][0] if rows else self._deleted_to.get(persistence_id, 0)


def _row(message: PersistentRepr) -> "Row":
    fields = codec.encode([getattr(message, name) for name in _KEPT_FIELDS])
    return message.sequence_nr, message.encoded_payload(), fields


def _event(persistence_id: str, row: "Row") -> PersistentRepr:
    fields = dict(zip(_KEPT_FIELDS, codec.decode(row[2])))
    return PersistentRepr.from_encoded(persistence_id, row[0], row[1], **fields)


def _count_up_to(rows: "list[Row]", sequence_nr: int) -> int:
    low, high = 0, len(rows)
    while low < high:
        middle = (low + high) // 2
        if rows[middle][0] <= sequence_nr:
            low = middle + 1
        else:
            high = middle
    return low


class InMemorySnapshotStore(SnapshotStore):
    def __init__(self) -> None:
        # Id -> number -> timestamp, extra metadata and data.
        self._saved: dict[str, dict[int, tuple[int, bytes, bytes]]] = {}

    def save_snapshot(self, metadata: SnapshotMetadata, data: object) -> "Future[None]":
        name = metadata.persistence_id
        try:
            extra, encoded = codec.encode(metadata.metadata), codec.encode(data)
        except codec.CodecError as error:
            return failed(SnapshotError("a snapshot of %r: %s" % (name, error)))
        saved = self._saved.setdefault(name, {})
        saved[metadata.sequence_nr] = metadata.timestamp, extra, encoded
        return ready(None)

    def load_snapshot(
        self, persistence_id: str, criteria: "SnapshotSelectionCriteria"
    ) -> "Future[Snapshot | None]":
        numbers = self._matching(persistence_id, criteria)
        if not numbers:
            return ready(None)
        number = max(numbers)
        timestamp, extra, data = self._saved[persistence_id][number]
        metadata = SnapshotMetadata(persistence_id, number, timestamp)
        try:
            metadata.metadata = decode_snapshot(metadata, extra).data
            return ready(decode_snapshot(metadata, data))
        except SnapshotError as error:
            return failed(error)

    def delete_snapshot(self, metadata: SnapshotMetadata) -> "Future[None]":
        saved = self._saved.get(metadata.persistence_id, {})
        number = metadata.sequence_nr
        if number in saved and metadata.timestamp in (0, saved[number][0]):
            del saved[number]
        return ready(None)

    def delete_snapshots(
        self, persistence_id: str, criteria: "SnapshotSelectionCriteria"
    ) -> "Future[None]":
        for number in self._matching(persistence_id, criteria):
            del self._saved[persistence_id][number]
        return ready(None)

    def _matching(
        self, persistence_id: str, criteria: "SnapshotSelectionCriteria"
    ) -> "list[int]":
        return [
            number
            for number, saved in self._saved.get(persistence_id, {}).items()
            if criteria.matches(SnapshotMetadata(persistence_id, number, saved[0]))
        ]
