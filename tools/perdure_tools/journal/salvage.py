"""Puts each id's history together from whichever records a survey could read."""

import struct
from collections import Counter
from dataclasses import dataclass, field

from perdure.flash.events import Event, unpack_event
from perdure.flash.index import Entry, Index
from perdure.flash.layout import (
    CONTINUED,
    DISTANCE,
    EVENT,
    KIND_MASK,
    MORE,
    SNAPSHOT,
    SNAPSHOT_PREFIX,
    SNAPSHOT_PREFIX_SIZE,
    STATE,
    Record,
)


@dataclass(frozen=True)
class Snapshot:
    sequence_nr: int
    timestamp: int
    # The extra metadata as CBOR, or empty.
    metadata: bytes
    # CBOR.
    data: bytes

    @staticmethod
    def unpack(body: bytes) -> "Snapshot":
        number, timestamp, length = struct.unpack_from(SNAPSHOT_PREFIX, body)
        rest = body[SNAPSHOT_PREFIX_SIZE:]
        return Snapshot(number, timestamp, rest[:length], rest[length:])


@dataclass
class History:
    """One id's live and readable events and snapshots, by rising number."""

    # "unnamed-" and its `number`, unless it is `named`.
    persistence_id: str
    number: int
    named: bool
    highest: int
    deleted_to: int
    expendable_to: int
    # An event's `writer_uuid` is "" if the event that stored it is lost.
    events: list[Event] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)
    # A line for each loss.
    damage: list[str] = field(default_factory=list)


class _Pieces:
    """What was found of one event or snapshot."""

    def __init__(self) -> None:
        # Both by the piece's place in the item.
        self.records: dict[int, Record] = {}
        self.blocks: dict[int, int] = {}

    def add(self, block: int, record: Record) -> None:
        piece = record.note if record.flags & CONTINUED else 0
        self.records.setdefault(piece, record)
        self.blocks.setdefault(piece, block)

    def body(self) -> bytes | None:
        """None unless all pieces are there."""
        last = max(self.records)
        if last + 1 != len(self.records) or self.records[last].flags & MORE:
            return None
        return b"".join(self.records[piece].body for piece in range(last + 1))


class Salvage:
    """Takes records through `add`, and then gives the `histories`."""

    def __init__(self) -> None:
        # By block, the bytes of the records that are part of a history.
        self.live_bytes: Counter[int] = Counter()
        self._index = Index()
        # By tag, and then by the item's number.
        self._items: dict[int, dict[int, _Pieces]] = {}

    def add(self, block: int, record: Record, in_order: bool) -> None:
        """Unless `in_order`, the record may be older than those added before."""
        kind = record.tag & KIND_MASK
        if kind == STATE:
            self._add_state(record, in_order)
        elif kind in (EVENT, SNAPSHOT):
            entry = self._index.at(record.tag)
            if kind == EVENT:
                entry.highest = max(entry.highest, record.number)
            items = self._items.setdefault(record.tag, {})
            items.setdefault(record.number, _Pieces()).add(block, record)

    def histories(self, mounted: Index | None, names: dict[int, str]) -> list[History]:
        """Sorted by name. `mounted` is the log's own index, if the log mounts."""
        # Mounting knows of lost records from what their successors say.
        for tag, known in mounted.by_tag.items() if mounted else ():
            entry = self._index.at(tag)
            entry.highest = max(entry.highest, known.highest)
            entry.damaged = known.damaged
        found = [self._history(entry, names) for entry in self._index.by_tag.values()]
        return sorted(found, key=lambda history: history.persistence_id)

    def _add_state(self, record: Record, in_order: bool) -> None:
        """Apply a state record, but never lower a sequence number or serial."""
        entry = self._index.at(record.tag)
        deleted_to, snapshots = entry.deleted_to, entry.snapshots
        serial = entry.summary().next_serial
        highest = max(record.number, entry.highest)
        self._index.add_state(record.tag, highest, record.body, 0)
        entry.deleted_to = max(deleted_to, entry.deleted_to)
        if entry.summary().next_serial < (serial if in_order else serial + 1):
            entry.snapshots = snapshots

    def _history(self, entry: Entry, names: dict[int, str]) -> History:
        number = entry.tag >> 2
        name = entry.name or names.get(number, "")
        history = History(
            name or f"unnamed-{number}",
            number,
            bool(name),
            entry.highest,
            entry.deleted_to,
            entry.expendable_to,
        )
        if entry.damaged or not entry.name:
            history.damage.append(
                f"the state of {history.persistence_id!r} is lost: what it deleted "
                "last may reappear"
            )
        self._add_events(history, self._items.get(entry.tag, {}))
        self._add_snapshots(history, entry, self._items.get(entry.tag | SNAPSHOT, {}))
        return history

    def _add_events(self, history: History, items: dict[int, _Pieces]) -> None:
        name = history.persistence_id
        writers = {}
        gaps = []
        expected = history.deleted_to + 1
        for number, pieces in sorted(items.items()):
            start, body = pieces.records.get(0), pieces.body()
            parts = start and unpack_event(number, start.note, body or start.body)
            if not (start and parts):
                continue
            previous, writer, details, payload = parts
            if writer is not None:
                writers[number] = writer
            if number < expected or body is None:
                continue
            gaps.append((expected, previous))
            expected = number + 1
            writer = writers.get(number - (start.note & DISTANCE))
            if payload:
                reported = history.events and not history.events[-1].writer_uuid
                if writer is None and not reported:
                    history.damage.append(
                        f"the writer id of event {number} of {name!r} is lost"
                    )
                history.events.append(Event(number, payload, writer or "", details))
            self._count_as_live(pieces)
        for first, last in [*gaps, (expected, history.highest)]:
            if first <= last:
                which = (
                    f"event {first}" if first == last else f"events {first} to {last}"
                )
                history.damage.append(f"{which} of {name!r} cannot be read")

    def _add_snapshots(
        self, history: History, entry: Entry, items: dict[int, _Pieces]
    ) -> None:
        ranges, missing = entry.serial_ranges(), entry.snapshot_count()
        by_number = {}
        for serial, pieces in sorted(items.items()):
            body = pieces.body() or b""
            listed = any(first <= serial <= last for first, last in ranges)
            # One that is newer than the state was listed in a state that is lost.
            wanted = listed or serial >= entry.summary().next_serial
            if wanted and len(body) >= SNAPSHOT_PREFIX_SIZE:
                missing -= listed
                snapshot = Snapshot.unpack(body)
                by_number[snapshot.sequence_nr] = snapshot
                self._count_as_live(pieces)
        history.snapshots = [by_number[number] for number in sorted(by_number)]
        if missing:
            history.damage.append(
                f"{missing} of the snapshots of {history.persistence_id!r} cannot be read"
            )

    def _count_as_live(self, pieces: _Pieces) -> None:
        for piece, record in pieces.records.items():
            self.live_bytes[pieces.blocks[piece]] += record.end - record.offset
