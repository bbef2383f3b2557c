"""Puts each id's history together from whichever records `survey` could read."""

import struct

from perdure.flash.journal import split_event
from perdure.flash.layout import CONTINUED, DISTANCE, EVENT, GAP, MORE, SNAPSHOT, STATE
from perdure.flash.snapshots import PREFIX, PREFIX_SIZE
from perdure.flash.streams import Streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.layout import Record
    from perdure.flash.log import Log
    from perdure.flash.streams import Stream

    # By an item's number, then by piece: the block and the record.
    Pieces = dict[int, dict[int, tuple[int, Record]]]


class Event:
    """`payload` is CBOR. So is `details`, [manifest, timestamp, metadata], unless empty.

    `writer_uuid` is "" if the event that bore it is lost.
    """

    def __init__(
        self, sequence_nr: int, payload: bytes, writer_uuid: str, details: bytes
    ) -> None:
        self.sequence_nr = sequence_nr
        self.payload = payload
        self.writer_uuid = writer_uuid
        self.details = details


class Snapshot:
    """`data` is CBOR. So is `metadata`, the extra metadata, unless empty."""

    def __init__(self, body: bytes) -> None:
        self.sequence_nr: int
        self.timestamp: int
        self.sequence_nr, self.timestamp, length = struct.unpack_from(PREFIX, body)
        length = min(length, len(body))
        self.metadata = body[PREFIX_SIZE : PREFIX_SIZE + length]
        self.data = body[PREFIX_SIZE + length :]


class History:
    """One id's live and readable `events` and `snapshots`, by rising number.

    `damage` has a line for each loss. An id whose name is lost is not `named`, and
    is called "unnamed-" and its `number`.
    """

    def __init__(self, name: str, stream: "Stream") -> None:
        self.number = stream.tag >> 2
        self.named = bool(name)
        self.persistence_id = name or "unnamed-%d" % self.number
        self.highest = stream.highest
        self.deleted_to = stream.deleted_to
        self.expendable_to = stream.expendable_to
        self.events: "list[Event]" = []
        self.snapshots: "list[Snapshot]" = []
        self.damage: "list[str]" = []


def histories(
    records: "list[tuple[int, Record]]",
    strays: "list[int]",
    log: "Log | None",
    names: "dict[int, str]",
) -> "tuple[list[History], list[tuple[int, int]]]":
    """Every id's history, and the block and size of each live record."""
    streams = Streams()
    items: "dict[int, Pieces]" = {}
    for block, record in records:
        _, _, flags, tag, _, note, number, body = record
        if tag & 3 == STATE:
            _add_state(streams, tag, number, body, block in strays)
        elif tag & 3 in (EVENT, SNAPSHOT):
            stream = streams.at(tag)
            if tag & 3 == EVENT:
                stream.highest = max(stream.highest, number)
            pieces = items.setdefault(tag, {}).setdefault(number, {})
            pieces.setdefault(note if flags & CONTINUED else 0, (block, record))
    # Mounting knows of lost records from what their successors say.
    for tag, mounted in log.streams.by_tag.items() if log else ():
        stream = streams.at(tag)
        stream.highest = max(stream.highest, mounted.highest)
        stream.damaged = mounted.damaged
    found = []
    live: "list[tuple[int, int]]" = []
    for tag, stream in streams.by_tag.items():
        history = History(stream.name or names.get(tag >> 2, ""), stream)
        if stream.damaged or not stream.name:
            history.damage.append(
                "the state of %r is lost: what it deleted last may reappear"
                % history.persistence_id
            )
        _add_events(history, items.get(tag, {}), live)
        _add_snapshots(history, stream, items.get(tag | SNAPSHOT, {}), live)
        found.append(history)
    return sorted(found, key=lambda history: history.persistence_id), live


def _add_state(
    streams: Streams, tag: int, number: int, body: bytes, stray: bool
) -> None:
    stream = streams.at(tag)
    highest, deleted_to, snapshots = stream.highest, stream.deleted_to, stream.snapshots
    serial = stream.snapshot_summary()[0]
    streams.add_state(tag, max(number, highest), body, 0)
    stream.deleted_to = max(deleted_to, stream.deleted_to)
    # A stray block may be older than the rest. Serials only rise.
    if stream.snapshot_summary()[0] < serial + stray:
        stream.snapshots = snapshots


def _join(pieces: "dict[int, tuple[int, Record]]") -> "bytes | None":
    if max(pieces) + 1 != len(pieces) or pieces[max(pieces)][1][2] & MORE:
        return None
    return b"".join(pieces[at][1][7] for at in range(len(pieces)))


def _add_events(
    history: History, items: "Pieces", live: "list[tuple[int, int]]"
) -> None:
    writers = {}
    lost = []
    expected = history.deleted_to + 1
    for number in sorted(items):
        pieces = items[number]
        if 0 not in pieces:
            continue
        note, body = pieces[0][1][5], _join(pieces)
        parts = split_event(note, body or pieces[0][1][7])
        if parts is None:
            continue
        previous, writer, details, payload = parts
        if writer is not None:
            writers[number] = writer
        if number < expected or body is None:
            continue
        lost.append((expected, previous if note & GAP else number - 1))
        expected = number + 1
        writer = writers.get(number - (note & DISTANCE))
        known = not history.events or history.events[-1].writer_uuid
        if payload and writer is None and known:
            history.damage.append(
                "the writer id of event %d of %r is lost"
                % (number, history.persistence_id)
            )
        if payload:
            history.events.append(Event(number, payload, writer or "", details))
        live += [(block, record[1] - record[0]) for block, record in pieces.values()]
    for first, last in lost + [(expected, history.highest)]:
        if first <= last:
            which = (
                "event %d" % first
                if first == last
                else "events %d to %d" % (first, last)
            )
            history.damage.append(
                "%s of %r cannot be read" % (which, history.persistence_id)
            )


def _add_snapshots(
    history: History, stream: "Stream", items: "Pieces", live: "list[tuple[int, int]]"
) -> None:
    ranges = stream.serial_ranges()
    spans = [(ranges[at], ranges[at + 1]) for at in range(0, len(ranges), 2)]
    missing = sum(last - first + 1 for first, last in spans)
    by_number = {}
    for serial in sorted(items):
        body = _join(items[serial]) or b""
        listed = any(first <= serial <= last for first, last in spans)
        # One that is newer than the state was listed in a state that is lost.
        wanted = listed or serial >= stream.snapshot_summary()[0]
        if wanted and len(body) >= PREFIX_SIZE:
            missing -= listed
            snapshot = Snapshot(body)
            by_number[snapshot.sequence_nr] = snapshot
            live += [
                (at, record[1] - record[0]) for at, record in items[serial].values()
            ]
    history.snapshots = [by_number[number] for number in sorted(by_number)]
    if missing:
        history.damage.append(
            "%d of the snapshots of %r cannot be read"
            % (missing, history.persistence_id)
        )
