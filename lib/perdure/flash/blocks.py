"""The block device, with every change read back and every record checked."""

import struct
from binascii import crc32

from perdure.flash.layout import (
    LABEL,
    LABEL_SIZE,
    MAGIC,
    MAP,
    MAP_SIZE,
    MARK,
    OVERHEAD,
    SOUND,
    START,
    STATE,
    WIDE,
    checked,
    pack_record,
    pack_trailer,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator, Sequence

    from perdure.flash.layout import Record

_CHUNK = 256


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
        self.worn: "set[int]" = set()
        # Not bytes, since a board hashes each new slice of those.
        self._blank = bytearray(b"\xff" * max(_CHUNK, program_size))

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

    def program(self, block: int, offset: int, data: bytes) -> None:
        # A chip programs whole pages; 0xFF leaves the other bytes as they are.
        before = offset % self.program_size
        end = before + len(data)
        pages = self._blank[: self.program_size]
        pages[before:end] = data
        if end > self.program_size:
            pages += self._blank[: -end % self.program_size]
        try:
            self.device.writeblocks(block, pages, offset - before)
        except OSError as error:
            raise BlockFailed(block, error)
        if self.read(block, offset, len(data)) != data:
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

    def label(self, block: int) -> "Any":
        """The fields of the first sound copy of a block's label, or None."""
        for offset in (0, START // 2):
            data = self.read(block, offset, LABEL_SIZE)
            if crc32(data) == SOUND and data[:4] == MAGIC:
                return struct.unpack_from(LABEL, data)
        return None

    def map(self, block: int, stamp: int) -> "Any":
        """The fields of the first sound copy of a block's map, or None."""
        for offset in (LABEL_SIZE, START // 2 + LABEL_SIZE):
            data = self.read(block, offset, MAP_SIZE)
            if crc32(data, stamp) == SOUND:
                return struct.unpack_from(MAP, data)
        return None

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

    def index(self, block: int, count: int, end: int) -> "Sequence[int] | None":
        """A sealed block's tags, then their offsets; None if they are damaged."""
        data = self.read(block, self.size - 12 - 4 * count, 4 * count + 4)
        if crc32(data, self.salt) != SOUND:
            return None
        fields = struct.unpack_from("<%dH" % (2 * count), data)
        return fields if max(fields[count:]) < end else None

    def records(self, block: int, offset: int, stop: int) -> "Iterator[Record]":
        """The sound records between two offsets. Damage shows as their absence."""
        # Locals, since this loop is most of a boot and a board looks names up slowly.
        unpack, salt, overhead = struct.unpack_from, self.salt, OVERHEAD
        data: "Any" = b""
        at = ahead = retried = 0  # `ahead` bytes of `data` follow `at`.
        while offset + overhead <= stop:
            flags = data[at] | data[at + 1] << 8 if ahead > 1 else overhead
            size = flags & 0x3FF
            if overhead <= size < 0x3FF and offset + size <= stop:
                if size > ahead:
                    length = min(max(size, _CHUNK), stop - offset)
                    data = data[at:] + self.read(block, offset + ahead, length - ahead)
                    view = memoryview(data)
                    at, ahead = 0, length
                    continue
                if crc32(view[at : at + size], salt + offset) == SOUND:
                    tag, link, number = unpack("<HII", data, at + 2)
                    body = data[at + 12 : at + size - 4]
                    if flags & WIDE:
                        number |= int.from_bytes(body[:4], "little") << 32
                        body = body[4:]
                    end = offset + size
                    flags &= 0x3C00
                    note = link >> 24
                    yield offset, end, flags, tag, link & 0xFFFFFF, note, number, body
                    offset = end
                    at += size
                    ahead -= size
                    continue
            if self.is_blank(block, offset, stop):
                return
            from perdure.flash.damage import next_record

            self.faults += 1
            # The same place gets a second chance, in case only the reading failed.
            offset = retried = next_record(
                self, block, offset + (offset == retried), stop
            )
            data = b""
            at = ahead = 0
        if not self.is_blank(block, offset, stop):
            self.faults += 1


class Filling:
    """A block that takes records, and the index of them that will seal it."""

    def __init__(self, blocks: Blocks, block: int) -> None:
        self.blocks = blocks
        self.block = block
        self.end = START
        # The largest record that still fits, leaving room for one more index entry.
        self.space = blocks.size - START - 16
        self.tags: "list[int]" = []
        self.offsets: "list[int]" = []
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
        self._unwritten += record
        self.note(tag, end, end + len(record))

    def flush(self, above: int = 0) -> None:
        """Program what was added, if that is more than `above` bytes."""
        data = self._unwritten
        if len(data) > above:
            self._unwritten = b""
            self.blocks.program(self.block, self.end - len(data), data)

    def seal(self) -> None:
        salt, count = self.blocks.salt, len(self.tags)
        index = struct.pack("<%dH" % (2 * count), *(self.tags + self.offsets))
        footer = checked(index, salt) + pack_trailer(count, self.end, salt)
        self.blocks.program(self.block, self.blocks.size - len(footer), footer)
