"""The bytes on flash, which docs/flash-format.md describes. They are permanent."""

import struct
from binascii import crc32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NamedTuple

    class Item(NamedTuple):
        """An event, snapshot, state or mark that is to be stored."""

        tag: int
        number: int
        note: int
        body: bytes

    class Record(NamedTuple):
        """An item or a piece of one, as read from `offset` to `end` of a block."""

        offset: int
        end: int
        flags: int
        tag: int
        link: int  # The previous record's tag times 256, plus this record's counter.
        note: int
        number: int
        body: bytes

    class Label(NamedTuple):
        """The first part of a block's header: what the block is."""

        version: int
        size_bits: int
        position: int
        block_count: int
        counter: int  # The counter of the block's first record.
        store_id: int
        stamp: int  # Higher in each header than in the one before; 0 in a free block.
        key: int  # The block's rank in the log.
        erases: int
        # The next block's records before this offset have been copied into this one.
        follower_stamp: int
        follower_start: int
        restated_ids: int

    class BlockMap(NamedTuple):
        """The second part: what the log consisted of. `Log` explains the fields."""

        horizon: int
        head_key: int
        hand: int  # As a place in the log.
        digest: int
        unused: int
        free: list[int]
        retired: list[int]

else:
    from collections import namedtuple

    Item = namedtuple("Item", ("tag", "number", "note", "body"))
    Record = namedtuple(
        "Record", ("offset", "end", "flags", "tag", "link", "note", "number", "body")
    )
    Label = namedtuple(
        "Label",
        (
            "version",
            "size_bits",
            "position",
            "block_count",
            "counter",
            "store_id",
            "stamp",
            "key",
            "erases",
            "follower_stamp",
            "follower_start",
            "restated_ids",
        ),
    )
    BlockMap = namedtuple(
        "BlockMap",
        ("horizon", "head_key", "hand", "digest", "unused", "free", "retired"),
    )

MAGIC = b"PRDR"
VERSION = 2

# A block's header is two copies of a label, a map and a flag. Records follow it.
HEADER_SIZE = 256
SECOND_COPY = 128
LABEL = "<BBHHHIIIIIHH"
LABEL_SIZE = 40
# With its fingerprint and checksum. In version 1 it also takes the flag's byte.
MAP_SIZE = 87
# How many free and retired blocks a map can list.
MAP_SLOTS = 32
# The offset of the flag that says that the header was programmed to its end.
CONFIRMED = 127

# A tag is an id's number times four, plus one of these kinds.
EVENT = 0
SNAPSHOT = 1
STATE = 2
MARK = 3
KIND_MASK = 3
ID_MASK = 0xFFFC
# The bit that states and marks have, and events and snapshots lack.
BOOKKEEPING = 2
# Never stored: stands for every tag, in a block whose run index is missing or damaged.
ANY_TAG = -1

# A record begins with ten bits of size, and these flags above them.
SIZE_MASK = 0x3FF
BEGIN = 0x0400
COMMIT = 0x0800
MORE = 0x1000
CONTINUED = 0x2000
WIDE = 0x4000
# Never stored: the flags with which a spacer is read, as if it were a mark.
SPACER = 0x8000

# An operation's first program is at most this long. After a power cut it may read as
# blank although cells have changed, so a boot zeroes that many bytes and skips them. That
# gap is a spacer.
FIRST_PROGRAM = 96
# The offsets of a spacer's flags, which follow its zeros and are set in this order.
BEGUN = 96
SETTLED = 97
OPENED = 98
SPACER_SIZE = 99
# An operation begins only where a spacer would fit, with its entry in the run index.
SPACE_TO_BEGIN = 103

# The bits of an event's note. DISTANCE counts back to the bearer: the last event that
# stored the writer's id. GAP says that numbers were skipped before this event.
DISTANCE = 0x1F
GAP = 0x40
DETAILS = 0x80

# A snapshot begins with its number, its timestamp and the length of its extra metadata.
SNAPSHOT_PREFIX = "<QQI"
SNAPSHOT_PREFIX_SIZE = 20

# What a record adds to its body, and the most that it holds of an event or snapshot.
OVERHEAD = 16
PIECE = 512
MAX_NUMBER = 0x7FFF_FFFF_FFFF_FFFF

# The CRC-32 of any bytes followed by their own CRC-32. It fits a small int, and so takes
# no heap.
CRC_RESIDUE = 0x2144DF1C
# The bits of a store's id that seed its checksums.
SALT_MASK = 0x1FFFFFFF


def with_crc(data: bytes, seed: int) -> bytes:
    return data + struct.pack("<I", crc32(data, seed))


def pack_record(
    flags: int, tag: int, link: int, note: int, number: int, body: bytes, seed: int
) -> bytes:
    if number >> 32:
        flags |= WIDE
        body = struct.pack("<I", number >> 32) + body
        number &= 0xFFFFFFFF
    size = flags | len(body) + OVERHEAD
    data = struct.pack("<HHII", size, tag, link | note << 24, number) + body
    # Not through `with_crc`, which saves a call for every event.
    return data + struct.pack("<I", crc32(data, seed))


def event_size(record: Record) -> int:
    """What a record counts for in its id's `event_bytes`."""
    return len(record.body) + (0 if record.flags & CONTINUED else OVERHEAD)


def pack_trailer(run_count: int, end: int, salt: int) -> bytes:
    return with_crc(struct.pack("<HH", run_count, end), salt)


def pack_label(label: Label) -> bytes:
    return with_crc(MAGIC + struct.pack(LABEL, *label), 0)


def unpack_label(data: bytes) -> Label:
    return Label(*struct.unpack_from(LABEL, data, len(MAGIC)))


def pack_map(block_map: BlockMap, fingerprint: bytes, stamp: int) -> bytes:
    horizon, head_key, hand, digest, unused, free, retired = block_map
    slots = free + retired + [0xFFFF] * (MAP_SLOTS - len(free) - len(retired))
    data = struct.pack(
        "<IHHIHBB32H",
        horizon,
        head_key - horizon,
        hand,
        digest,
        unused,
        len(free),
        len(retired),
        *slots,
    )
    return with_crc(data + fingerprint, stamp)


def unpack_map(data: bytes, version: int) -> BlockMap:
    fields = struct.unpack_from("<IIIIHBB32H" if version == 1 else "<IHHIHBB32H", data)
    horizon, head_key, hand, digest, unused, free, retired, *slots = fields
    if version == 1:
        hand = 0  # It was stored as a key there, and is only a hint.
    else:
        head_key += horizon
    return BlockMap(
        horizon, head_key, hand, digest, unused, slots[:free], slots[free:][:retired]
    )
