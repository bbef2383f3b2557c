"""The `SnapshotStore` of a `FlashStore`.

An id's snapshots get rising serials. Its state record says which serials are live,
and where the top snapshot is: the one with the highest sequence number.
"""

import struct

from perdure import codec
from perdure.errors import SnapshotError
from perdure.flash.allocator import DELETION, Allocator
from perdure.flash.index import SUMMARY, SnapshotSummary
from perdure.flash.layout import (
    CONTINUED,
    MAX_NUMBER,
    OVERHEAD,
    SNAPSHOT,
    SNAPSHOT_PREFIX,
    SNAPSHOT_PREFIX_SIZE,
    Item,
)
from perdure.future import failed
from perdure.persistence.errors import CorruptSnapshot
from perdure.persistence.stores import SnapshotStore, decode_snapshot
from perdure.persistence.values import SnapshotMetadata, SnapshotSelectionCriteria

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Iterator

    from perdure.flash.engine import Engine
    from perdure.flash.index import Entry
    from perdure.flash.log import Log
    from perdure.flash.requests import Steps
    from perdure.future import Future
    from perdure.persistence.values import Snapshot

    # The first and last serial of each unbroken range of snapshots.
    Ranges = list[tuple[int, int]]

MAX_RANGES = 80


class FlashSnapshots(SnapshotStore):
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine

    def save_snapshot(self, metadata: SnapshotMetadata, data: object) -> "Future[None]":
        name, number, extra = metadata.persistence_id, metadata.sequence_nr, b""
        try:
            for value in (number, metadata.timestamp):
                if not isinstance(value, int) or not 0 <= value <= MAX_NUMBER:
                    raise ValueError("%r is no sequence number or timestamp" % (value,))
            if metadata.metadata is not None:
                extra = codec.encode(metadata.metadata)
            encoded = codec.encode(data)
        except ValueError as error:
            return failed(SnapshotError("a snapshot of %r: %s" % (name, error)))
        return self.save_encoded(name, number, metadata.timestamp, extra, encoded)

    def save_encoded(
        self, name: str, number: int, timestamp: int, extra: bytes, data: bytes
    ) -> "Future[None]":
        """`data` is CBOR. So is `extra`, the extra metadata, unless it is empty."""
        body = (
            struct.pack(SNAPSHOT_PREFIX, number, timestamp, len(extra)) + extra + data
        )
        return self._engine.queue.submit(SnapshotError, self._save, name, number, body)

    def load_snapshot(
        self, persistence_id: str, criteria: SnapshotSelectionCriteria
    ) -> "Future[Snapshot | None]":
        return self._engine.queue.query(SnapshotError, _load, persistence_id, criteria)

    def delete_snapshot(self, metadata: SnapshotMetadata) -> "Future[None]":
        number, time = metadata.sequence_nr, metadata.timestamp
        exactly = SnapshotSelectionCriteria(number, time or MAX_NUMBER, number, time)
        return self.delete_snapshots(metadata.persistence_id, exactly)

    def delete_snapshots(
        self, persistence_id: str, criteria: SnapshotSelectionCriteria
    ) -> "Future[None]":
        queue = self._engine.queue
        return queue.submit(SnapshotError, self._delete, persistence_id, criteria)

    def _save(self, log: "Log", name: str, number: int, body: bytes) -> "Steps":
        entry = log.index.find(name)
        summary, ranges = entry.summary(), entry.serial_ranges()
        may_replace = bool(ranges) and number <= summary.top_number
        if may_replace:
            same = SnapshotSelectionCriteria(number, MAX_NUMBER, number)
            summary, ranges = yield _without(log, entry, same)
        serial, size, top_serial, top_key, top_number = summary
        if not ranges or number > top_number:
            top_serial, top_key, top_number = serial, log.head_key(), number
        size += len(body) + OVERHEAD
        summary = SnapshotSummary(serial + 1, size, top_serial, top_key, top_number)
        _add_serial(ranges, serial)
        state = _state_with(summary, ranges, name)
        # Recovery starts at the next event, so that one must store the writer id itself.
        entry.writer = None
        items = [Item(entry.tag | SNAPSHOT, serial, 0, body)]
        priority = Allocator(log).snapshot_priority(entry, len(body))
        yield self._engine.write(log, entry, items, priority, state)
        if may_replace:
            self._engine.queue.mounted().forget_live_bytes()

    def _delete(
        self, log: "Log", name: str, criteria: SnapshotSelectionCriteria
    ) -> "Steps":
        entry = log.index.find(name)
        summary, ranges = yield _without(log, entry, criteria)
        if ranges != entry.serial_ranges():
            state = _state_with(summary, ranges, name)
            freed = entry.summary().size - summary.size
            yield self._engine.write(log, entry, [], DELETION, state, freed)
            self._engine.queue.mounted().forget_live_bytes()


def _add_serial(ranges: "Ranges", serial: int) -> None:
    first = serial
    if ranges and ranges[-1][-1] == serial - 1:
        first, _ = ranges.pop()
    ranges.append((first, serial))


def _state_with(
    summary: SnapshotSummary, ranges: "Ranges", name: str
) -> "Callable[[Entry], Item]":
    """The `state` for `Engine.write` that lists these snapshots."""
    if len(ranges) > MAX_RANGES:
        raise SnapshotError(
            "deleted or replaced snapshots would part those of %r into more than %d "
            "groups. Delete its oldest snapshots first." % (name, MAX_RANGES)
        )
    packed = struct.pack(SUMMARY, *summary)
    for first, last in ranges:
        packed += struct.pack("<II", first, last)
    return lambda current: current.state(snapshots=packed)


def _oldest_place(log: "Log", entry: "Entry") -> int:
    """Where to start walking for the id's snapshots; the log's end if it has none."""
    for first, _ in entry.serial_ranges():
        return log.locate(entry.tag | SNAPSHOT, first)
    return len(log.order)


def _catalogue(
    log: "Log", entry: "Entry", start: int
) -> "Iterator[tuple[int, int, int, int | None, int]]":
    """Each live snapshot's serial, block key, number, timestamp and size.

    `start` is the place from `_oldest_place`. A snapshot whose first record is lost has
    no timestamp. Unless it is the top one, it is taken to be numbered just above the
    one saved before it.
    """
    if entry.snapshot_count() > log.blocks.count * log.usable // OVERHEAD:
        raise SnapshotError(
            "the flash is damaged where it lists the snapshots of %r" % entry.name
        )
    _, _, top_serial, _, top_number = entry.summary()
    walk = log.walk(entry.tag | SNAPSHOT, start)
    place, record = next(walk, (0, None))
    number = -1
    for first, last in entry.serial_ranges():
        for serial in range(first, last + 1):
            number = top_number if serial == top_serial else min(number + 1, top_number)
            key, timestamp, size = 0, None, OVERHEAD
            while record and record.number <= serial:
                if record.number == serial:
                    body = record.body
                    size += len(body)
                    if (
                        not record.flags & CONTINUED
                        and len(body) >= SNAPSHOT_PREFIX_SIZE
                    ):
                        key = log.key_at(place)
                        number, timestamp, _ = struct.unpack_from(SNAPSHOT_PREFIX, body)
                place, record = next(walk, (0, None))
            yield serial, key, number, timestamp, size


def _matches(
    criteria: SnapshotSelectionCriteria, number: int, timestamp: "int | None"
) -> bool:
    """A timestamp that is lost matches any."""
    known = criteria.min_timestamp if timestamp is None else timestamp
    return criteria.matches(SnapshotMetadata("", number, known))


def _without(
    log: "Log", entry: "Entry", criteria: SnapshotSelectionCriteria
) -> "Steps":
    """The summary and ranges that the id would have without the matching snapshots."""
    total = top_serial = top_key = top_number = 0
    ranges: "Ranges" = []
    start = yield _oldest_place, log, entry
    for serial, key, number, timestamp, size in _catalogue(log, entry, start):
        if not _matches(criteria, number, timestamp):
            if number >= top_number:
                top_serial, top_key, top_number = serial, key, number
            total += size
            _add_serial(ranges, serial)
        if serial % 32 == 0:
            yield
    next_serial = entry.summary().next_serial
    return SnapshotSummary(next_serial, total, top_serial, top_key, top_number), ranges


def _load(log: "Log", name: str, criteria: SnapshotSelectionCriteria) -> "Steps":
    entry = log.index.find(name)
    _, _, serial, key, number = entry.summary()
    if not entry.serial_ranges() or number < criteria.min_sequence_nr:
        return None
    parts = None
    if number <= criteria.max_sequence_nr:
        parts = yield log.snapshot_parts, entry.tag, serial, key
    if not (parts and _matches(criteria, *parts[:2])):
        number = -1
        start = yield _oldest_place, log, entry
        catalogue = _catalogue(log, entry, start)
        for its_serial, its_key, its_number, timestamp, _ in catalogue:
            if its_number >= number and _matches(criteria, its_number, timestamp):
                serial, key, number = its_serial, its_key, its_number
        if number < 0:
            return None
        parts = yield log.snapshot_parts, entry.tag, serial, key
    if not parts:
        raise CorruptSnapshot(
            name, number, "its bytes on the flash fail their checksum"
        )
    _, timestamp, extra, data = parts
    metadata = SnapshotMetadata(name, number, timestamp)
    if extra:
        metadata.metadata = decode_snapshot(metadata, extra).data
    return decode_snapshot(metadata, data)
