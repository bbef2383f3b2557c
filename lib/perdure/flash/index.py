"""The index: what RAM holds for each id, and which stored records are still live."""

import struct
from binascii import crc32

from perdure.errors import WriteRejected
from perdure.flash.damage import Damaged
from perdure.flash.layout import (
    BOOKKEEPING,
    CONTINUED,
    DISTANCE,
    ID_MASK,
    KIND_MASK,
    OVERHEAD,
    SNAPSHOT,
    STATE,
    Item,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NamedTuple

    from perdure.flash.layout import Record

    class SnapshotSummary(NamedTuple):
        """An id's live snapshots. The top one has the highest sequence number."""

        next_serial: int
        size: int
        top_serial: int
        top_key: int  # The key of a block near the top snapshot; a hint.
        top_number: int

else:
    from collections import namedtuple

    SnapshotSummary = namedtuple(
        "SnapshotSummary",
        ("next_serial", "size", "top_serial", "top_key", "top_number"),
    )

SUMMARY = "<IIIIQ"
_SUMMARY_SIZE = 24
_NO_SNAPSHOTS = SnapshotSummary(1, 0, 0, 0, 0)

# A state record begins with flags, the name's length, `deleted_to` and `event_bytes`.
_STATE_START = "<BBQI"
_STATE_START_SIZE = 14
# It may end with `expendable_to` and `expendable_bytes`.
_STATE_END = "<QI"
_STATE_END_SIZE = 12
# The flags. The five bits above them hold DISTANCE less `reach`.
_DAMAGED = 1
_EXPENDABLE = 2


class Entry:
    """One id. A state record stores the fields up to `damaged`."""

    # Defaults live on the class, so that an instance stores only what differs.
    name = ""
    highest = 0
    deleted_to = 0
    # How many of the last deleted events may bear a writer id that live ones need.
    reach = DISTANCE
    event_bytes = 0
    # The last event that may be evicted, and the size of the events up to it.
    expendable_to = 0
    expendable_bytes = 0
    # The summary and the serial ranges, packed.
    snapshots = b""
    # Whether a state record was lost, so that none of the numbers can be trusted.
    damaged = False

    # The key of the block with the id's newest state record.
    state_key = 0
    # The current writer id, and the number of the last event that stored it. Later events
    # only refer back to that one, the bearer.
    writer: "str | None" = None
    bearer = 0
    # `highest` and `event_bytes` at the last deletion, which spares counting them again.
    counted_to = 0
    counted_bytes = 0
    # The key of the block in which the last eviction ended; a hint.
    oldest_key = -1

    def __init__(self, tag: int) -> None:
        self.tag = tag

    def state(
        self,
        highest: "int | None" = None,
        deleted_to: "int | None" = None,
        event_bytes: "int | None" = None,
        snapshots: "bytes | None" = None,
        expendable: "tuple[int, int] | None" = None,
        reach: "int | None" = None,
    ) -> Item:
        """A state record with these changes. They take effect once it is stored."""
        name = self.name.encode()
        last, size = expendable or (self.expendable_to, self.expendable_bytes)
        out_of_reach = DISTANCE - (self.reach if reach is None else reach)
        start = struct.pack(
            _STATE_START,
            self.damaged | (last and _EXPENDABLE) | out_of_reach << 2,
            len(name),
            deleted_to or self.deleted_to,
            self.event_bytes if event_bytes is None else event_bytes,
        )
        body = start + name + (snapshots or self.snapshots)
        if last:
            body += struct.pack(_STATE_END, last, size)
        return Item(self.tag | STATE, highest or self.highest, 0, body)

    def state_bytes(self) -> int:
        size = len(self.name.encode()) + len(self.snapshots)
        return (
            size
            + OVERHEAD
            + _STATE_START_SIZE
            + (self.expendable_to and _STATE_END_SIZE)
        )

    def held_bytes(self) -> int:
        """The size of its snapshots, and of its events that are not expendable."""
        return self.event_bytes - self.expendable_bytes + self.summary().size

    def summary(self) -> SnapshotSummary:
        if not self.snapshots:
            return _NO_SNAPSHOTS
        return SnapshotSummary(*struct.unpack_from(SUMMARY, self.snapshots))

    def serial_ranges(self) -> "list[tuple[int, int]]":
        """The first and last serial of each unbroken range of live snapshots."""
        return _serial_ranges(self.snapshots)

    def snapshot_count(self) -> int:
        return sum(last - first + 1 for first, last in self.serial_ranges())


class Index:
    def __init__(self) -> None:
        self.by_name: "dict[str, Entry]" = {}
        self.by_tag: "dict[int, Entry]" = {}
        # The bytes of all live events and snapshots, and of all state records.
        self.data_bytes = 0
        self.state_bytes = 0
        self.expendable_bytes = 0
        # The largest mean size of one id's snapshots since the mount.
        self.snapshot_bytes = 0

    def find(self, name: str) -> Entry:
        """The id's entry, or an empty one that storing its state will add."""
        entry = self.by_name.get(name)
        if entry is None:
            if (
                not isinstance(name, str)
                or not name.strip()
                or len(name.encode()) > 255
            ):
                raise WriteRejected(
                    "a persistence id is 1 to 255 bytes of text, not %r" % (name,)
                )
            # The tag follows from the name, so that an id whose name was lost to
            # damage is still found, and is never mistaken for a new one.
            tag = (crc32(name.encode()) & 0x3FFF) << 2
            while tag in self.by_tag and self.by_tag[tag].name:
                tag = tag + 4 & ID_MASK
            entry = self.by_tag.get(tag)
            if entry is None:
                entry = Entry(tag)
                entry.name = name
        if entry.damaged:
            raise Damaged(
                "the flash is damaged where it says how far %r has come. "
                "`perdure repair` salvages the rest." % name
            )
        return entry

    def at(self, tag: int) -> Entry:
        """The entry of a stored record's id, which is added if it is new."""
        tag &= ID_MASK
        entry = self.by_tag.get(tag)
        if entry is None:
            entry = self.by_tag[tag] = Entry(tag)
            self.state_bytes += entry.state_bytes()
        return entry

    def held_bytes(self) -> int:
        """What all ids hold that is not expendable."""
        return self.data_bytes + self.state_bytes - self.expendable_bytes

    def add_events(self, tag: int, highest: int, size: int) -> None:
        entry = self.at(tag)
        entry.highest = highest
        entry.event_bytes += size
        self.data_bytes += size

    def add_state(self, tag: int, highest: int, body: bytes, key: int) -> None:
        """Apply a state record, which lies in the block with this key.

        One that makes no sense, though its checksum holds, marks the id as damaged.
        """
        entry = self.at(tag)
        entry.state_key = key
        last = size = 0
        if len(body) >= _STATE_START_SIZE + _STATE_END_SIZE and body[0] & _EXPENDABLE:
            last, size = struct.unpack(_STATE_END, body[-_STATE_END_SIZE:])
            body = body[:-_STATE_END_SIZE]
        if len(body) < _STATE_START_SIZE:
            entry.damaged = True
            return
        flags, length, deleted_to, event_bytes = struct.unpack_from(_STATE_START, body)
        name_end = _STATE_START_SIZE + length
        name, snapshots = decoded(body[_STATE_START_SIZE:name_end]), body[name_end:]
        if (
            name is None
            or len(body) < name_end
            or deleted_to > highest
            or ((last or size) and not deleted_to < last <= highest)
            or size > event_bytes
            or (snapshots and not _lists_snapshots(snapshots))
        ):
            entry.damaged = True
            return
        self._count(entry, -1)
        entry.event_bytes = event_bytes
        entry.highest = highest
        # Each is set only where it may differ from the class's default, to save RAM.
        if last or entry.expendable_to:
            entry.expendable_to, entry.expendable_bytes = last, size
        if deleted_to:
            entry.deleted_to = deleted_to
            entry.reach = DISTANCE - (flags >> 2 & DISTANCE)
        if flags & _DAMAGED or entry.damaged:
            entry.damaged = bool(flags & _DAMAGED)
        if snapshots:
            entry.snapshots = snapshots
            if count := entry.snapshot_count():
                mean = entry.summary().size // count
                self.snapshot_bytes = max(self.snapshot_bytes, mean)
        if name and not entry.name:
            entry.name = name
            self.by_name[name] = entry
        self._count(entry, 1)

    def _count(self, entry: Entry, sign: int) -> None:
        self.data_bytes += sign * (entry.event_bytes + entry.summary().size)
        self.state_bytes += sign * entry.state_bytes()
        self.expendable_bytes += sign * entry.expendable_bytes

    def is_live(self, record: "Record") -> bool:
        """Whether compaction must keep a record from before the horizon."""
        tag, number = record.tag, record.number
        if tag & BOOKKEEPING:
            return False
        entry = self.by_tag.get(tag & ID_MASK)
        if entry is None or entry.damaged:
            return True
        if tag & KIND_MASK == SNAPSHOT:
            for first, last in entry.serial_ranges():
                if first <= number <= last:
                    return True
            return False
        # A deleted event stays while live ones may need the writer id that it bears.
        return number > entry.deleted_to or (
            not (record.flags & CONTINUED or record.note & DISTANCE)
            and number + entry.reach > entry.deleted_to
            and entry.deleted_to < entry.highest
        )


def decoded(data: bytes) -> "str | None":
    """None if the bytes are not UTF-8."""
    try:
        return data.decode()
    except UnicodeError:
        return None


def _serial_ranges(packed: bytes) -> "list[tuple[int, int]]":
    starts = range(_SUMMARY_SIZE, len(packed), 8)
    return [struct.unpack_from("<II", packed, at) for at in starts]


def _lists_snapshots(packed: bytes) -> bool:
    """Whether these bytes are a summary, and rising serials below its next one."""
    if len(packed) < _SUMMARY_SIZE or len(packed) % 8:
        return False
    summary = SnapshotSummary(*struct.unpack_from(SUMMARY, packed))
    previous = 0
    for first, last in _serial_ranges(packed):
        if not previous <= first <= last:
            return False
        previous = last
    return max(previous, summary.top_serial) < summary.next_serial
