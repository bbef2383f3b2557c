"""What RAM holds for each persistence id, and which stored records are still wanted."""

import struct
from binascii import crc32

from perdure.flash.layout import (
    CONTINUED,
    DISTANCE,
    OVERHEAD,
    SNAPSHOT,
    STATE,
)
from perdure.persistence.errors import JournalError, WriteRejected

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Sequence

    from perdure.flash.layout import Item, Record

MAX_IDS = 10_000

# The flags in a state record's first byte. Above them is DISTANCE less the reach.
_DAMAGED = 1
_EXPENDABLE = 2


class Damaged(JournalError):
    """Stored data is unreadable. What RAM holds is right, so remounting is no use."""


class Stream:
    """One persistence id. A state record stores all but the last four fields."""

    # Defaults live on the class, so that an instance stores only what differs.
    name = ""
    highest = 0
    deleted_to = 0
    # How many of the last deleted events may bear a writer id that live ones need.
    reach = DISTANCE
    event_bytes = 0
    # The events that may go when their room is needed, and their part of `event_bytes`.
    expendable_to = 0
    expendable_bytes = 0
    # Packed, as `snapshot_summary` reads it.
    snapshots = b""
    # Whether a state record was lost, so that none of the numbers can be trusted.
    damaged = False
    # The key of the block with its newest state record.
    stated = 0
    # The writer id that the event numbered `bearer` carries for those after it.
    writer: "str | None" = None
    bearer = 0
    # `highest` and `event_bytes` at some earlier time, which spares counting them.
    counted = (0, 0)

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
    ) -> "Item":
        """A state record with these changes. They take effect once it is stored."""
        name = self.name.encode()
        expendable = expendable or (self.expendable_to, self.expendable_bytes)
        spared = DISTANCE - (self.reach if reach is None else reach)
        numbers = struct.pack(
            "<BBQI",
            self.damaged | (expendable[0] and _EXPENDABLE) | spared << 2,
            len(name),
            deleted_to or self.deleted_to,
            self.event_bytes if event_bytes is None else event_bytes,
        )
        body = numbers + name + (snapshots or self.snapshots)
        if expendable[0]:
            body += struct.pack("<QI", *expendable)
        return self.tag | STATE, highest or self.highest, 0, body

    def state_bytes(self) -> int:
        size = OVERHEAD + 14 + len(self.name.encode()) + len(self.snapshots)
        return size + (self.expendable_to and 12)

    def held_bytes(self) -> int:
        """Its events and snapshots that nobody else's write can push out."""
        return self.event_bytes - self.expendable_bytes + self.snapshot_summary()[1]

    def snapshot_summary(self) -> "Sequence[int]":
        """The next serial; bytes; the top snapshot's serial, block key and number."""
        if not self.snapshots:
            return 1, 0, 0, 0, 0
        return struct.unpack_from("<IIIIQ", self.snapshots)

    def serial_ranges(self) -> "Sequence[int]":
        """The first and last serial of each unbroken range of live snapshots."""
        ranges = self.snapshots[24:]
        return struct.unpack("<%dI" % (len(ranges) // 4), ranges)

    def snapshot_count(self) -> int:
        ranges = self.serial_ranges()
        return sum(ranges[at + 1] - ranges[at] + 1 for at in range(0, len(ranges), 2))


class Streams:
    def __init__(self) -> None:
        self.by_name: "dict[str, Stream]" = {}
        self.by_tag: "dict[int, Stream]" = {}
        # The bytes of all live events and snapshots, and of all state records.
        self.data_bytes = 0
        self.state_bytes = 0
        self.expendable_bytes = 0
        # The most that a snapshot has taken, among those live since the mount.
        self.snapshot_bytes = 0

    def find(self, name: str) -> Stream:
        """The id's stream, or an empty one that storing its state will enter."""
        stream = self.by_name.get(name)
        if stream is None:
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
                tag = tag + 4 & 0xFFFF
            stream = self.by_tag.get(tag)
            if stream is None:
                stream = Stream(tag)
                stream.name = name
        if stream.damaged:
            raise Damaged(
                "the flash is damaged where it says how far %r has come. "
                "`perdure repair` salvages the rest." % name
            )
        return stream

    def at(self, tag: int) -> Stream:
        tag &= 0xFFFC
        stream = self.by_tag.get(tag)
        if stream is None:
            stream = self.by_tag[tag] = Stream(tag)
            self.state_bytes += stream.state_bytes()
        return stream

    def add_events(self, tag: int, highest: int, size: int) -> None:
        stream = self.at(tag)
        stream.highest = highest
        stream.event_bytes += size
        self.data_bytes += size

    def add_state(self, tag: int, highest: int, body: bytes, key: int) -> None:
        stream = self.at(tag)
        stream.stated = key
        expendable = 0, 0
        if len(body) >= 26 and body[0] & _EXPENDABLE:
            expendable, body = struct.unpack("<QI", body[-12:]), body[:-12]
        if not _is_state(highest, body, expendable):
            stream.damaged = True
            return
        self._count(stream, -1)
        flags, length, deleted_to, stream.event_bytes = struct.unpack_from(
            "<BBQI", body
        )
        if expendable[0] or stream.expendable_to:
            stream.expendable_to, stream.expendable_bytes = expendable
        stream.highest = highest
        if deleted_to:
            stream.deleted_to = deleted_to
            stream.reach = DISTANCE - (flags >> 2 & DISTANCE)
        if flags & _DAMAGED or stream.damaged:
            stream.damaged = bool(flags & _DAMAGED)
        if len(body) > 14 + length:
            stream.snapshots = body[14 + length :]
            if count := stream.snapshot_count():
                mean = stream.snapshot_summary()[1] // count
                self.snapshot_bytes = max(self.snapshot_bytes, mean)
        if length and not stream.name:
            stream.name = body[14 : 14 + length].decode()
            self.by_name[stream.name] = stream
        self._count(stream, 1)

    def _count(self, stream: Stream, sign: int) -> None:
        self.data_bytes += sign * (stream.event_bytes + stream.snapshot_summary()[1])
        self.state_bytes += sign * stream.state_bytes()
        self.expendable_bytes += sign * stream.expendable_bytes

    def is_live(self, record: "Record") -> bool:
        """Whether compaction must keep a record from before the horizon."""
        _, _, flags, tag, _, note, number, _ = record
        if tag & STATE:
            return False
        stream = self.by_tag.get(tag & 0xFFFC)
        if stream is None or stream.damaged:
            return True
        if tag & 3 == SNAPSHOT:
            ranges = stream.serial_ranges()
            for at in range(0, len(ranges), 2):
                if ranges[at] <= number <= ranges[at + 1]:
                    return True
            return False
        # A deleted event stays while live ones may need the writer id that it bears.
        return number > stream.deleted_to or (
            not (flags & CONTINUED or note & DISTANCE)
            and number + stream.reach > stream.deleted_to
            and stream.deleted_to < stream.highest
        )


def _is_state(highest: int, body: bytes, expendable: "Sequence[int]") -> bool:
    """Whether a state record makes sense. Its checksum cannot tell."""
    if len(body) < 14:
        return False
    _, length, deleted_to, event_bytes = struct.unpack_from("<BBQI", body)
    last, size = expendable
    if (last or size) and not (deleted_to < last <= highest and size <= event_bytes):
        return False
    rest = len(body) - 14 - length
    if rest:
        if rest < 24 or rest % 8:
            return False
        following, _, top = struct.unpack_from("<III", body, 14 + length)
        ranges = struct.unpack_from("<%dI" % (rest // 4 - 6), body, 38 + length)
        if list(ranges) != sorted(ranges) or max(ranges + (top,)) >= following:
            return False
    try:
        body[14 : 14 + length].decode()
    except UnicodeError:
        return False
    return bool(deleted_to <= highest)
