"""Saves, finds and deletes the snapshots in a log.

An id's snapshots get rising serials. Its state record says which serials are live,
and where the top snapshot is: the one with the highest sequence number.
"""

import struct

from perdure import codec
from perdure.flash.layout import CONTINUED, OVERHEAD, SNAPSHOT
from perdure.flash.quota import DELETION, snapshot_kind
from perdure.future import failed
from perdure.persistence.errors import CorruptSnapshot, SnapshotError
from perdure.persistence.stores import decode_snapshot
from perdure.persistence.values import (
    MAX_SEQUENCE_NR,
    SnapshotMetadata,
    SnapshotSelectionCriteria,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from perdure.flash.engine import Engine
    from perdure.flash.layout import Steps
    from perdure.flash.log import Log
    from perdure.flash.streams import Stream
    from perdure.future import Future

MAX_RANGES = 80
# Number, timestamp, and the length of the extra metadata that precedes the data.
PREFIX = "<QQI"
PREFIX_SIZE = 20


def save(engine: "Engine", metadata: SnapshotMetadata, data: object) -> "Future[None]":
    name, number = metadata.persistence_id, metadata.sequence_nr
    try:
        for value in (number, metadata.timestamp):
            if not isinstance(value, int) or not 0 <= value <= MAX_SEQUENCE_NR:
                raise ValueError("%r is no sequence number or timestamp" % (value,))
        extra = b"" if metadata.metadata is None else codec.encode(metadata.metadata)
        prefix = struct.pack(PREFIX, number, metadata.timestamp, len(extra))
        body = prefix + extra + codec.encode(data)
    except ValueError as error:
        return failed(SnapshotError("a snapshot of %r: %s" % (name, error)))
    return engine.submit(SnapshotError, _save, engine, name, number, body)


def _save(log: "Log", engine: "Engine", name: str, number: int, body: bytes) -> "Steps":
    stream = log.streams.find(name)
    summary, ranges = list(stream.snapshot_summary()), list(stream.serial_ranges())
    may_replace = ranges and number <= summary[4]
    if may_replace:
        same = SnapshotSelectionCriteria(number, MAX_SEQUENCE_NR, number)
        summary, ranges = yield _without(log, stream, same)
    serial = summary[0]
    if not ranges or number > summary[4]:
        summary[2:] = [serial, log.position()[0], number]
    summary[0] += 1
    summary[1] += len(body) + OVERHEAD
    _extend(ranges, serial)
    items = [(stream.tag | SNAPSHOT, serial, 0, body)]
    state = _state(stream, summary, ranges)
    # Recovery starts at the next event, which then needs no earlier one's help.
    stream.writer = None
    yield engine.write(log, stream, items, snapshot_kind(log, stream, len(body)), state)
    if may_replace:
        engine.mounted().forget_measurements()


def delete(
    log: "Log", engine: "Engine", name: str, criteria: SnapshotSelectionCriteria
) -> "Steps":
    stream = log.streams.find(name)
    summary, ranges = yield _without(log, stream, criteria)
    if ranges != list(stream.serial_ranges()):
        state = _state(stream, summary, ranges)
        freed = stream.snapshot_summary()[1] - summary[1]
        yield engine.write(log, stream, [], DELETION, state, freed)
        engine.mounted().forget_measurements()


def _extend(ranges: "list[int]", serial: int) -> None:
    if ranges and ranges[-1] == serial - 1:
        ranges[-1] = serial
    else:
        ranges.extend((serial, serial))


def _state(stream: "Stream", summary: "list[int]", ranges: "list[int]") -> "Any":
    if len(ranges) > 2 * MAX_RANGES:
        raise SnapshotError(
            "deleted or replaced snapshots would part those of %r into more than %d "
            "groups. Delete its oldest snapshots first." % (stream.name, MAX_RANGES)
        )
    packed = struct.pack("<IIIIQ%dI" % len(ranges), *(summary + ranges))
    return lambda current: current.state(snapshots=packed)


def _catalogue(log: "Log", stream: "Stream", first: int) -> "Iterator[Any]":
    """Each live snapshot's serial, block key, number, timestamp and bytes.

    The oldest lies in `order[first]` or later. One whose first record is lost has no
    timestamp. Unless it is the top one, it is taken to be numbered just above the one
    saved before it.
    """
    ranges = stream.serial_ranges()
    _, _, top_serial, _, top_number = stream.snapshot_summary()
    if stream.snapshot_count() > log.blocks.count * log.usable // OVERHEAD:
        raise SnapshotError(
            "the flash is damaged where it lists the snapshots of %r" % stream.name
        )
    walk = log.walk(stream.tag | SNAPSHOT, first, len(log.order))
    found = next(walk, None)
    number = -1
    for at in range(0, len(ranges), 2):
        for serial in range(ranges[at], ranges[at + 1] + 1):
            number = top_number if serial == top_serial else min(number + 1, top_number)
            key, timestamp, size = 0, None, OVERHEAD
            while found and found[1][6] <= serial:
                index, (_, _, flags, _, _, _, its_serial, body) = found
                if its_serial == serial:
                    size += len(body)
                    if not flags & CONTINUED and len(body) >= PREFIX_SIZE:
                        key = log.keys[log.order[index]]
                        number, timestamp = struct.unpack_from("<QQ", body)
                found = next(walk, None)
            yield serial, key, number, timestamp, size


def _matches(
    criteria: SnapshotSelectionCriteria, number: int, time: "int | None"
) -> bool:
    known = criteria.min_timestamp if time is None else time
    return criteria.matches(SnapshotMetadata("", number, known))


def _without(
    log: "Log", stream: "Stream", criteria: SnapshotSelectionCriteria
) -> "Steps":
    """The summary and ranges that the id would have without the matching snapshots."""
    summary = [stream.snapshot_summary()[0], 0, 0, 0, 0]
    ranges: "list[int]" = []
    if not stream.serial_ranges():
        return summary, ranges
    first = log.locate(stream.tag | SNAPSHOT, stream.serial_ranges()[0])
    for serial, key, number, timestamp, size in _catalogue(log, stream, first):
        if not _matches(criteria, number, timestamp):
            if number >= summary[4]:
                summary[2:] = [serial, key, number]
            summary[1] += size
            _extend(ranges, serial)
        if serial % 32 == 0:
            yield
    return summary, ranges


def load(log: "Log", name: str, criteria: SnapshotSelectionCriteria) -> "Steps":
    stream = log.streams.find(name)
    _, _, serial, key, number = stream.snapshot_summary()
    if not stream.serial_ranges() or number < criteria.min_sequence_nr:
        return None
    body = b""
    if number <= criteria.max_sequence_nr:
        body = yield _read, log, stream, serial, key
    if not (body and _matches(criteria, *struct.unpack_from("<QQ", body))):
        number = -1
        first = log.locate(stream.tag | SNAPSHOT, stream.serial_ranges()[0])
        for entry in _catalogue(log, stream, first):
            if entry[2] >= number and _matches(criteria, entry[2], entry[3]):
                serial, key, number = entry[:3]
        if number < 0:
            return None
        body = yield _read, log, stream, serial, key
    if not body:
        raise CorruptSnapshot(
            name, number, "its bytes on the flash fail their checksum"
        )
    _, timestamp, length = struct.unpack_from(PREFIX, body)
    length = min(length, len(body))  # A board cannot slice by a long int.
    metadata = SnapshotMetadata(name, number, timestamp)
    if length:
        extra = body[PREFIX_SIZE : PREFIX_SIZE + length]
        metadata.metadata = decode_snapshot(metadata, extra).data
    body = body[PREFIX_SIZE + length :]
    return decode_snapshot(metadata, body)


def _read(log: "Log", stream: "Stream", serial: int, key: int) -> bytes:
    """A snapshot's bytes, or none if any are lost."""
    tag = stream.tag | SNAPSHOT
    for item in log.items(tag, log.locate(tag, serial, key)):
        if item[0] >= serial:
            whole = item[0] == serial and item[3] and len(item[2]) >= PREFIX_SIZE
            return item[2] if whole else b""
    return b""
