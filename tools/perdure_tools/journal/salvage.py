"""Puts each id's history together from whichever records a survey could read."""

import functools
import re
import struct
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from perdure.flash.blocks import Blocks
from perdure.flash.events import Event, unpack_event
from perdure.flash.index import Entry, Index
from perdure.flash.layout import (
    CONTINUED,
    DISTANCE,
    EVENT,
    HEADER_SIZE,
    KIND_MASK,
    MORE,
    SNAPSHOT,
    SNAPSHOT_PREFIX,
    SNAPSHOT_PREFIX_SIZE,
    STATE,
    Record,
)
from perdure.store.timeline import CLOCK_ID

# The writer id of a value's entry: its kind, the entry's era and the value's origin.
VALUE_WRITER = re.compile(r"\$([a-z]+):([0-9]+):([0-9a-f]*)")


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
    # "counter", "dict", "log" or "clock". Empty for an actor, or if no writer id is left.
    kind: str = ""
    origin: str = ""
    # An event's `writer_uuid` is "" if the event that stored it is lost.
    events: list[Event] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)
    # A line for each loss.
    damage: list[str] = field(default_factory=list)


class _Pieces:
    """What was found of one event or snapshot."""

    def __init__(self) -> None:
        # All by the piece's place in the item.
        self.records: dict[int, Record] = {}
        self.blocks: dict[int, int] = {}
        self._ranks: dict[int, int] = {}

    def add(self, block: int, record: Record, rank: int) -> None:
        """Of two copies of a piece, the one with the lower `rank` counts."""
        piece = record.note if record.flags & CONTINUED else 0
        if piece not in self._ranks or rank < self._ranks[piece]:
            self.records[piece], self.blocks[piece] = record, block
            self._ranks[piece] = rank

    def body(self) -> bytes | None:
        """None unless all pieces are there."""
        last = max(self.records)
        if last + 1 != len(self.records) or self.records[last].flags & MORE:
            return None
        return b"".join(self.records[piece].body for piece in range(last + 1))


class Salvage:
    """Takes records through `add`, and then gives the `histories`.

    It notes only which blocks hold an id's records, and reads those again
    when they are needed. So `events` runs in the memory of a block or two.
    """

    def __init__(self, blocks: Blocks) -> None:
        # By block, the bytes of the records that are part of a history.
        self.live_bytes = array("Q", [0]) * blocks.count
        self._blocks = blocks
        self._index = Index()
        # By tag: the blocks that hold its records, and its lowest number in each.
        self._places: dict[int, tuple[array[int], array[int]]] = {}
        # By block, the end of the last record that was added.
        self._ends = array("L", [0]) * blocks.count
        # By tag, a value's kind and origin.
        self._kinds: dict[int, tuple[str, str]] = {}
        self._by_tag: Callable[[int], dict[int, list[Record]]] = self._read_block

    def add(self, block: int, record: Record, in_order: bool) -> None:
        """A block's records come together. Unless `in_order`, they may be older than
        those added before."""
        tag, number = record.tag, record.number
        kind = tag & KIND_MASK
        if kind == STATE:
            self._add_state(record, in_order)
        elif kind in (EVENT, SNAPSHOT):
            entry = self._index.at(tag)
            if kind == EVENT:
                entry.highest = max(entry.highest, number)
                if not (record.note & DISTANCE or record.flags & CONTINUED):
                    self._note_kind(record)
            if tag not in self._places:
                self._places[tag] = array("L"), array("Q")
            blocks, lowest = self._places[tag]
            if not blocks or blocks[-1] != block:
                blocks.append(block)
                lowest.append(number)
            lowest[-1] = min(lowest[-1], number)
            self._ends[block] = record.end

    def histories(self, mounted: Index | None, names: dict[int, str]) -> list[History]:
        """Sorted by name, and empty until `fill`. `mounted` is the log's own index, if
        the log mounts."""
        # Mounting knows of lost records from what their successors say.
        for tag, known in mounted.by_tag.items() if mounted else ():
            entry = self._index.at(tag)
            entry.highest = max(entry.highest, known.highest)
            entry.damaged = known.damaged
        found = [self._history(entry, names) for entry in self._index.by_tag.values()]
        return sorted(found, key=lambda history: history.persistence_id)

    def fill(self, histories: list[History]) -> None:
        """Reads all their events and snapshots into memory."""
        # Many ids may share a block.
        self._by_tag = functools.cache(self._read_block)
        for history in histories:
            history.events = list(self.events(history, history.damage.append))
            self._add_snapshots(history)
        self._by_tag = self._read_block

    def events(
        self, history: History, report: Callable[[str], object]
    ) -> Iterator[Event]:
        """The id's live events. `report` gets a line for each loss, as it is passed."""
        name = history.persistence_id
        expected = history.deleted_to + 1
        bearer, writer, is_reported = -1, "", False

        def report_lost(first: int, last: int) -> None:
            which = f"event {first}" if first == last else f"events {first} to {last}"
            report(f"{which} of {name!r} cannot be read")

        for number, pieces in self._items(history.number << 2 | EVENT):
            start, body = pieces.records.get(0), pieces.body()
            parts = start and unpack_event(number, start.note, body or start.body)
            if not (start and parts):
                continue
            previous, stored_writer, details, payload = parts
            if stored_writer is not None:
                bearer, writer = number, stored_writer
            if number < expected or body is None:
                continue
            if expected <= previous:
                report_lost(expected, previous)
            expected = number + 1
            self._count_as_live(pieces)
            if payload:
                is_lost = bearer != number - (start.note & DISTANCE)
                if is_lost and not is_reported:
                    report(f"the writer id of event {number} of {name!r} is lost")
                is_reported = is_lost
                yield Event(number, payload, "" if is_lost else writer, details)
        if expected <= history.highest:
            report_lost(expected, history.highest)

    def _items(self, tag: int) -> Iterator[tuple[int, _Pieces]]:
        """By rising number. An item is complete once no later block can add to it."""
        blocks, lowest = self._places.get(tag, ((), ()))
        waiting: dict[int, _Pieces] = {}
        for rank in array("L", sorted(range(len(blocks)), key=lowest.__getitem__)):
            block = blocks[rank]
            for number in sorted(each for each in waiting if each < lowest[rank]):
                yield number, waiting.pop(number)
            for record in self._by_tag(block).get(tag, ()):
                waiting.setdefault(record.number, _Pieces()).add(block, record, rank)
        yield from sorted(waiting.items())

    def _read_block(self, block: int) -> dict[int, list[Record]]:
        by_tag: dict[int, list[Record]] = {}
        for record in self._blocks.records(block, HEADER_SIZE, self._ends[block]):
            by_tag.setdefault(record.tag, []).append(record)
        return by_tag

    def _note_kind(self, record: Record) -> None:
        parts = unpack_event(record.number, record.note, record.body)
        if found := parts and VALUE_WRITER.fullmatch(parts[1] or ""):
            self._kinds.setdefault(record.tag, (found[1], found[3]))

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
        kind, origin = self._kinds.get(entry.tag, ("", ""))
        name = entry.name or names.get(number, CLOCK_ID if kind == "clock" else "")
        history = History(
            name or f"unnamed-{number}",
            number,
            bool(name),
            entry.highest,
            entry.deleted_to,
            entry.expendable_to,
            kind,
            origin,
        )
        if entry.damaged or not entry.name:
            history.damage.append(
                f"the state of {history.persistence_id!r} is lost: what it deleted "
                "last may reappear"
            )
        return history

    def _add_snapshots(self, history: History) -> None:
        entry = self._index.at(history.number << 2)
        ranges, missing = entry.serial_ranges(), entry.snapshot_count()
        by_number = {}
        for serial, pieces in self._items(entry.tag | SNAPSHOT):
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
