"""The bytes on flash, which docs/flash-format.md describes. They are permanent."""

import struct
from binascii import crc32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator, Sequence

    # What is stored: tag, number, note, body.
    Item = tuple[int, int, int, bytes]
    # A piece of an item, as read: offset, end, flags, tag, link, note, number, body.
    Record = tuple[int, int, int, int, int, int, int, bytes]
    # Work in steps, as `Engine` runs it.
    Steps = Generator[Any, Any, Any]

MAGIC = b"PRDR"
VERSION = 2

# A block begins with two copies of a label and a map. Records follow from START.
START = 256
LABEL = "<4sBBHHHIIIIIHH"
LABEL_SIZE = 40
MAP = "<IHHIHBB32H"
MAP_1 = "<IIIIHBB32H"
# With its fingerprint and checksum. In version 1 it also takes the flag's byte.
MAP_SIZE = 87
# In each copy, the flag that says that the header was programmed to its end.
CONFIRMED = 127

# A tag is an id's number times four, plus one of these kinds.
EVENT = 0
SNAPSHOT = 1
STATE = 2
MARK = 3

# The bits above a record's ten bits of size.
BEGIN = 0x0400
COMMIT = 0x0800
MORE = 0x1000
CONTINUED = 0x2000
WIDE = 0x4000
# Never stored: the flags with which a spacer is read, as if it were a mark.
SPACER = 0x8000

# An operation's first program is at most this long. A cut may leave it invisible, so
# after a boot that many bytes are zeroed and passed over: a spacer.
FIRST_PROGRAM = 96
# A spacer's flags follow its zeros, and are set in this order.
BEGUN = 96
SETTLED = 97
OPENED = 98
SPACER_SIZE = 99
# An operation begins only where a spacer would fit, with its index entry.
SPACE_TO_BEGIN = 103

# An item's note. The low bits count back to the event that bears the writer's id.
DISTANCE = 0x1F
GAP = 0x40
DETAILS = 0x80

# What a record adds to its body, and the most that it holds of an event or snapshot.
OVERHEAD = 16
PIECE = 512

# The CRC-32 of any bytes followed by their own CRC-32. It fits a board's small int.
SOUND = 0x2144DF1C


def checked(data: bytes, seed: int) -> bytes:
    return data + struct.pack("<I", crc32(data, seed))


def pack_record(
    flags: int, tag: int, link: int, note: int, number: int, body: bytes, seed: int
) -> bytes:
    """`link` is the previous record's tag times 256, plus this record's counter."""
    if number >> 32:
        flags |= WIDE
        body = struct.pack("<I", number >> 32) + body
        number &= 0xFFFFFFFF
    size = flags | len(body) + OVERHEAD
    data = struct.pack("<HHII", size, tag, link | note << 24, number) + body
    return data + struct.pack("<I", crc32(data, seed))


def pack_trailer(runs: int, end: int, salt: int) -> bytes:
    return checked(struct.pack("<HH", runs, end), salt)


def pack_label(fields: "Sequence[int]") -> bytes:
    """`fields` run from the block size to the number of ids."""
    return checked(struct.pack(LABEL, MAGIC, VERSION, *fields), 0)


def pack_map(
    numbers: "Sequence[int]",
    free: "list[int]",
    retired: "list[int]",
    fingerprint: bytes,
    stamp: int,
) -> bytes:
    """`numbers` run from the horizon to the first unused block."""
    slots = free + retired + [0xFFFF] * (32 - len(free) - len(retired))
    fields = list(numbers) + [len(free), len(retired)] + slots
    return checked(struct.pack(MAP, *fields) + fingerprint, stamp)
