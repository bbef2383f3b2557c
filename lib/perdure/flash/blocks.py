"""The block device, with every change read back and every record checked."""

import struct
from array import array
from binascii import crc32

from perdure.flash.layout import (
    CONFIRMED,
    FIRST_PROGRAM,
    LABEL,
    LABEL_SIZE,
    MAGIC,
    MAP,
    MAP_1,
    MAP_SIZE,
    MARK,
    OPENED,
    OVERHEAD,
    PIECE,
    SETTLED,
    SOUND,
    SPACER,
    SPACER_SIZE,
    START,
    STATE,
    WIDE,
    checked,
    pack_record,
    pack_trailer,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from perdure.flash.layout import Record

EIO = 5
_CHUNK = 256
# The longest record of an event or a snapshot.
_BUFFER = PIECE + OVERHEAD + 4


class BlockFailed(Exception):
    """Its arguments are the block, and the OSError or None if it read back wrong."""


class Blocks:
    def __init__(self, device: "Any", program_size: int) -> None:
        self.device = device
        self.count: int = device.ioctl(4, 0)
        self.size: int = device.ioctl(5, 0) or 512
        self.program_size = program_size
        # Seeds the checksums, so that another store's record never passes for ours.
        self.salt = 0
        # How often `records` has met bytes that are neither a record nor blank.
        self.faults = 0
        # Blocks that failed. This outlives a remount, until a header retires them.
        # Not a set, which MicroPython corrupts if the heap runs out as it grows.
        self.worn: "list[int]" = []
        # Not bytes, since a board hashes each new slice of those.
        self._blank = bytearray(b"\xff" * 2 * max(_CHUNK, program_size))
        # One buffer for all programs, since a used heap may have no hole for two pages.
        self._pages = memoryview(bytearray(self._blank))

    def read(self, block: int, offset: int, length: int) -> "Any":
        data = bytearray(length)
        code = self.device.readblocks(block, data, offset)
        if code and code < 0:
            raise OSError(-code)
        return data

    def is_blank(self, block: int, offset: int, stop: int) -> bool:
        for at in range(offset, stop, _CHUNK):
            length = min(_CHUNK, stop - at)
            if self.read(block, at, length) != self._blank[:length]:
                return False
        return True

    def program(
        self, block: int, offset: int, data: bytes, begins: bool = False
    ) -> None:
        """If `data` begins an operation, a cut hides no more than a spacer covers."""
        while True:
            size = FIRST_PROGRAM if begins else 2 * _CHUNK - offset % _CHUNK
            piece = data[:size] if len(data) > size else data
            self.program_blindly(block, offset, piece)
            found = self.read(block, offset, len(piece))
            if found != piece:
                # Zeros are not wear, but the spacer of a second mount.
                raise BlockFailed(block, None if any(found[:2]) else OSError(EIO))
            if piece is data:
                return
            data, offset, begins = data[size:], offset + size, False

    def program_blindly(self, block: int, offset: int, data: bytes) -> None:
        """`data` lies within two chunks."""
        # A chip programs whole pages; 0xFF leaves the other bytes as they are.
        before = offset % self.program_size
        end = before + len(data)
        pages = self._pages[: end + -end % self.program_size]
        self._pages[:] = self._blank
        pages[before:end] = data
        try:
            self.device.writeblocks(block, pages, offset - before)
        except OSError as error:
            raise BlockFailed(block, error)

    def set_flag(self, block: int, offset: int) -> None:
        """A flag is a byte, and any zero bit sets it."""
        self.program_blindly(block, offset, b"\0")
        if self.is_blank(block, offset, offset + 1):
            raise BlockFailed(block, None)

    def erase(self, block: int) -> None:
        try:
            code = self.device.ioctl(6, block)
            if code:  # An ESP32 may return its error rather than raise it.
                raise OSError(abs(code))
        except OSError as error:
            raise BlockFailed(block, error)
        if not self.is_blank(block, 0, self.size):
            raise BlockFailed(block, None)

    def sync(self) -> None:
        code = self.device.ioctl(3, 0)
        if code:
            raise OSError(abs(code))

    def header_part(self, block: int, offset: int, size: int, seed: int) -> "Any":
        """The bytes of the first sound copy of a label or a map, or None."""
        for at in (offset, START // 2 + offset):
            data = self.read(block, at, size)
            if crc32(data, seed) == SOUND:
                return data
        return None

    def label(self, block: int) -> "Any":
        """The fields of a block's label, or None."""
        data = self.header_part(block, 0, LABEL_SIZE, 0)
        return struct.unpack_from(LABEL, data) if data and data[:4] == MAGIC else None

    def map(self, block: int, label: "Any") -> "Any":
        """The fields of a block's map, or None if its header does not count."""
        old = label[1] == 1
        data = self.header_part(block, LABEL_SIZE, MAP_SIZE + old, label[7])
        if not data:
            return None
        if old:
            fields = struct.unpack_from(MAP_1, data)
            return fields[:2] + (0,) + fields[3:]
        # A cut erase may have spoilt the body under a header that was never confirmed.
        if not (self.is_confirmed(block) or self.fingerprint(block) == data[-7:-4]):
            return None
        fields = struct.unpack_from(MAP, data)
        return (fields[0], fields[0] + fields[1]) + fields[2:]

    def is_confirmed(self, block: int) -> bool:
        copies = CONFIRMED, START // 2 + CONFIRMED
        return any(self.read(block, at, 1)[0] != 0xFF for at in copies)

    def fingerprint(self, block: int, program_again: bool = False) -> bytes:
        """Three bytes that stand for all that follows the header."""
        crc = 0
        for offset in range(START, self.size, _CHUNK):
            data = self.read(block, offset, _CHUNK)
            crc = crc32(data, crc)
            if program_again and data != self._blank[:_CHUNK]:
                self.program_blindly(block, offset, data)
        return struct.pack("<I", crc)[:3]

    def trailer(self, block: int) -> "Any":
        """A sealed block's number of runs and end of records, or None."""
        data = self.read(block, self.size - 8, 8)
        count, end = struct.unpack_from("<HH", data)
        if (
            crc32(data, self.salt) == SOUND
            and START <= end <= self.size - 12 - 4 * count
        ):
            return count, end
        return None

    def index(self, block: int, count: int) -> "Any":
        """A sealed block's tags and their offsets, as bytes; None if they are damaged."""
        start = self.size - 12 - 4 * count
        tags = self.read(block, start, 2 * count)
        offsets = self.read(block, start + 2 * count, 2 * count + 4)
        if crc32(offsets, crc32(tags, self.salt)) != SOUND:
            return None
        return tags, offsets

    def records(self, block: int, offset: int, stop: int) -> "Iterator[Record]":
        """The sound records between two offsets. Damage shows as their absence.

        A spacer comes as a mark whose note is the last flag that is set in it.
        """
        # Locals, since this loop is most of a boot and a board looks names up slowly.
        unpack, salt, overhead = struct.unpack_from, self.salt, OVERHEAD
        data: "Any" = b""
        at = ahead = retried = 0  # `ahead` bytes of `data` follow `at`.
        while offset + overhead <= stop:
            flags = data[at] | data[at + 1] << 8 if ahead > 1 else overhead
            size = flags & 0x3FF if flags else SPACER_SIZE
            if overhead <= size < 0x3FF and offset + size <= stop:
                if size > ahead:
                    length = min(max(size, _CHUNK), stop - offset)
                    data = data[at:] + self.read(block, offset + ahead, length - ahead)
                    view = memoryview(data)
                    at, ahead = 0, length
                    continue
                if not flags and not any(view[at : at + FIRST_PROGRAM]):
                    note = SETTLED if data[at + SETTLED] != 0xFF else 0
                    note = OPENED if data[at + OPENED] != 0xFF else note
                    yield offset, offset + size, SPACER, MARK, 0, note, 0, b""
                elif flags and crc32(view[at : at + size], salt + offset) == SOUND:
                    tag, link, number = unpack("<HII", data, at + 2)
                    body = data[at + 12 : at + size - 4]
                    if flags & WIDE:
                        number |= int.from_bytes(body[:4], "little") << 32
                        body = body[4:]
                    end = offset + size
                    flags &= 0x3C00
                    note = link >> 24
                    yield offset, end, flags, tag, link & 0xFFFFFF, note, number, body
                else:
                    size = 0
                if size:
                    offset += size
                    at += size
                    ahead -= size
                    continue
            if self.is_blank(block, offset, stop):
                return
            self.faults += 1
            # The same place gets a second chance, in case only the reading failed.
            if offset == retried:
                offset = self._next_record(block, offset + 1, stop)
            retried = offset
            data = b""
            at = ahead = 0
        if not self.is_blank(block, offset, stop):
            self.faults += 1

    def _next_record(self, block: int, offset: int, stop: int) -> int:
        """The offset of the first sound record from `offset` on, or `stop`."""
        for base in range(offset, stop, _CHUNK):
            data = self.read(block, base, min(_CHUNK + _BUFFER, stop - base))
            if min(data) == 0xFF:
                continue
            view = memoryview(data)
            for at in range(min(_CHUNK, len(data) - 2)):
                size = data[at] | (data[at + 1] & 3) << 8
                if not (OVERHEAD <= size < 0x3FF and base + at + size <= stop):
                    continue
                record = view[at : at + size]
                # Only a state record can be longer than what was read.
                if size > len(record) and data[at + 2] & 3 == STATE:
                    record = self.read(block, base + at, size)
                if (
                    len(record) == size
                    and crc32(record, self.salt + base + at) == SOUND
                ):
                    return base + at
        return stop


class Filling:
    """A block that takes records, and the index of them that will seal it."""

    def __init__(self, blocks: Blocks, block: int) -> None:
        self.blocks = blocks
        self.block = block
        self.end = START
        # The largest record that still fits, leaving room for one more index entry.
        self.space = blocks.size - START - 16
        # Arrays, since a block can have 200 runs and a used heap no hole for such lists.
        self.tags = array("H")
        self.offsets = array("H")
        # Whether the next program is the first of an operation.
        self.beginning = False
        self._unwritten = b""

    def note(self, tag: int, offset: int, end: int) -> None:
        """Enter a record in the index, where one entry serves a run of equal tags."""
        if tag & STATE:
            tag = MARK
        if not self.tags or self.tags[-1] != tag:
            self.tags.append(tag)
            self.offsets.append(offset)
            self.space -= 4
        self.space -= end - self.end
        self.end = end

    def add(
        self, flags: int, tag: int, link: int, note: int, number: int, body: bytes
    ) -> None:
        end = self.end
        record = pack_record(
            flags, tag, link, note, number, body, self.blocks.salt + end
        )
        if len(self._unwritten) + len(record) > _BUFFER:
            self.flush()
        self._unwritten += record
        self.note(tag, end, end + len(record))

    def flush(self) -> None:
        """Program what was added."""
        data = self._unwritten
        if data:
            self._unwritten = b""
            begins, self.beginning = self.beginning, False
            self.blocks.program(self.block, self.end - len(data), data, begins)

    def seal(self) -> None:
        salt, count = self.blocks.salt, len(self.tags)
        tags = bytes(self.tags)  # Every port is little-endian.
        rest = checked(bytes(self.offsets), crc32(tags, salt))
        rest += pack_trailer(count, self.end, salt)
        start = self.blocks.size - len(rest)
        if len(tags) < _CHUNK // 2:
            self.blocks.program(self.block, start - len(tags), tags + rest)
        else:
            self.blocks.program(self.block, start - len(tags), tags)
            self.blocks.program(self.block, start, rest)
