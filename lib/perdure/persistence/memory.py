"""Stores that live in RAM, for tests. They keep bytes, as real stores do, so that
what they accept and return is the same."""

import gc
from collections import namedtuple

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

# An event: `payload` is encoded, and `fields` is the encoded list of `_KEPT_FIELDS`.
_Row = namedtuple("_Row", ("sequence_nr", "payload", "fields"))
# How many of an id's oldest rows are expendable, and their size in bytes.
_Expendable = namedtuple("_Expendable", ("rows", "size"))
# A snapshot: its `metadata.metadata` and its data are encoded.
_Saved = namedtuple("_Saved", ("timestamp", "metadata", "data"))

_KEPT_FIELDS = ("writer_uuid", "manifest", "timestamp", "metadata")
# What a row takes on a board, beside its payload.
_ROW_BYTES = 64


class InMemoryJournal(Journal):
    """Keeps expendable events up to about `history_bytes`, for all ids together.

    By default that is a sixteenth of MicroPython's heap, or 16 MiB on CPython.
    """

    def __init__(self, history_bytes: "int | None" = None) -> None:
        if history_bytes is None:
            history_bytes = 1 << 24
            if hasattr(gc, "mem_free"):
                history_bytes = (gc.mem_free() + gc.mem_alloc()) // 16
        if type(history_bytes) is not int or history_bytes < 0:
            raise ValueError("history_bytes must be 0 or more")
        self._history_bytes = history_bytes
        self._expendable: dict[str, _Expendable] = {}
        self._rows: dict[str, list[_Row]] = {}
        self._deleted_to: dict[str, int] = {}

    def write_messages(
        self, messages: "list[PersistentRepr]", after: "int | None" = None
    ) -> "Future[None]":
        if not messages:
            return ready(None)
        name = messages[0].persistence_id
        try:
            check_write(messages, self._highest(name), after)
            rows = self._rows.get(name, [])[-1:]
            earlier = len(rows)
            for message in messages:
                rows.append(_row(message, rows[-1].fields if rows else b""))
        except JournalError as error:
            return failed(error)
        except codec.CodecError as error:
            return failed(WriteRejected("an event of %r: %s" % (name, error)))
        self._rows.setdefault(name, []).extend(rows[earlier:])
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
            count = _count_up_to(rows, limit)
            marked, size = self._expendable.get(persistence_id, (0, 0))
            gone = min(count, marked)
            size -= sum(_size(rows[at]) for at in range(gone))
            self._expendable[persistence_id] = _Expendable(marked - gone, size)
            del rows[:count]
            self._deleted_to[persistence_id] = limit
        return ready(None)

    def mark_expendable(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        if persistence_id not in self._rows:
            return ready(None)
        rows, sizes = self._rows[persistence_id], self._expendable
        before, size = sizes.get(persistence_id, (0, 0))
        marked = _count_up_to(rows, to_sequence_nr)
        size += sum(_size(rows[at]) for at in range(before, marked))
        size -= sum(_size(rows[at]) for at in range(marked, before))
        sizes[persistence_id] = _Expendable(marked, size)
        excess = sum(each.size for each in sizes.values()) - self._history_bytes
        while excess > 0:
            name = max(sizes, key=lambda name: sizes[name].size)
            oldest = self._rows[name][0]
            excess -= _size(oldest)
            self.delete_messages_to(name, oldest.sequence_nr)
        return ready(None)

    def highest_sequence_nr(self, persistence_id: str) -> "Future[int]":
        return ready(self._highest(persistence_id))

    def deleted_to(self, persistence_id: str) -> "Future[int]":
        return ready(self._deleted_to.get(persistence_id, 0))

    def persistence_ids(self) -> "Future[list[str]]":
        return ready(sorted(self._rows))

    def _highest(self, persistence_id: str) -> int:
        rows = self._rows.get(persistence_id)
        highest: int = rows[-1].sequence_nr if rows else 0
        return highest or self._deleted_to.get(persistence_id, 0)


def _row(message: PersistentRepr, previous: bytes) -> _Row:
    """`previous` is the `fields` of the row before."""
    fields = codec.encode([getattr(message, name) for name in _KEPT_FIELDS])
    if fields == previous:
        fields = previous  # One object for both, which halves a small event's heap.
    return _Row(message.sequence_nr, message.encoded_payload(), fields)


def _size(row: _Row) -> int:
    return len(row.payload) + _ROW_BYTES


def _event(persistence_id: str, row: _Row) -> PersistentRepr:
    fields = dict(zip(_KEPT_FIELDS, codec.decode(row.fields)))
    return PersistentRepr.from_encoded(
        persistence_id, row.sequence_nr, row.payload, **fields
    )


def _count_up_to(rows: "list[_Row]", sequence_nr: int) -> int:
    low, high = 0, len(rows)
    while low < high:
        middle = (low + high) // 2
        if rows[middle].sequence_nr <= sequence_nr:
            low = middle + 1
        else:
            high = middle
    return low


class InMemorySnapshotStore(SnapshotStore):
    def __init__(self) -> None:
        self._saved: dict[str, dict[int, _Saved]] = {}  # By id, then by number.

    def save_snapshot(self, metadata: SnapshotMetadata, data: object) -> "Future[None]":
        name = metadata.persistence_id
        try:
            extra, encoded = codec.encode(metadata.metadata), codec.encode(data)
        except codec.CodecError as error:
            return failed(SnapshotError("a snapshot of %r: %s" % (name, error)))
        saved = self._saved.setdefault(name, {})
        saved[metadata.sequence_nr] = _Saved(metadata.timestamp, extra, encoded)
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
        if number in saved and metadata.timestamp in (0, saved[number].timestamp):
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
            if criteria.matches(
                SnapshotMetadata(persistence_id, number, saved.timestamp)
            )
        ]
