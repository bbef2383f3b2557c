"""The block device, with every change read back and every record checked."""

import struct
from array import array
from binascii import crc32

from perdure.flash.layout import (
    BOOKKEEPING,
    CONFIRMED,
    CRC_RESIDUE,
    FIRST_PROGRAM,
    HEADER_SIZE,
    KIND_MASK,
    LABEL_SIZE,
    MAGIC,
    MAP_SIZE,
    MARK,
    OPENED,
    OVERHEAD,
    PIECE,
    SECOND_COPY,
    SETTLED,
    SIZE_MASK,
    SPACER,
    SPACER_SIZE,
    STATE,
    WIDE,
    Record,
    pack_record,
    pack_trailer,
    unpack_label,
    unpack_map,
    with_crc,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from perdure.flash.layout import BlockMap, Label

EIO = 5
_CHUNK = 256
# The longest record of an event or a snapshot.
_LONGEST_PIECE = PIECE + OVERHEAD + 4
_MAX_DEVICE_ERRORS = 8


class BlockFailed(Exception):
    """A program or erase failed. `error` is None if the block only read back wrong."""

    def __init__(self, block: int, error: "OSError | None" = None) -> None:
        super().__init__(block, error)
        self.block = block
        self.error = error


class Blocks:
    """`device` speaks MicroPython's extended block protocol."""

    def __init__(self, device: "Any", program_size: int) -> None:
        self._device = device
        self.count: int = device.ioctl(4, 0)
        self.size: int = device.ioctl(5, 0) or 512
        self._program_size = program_size
        # Seeds the checksums, so that another store's record never passes for ours.
        self.salt = 0
        # How often `records` has met bytes that are neither a record nor blank.
        self.faults = 0
        # Blocks that failed. This outlives a remount, until a header retires them.
        # Not a set, which MicroPython corrupts if the heap runs out as it grows.
        self.worn: "list[int]" = []
        # A bytearray, since MicroPython computes a hash for each new slice of bytes.
        self._blank = bytearray(b"\xff" * 2 * max(_CHUNK, program_size))
        # One buffer for all programs, since two pages may not fit a fragmented heap
        # later.
        self._pages = memoryview(bytearray(self._blank))

    def read(self, block: int, offset: int, length: int, data: "Any" = None) -> "Any":
        """A scan passes its last result as `data`, to be filled again. A buffer for each
        chunk would cost a tight heap several collections."""
        if data:
            data[0] = 0  # A read that fails in silence must not pass for blank.
        else:
            data = bytearray(length)
        code = self._device.readblocks(block, data, offset)
        if code and code < 0:
            raise OSError(-code)
        return data

    def is_blank(self, block: int, offset: int = 0, stop: "int | None" = None) -> bool:
        if stop is None:
            stop = self.size
        blank: "Any" = b""
        for at in range(offset, stop, _CHUNK):
            length = min(_CHUNK, stop - at)
            if length != len(blank):
                data, blank = None, self._blank[:length]
            data = self.read(block, at, length, data)
            if data != blank:
                return False
        return True

    def program(
        self, block: int, offset: int, data: bytes, begins: bool = False
    ) -> None:
        """Program `data` and read it back.

        If it `begins` an operation, the first program is no longer than a spacer covers.
        """
        while True:
            size = FIRST_PROGRAM if begins else 2 * _CHUNK - offset % _CHUNK
            piece = data[:size] if len(data) > size else data
            self.program_unchecked(block, offset, piece)
            found = self.read(block, offset, len(piece))
            if found != piece:
                # Zeros mean that a second mount of this device wrote a spacer here, so
                # the block is not marked as worn.
                raise BlockFailed(block, None if any(found[:2]) else OSError(EIO))
            if piece is data:
                return
            data, offset, begins = data[size:], offset + size, False

    def program_unchecked(self, block: int, offset: int, data: bytes) -> None:
        """Program `data`, which lies within two chunks, without reading it back."""
        # A chip programs whole pages; 0xFF leaves the other bytes as they are.
        before = offset % self._program_size
        end = before + len(data)
        pages = self._pages[: end + -end % self._program_size]
        self._pages[:] = self._blank
        pages[before:end] = data
        try:
            self._device.writeblocks(block, pages, offset - before)
        except OSError as error:
            raise BlockFailed(block, error)

    def set_flag(self, block: int, offset: int) -> None:
        """A flag is a byte, and any zero bit sets it."""
        self.program_unchecked(block, offset, b"\0")
        if self.is_blank(block, offset, offset + 1):
            raise BlockFailed(block)

    def erase(self, block: int) -> None:
        try:
            code = self._device.ioctl(6, block)
            if code:  # An ESP32 may return its error rather than raise it.
                raise OSError(abs(code))
        except OSError as error:
            raise BlockFailed(block, error)
        if not self.is_blank(block):
            raise BlockFailed(block)

    def sync(self) -> None:
        code = self._device.ioctl(3, 0)
        if code:
            raise OSError(abs(code))

    def note_failure(self, failure: BlockFailed, errors: "list[int]") -> None:
        """Mark the block as worn if it is at fault, or raise the device's error.

        `errors` collects the blocks in which the device has raised during one write.
        """
        block, error = failure.block, failure.error
        if error:
            errors.append(block)
            if len(errors) > _MAX_DEVICE_ERRORS:
                # So many blocks do not fail at once: it is the device.
                self.worn = [each for each in self.worn if each not in errors]
                raise error
        if block not in self.worn and (not error or errors.count(block) > 1):
            self.worn.append(block)

    def header_part(self, block: int, offset: int, size: int, seed: int) -> "Any":
        """The first copy of a label or a map whose CRC is valid, or None."""
        for at in (offset, SECOND_COPY + offset):
            data = self.read(block, at, size)
            if crc32(data, seed) == CRC_RESIDUE:
                return data
        return None

    def label(self, block: int) -> "Label | None":
        data = self.header_part(block, 0, LABEL_SIZE, 0)
        return unpack_label(data) if data and data[:4] == MAGIC else None

    def map_bytes(self, block: int, label: "Label") -> "Any":
        size = MAP_SIZE + (label.version == 1)
        return self.header_part(block, LABEL_SIZE, size, label.stamp)

    def map(self, block: int, label: "Label") -> "BlockMap | None":
        """The block's map, or None if its header is incomplete or damaged."""
        data = self.map_bytes(block, label)
        # A cut erase may have spoilt the body under a header that was never confirmed.
        if data and (
            label.version == 1
            or self.is_confirmed(block)
            or self.fingerprint(block) == data[-7:-4]
        ):
            return unpack_map(data, label.version)
        return None

    def is_confirmed(self, block: int) -> bool:
        return not (
            self.is_blank(block, CONFIRMED, SECOND_COPY)
            and self.is_blank(block, SECOND_COPY + CONFIRMED, HEADER_SIZE)
        )

    def fingerprint(self, block: int, program_again: bool = False) -> bytes:
        """Three bytes of the CRC of all that follows the header."""
        crc, data = 0, None
        for offset in range(HEADER_SIZE, self.size, _CHUNK):
            data = self.read(block, offset, _CHUNK, data)
            crc = crc32(data, crc)
            if program_again and data != self._blank[:_CHUNK]:
                self.program_unchecked(block, offset, data)
        return struct.pack("<I", crc)[:3]

    def trailer(self, block: int) -> "tuple[int, int] | None":
        """A sealed block's number of runs, and the end of its records."""
        data = self.read(block, self.size - 8, 8)
        run_count, end = struct.unpack_from("<HH", data)
        if (
            crc32(data, self.salt) == CRC_RESIDUE
            and HEADER_SIZE <= end <= self.size - 12 - 4 * run_count
        ):
            return run_count, end
        return None

    def run_index(self, block: int, run_count: int) -> "tuple[Any, Any] | None":
        """The packed tags and offsets of a sealed block's runs; None if damaged."""
        start = self.size - 12 - 4 * run_count
        tags = self.read(block, start, 2 * run_count)
        offsets = self.read(block, start + 2 * run_count, 2 * run_count + 4)
        if crc32(offsets, crc32(tags, self.salt)) != CRC_RESIDUE:
            return None
        return tags, offsets

    def records(self, block: int, offset: int, stop: int) -> "Iterator[Record]":
        """The records between two offsets, without those that fail their CRC.

        A spacer comes as a mark whose note is the last flag that is set in it.
        """
        # Locals, since this loop is most of a boot and a board looks names up slowly.
        unpack, salt, overhead = struct.unpack_from, self.salt, OVERHEAD
        data: "Any" = b""
        at = ahead = retried = 0  # `ahead` bytes of `data` follow `at`.
        while offset + overhead <= stop:
            flags = data[at] | data[at + 1] << 8 if ahead > 1 else overhead
            size = flags & SIZE_MASK if flags else SPACER_SIZE
            end = offset + size
            if overhead <= size < SIZE_MASK and end <= stop:
                if size > ahead:
                    length = min(max(size, _CHUNK), stop - offset)
                    data = data[at:] + self.read(block, offset + ahead, length - ahead)
                    view = memoryview(data)
                    at, ahead = 0, length
                    continue
                if not flags and not any(view[at : at + FIRST_PROGRAM]):
                    note = SETTLED if data[at + SETTLED] != 0xFF else 0
                    note = OPENED if data[at + OPENED] != 0xFF else note
                    yield Record(offset, end, SPACER, MARK, 0, note, 0, b"")
                elif (
                    flags and crc32(view[at : at + size], salt + offset) == CRC_RESIDUE
                ):
                    tag, link, number = unpack("<HII", data, at + 2)
                    body = data[at + 12 : at + size - 4]
                    if flags & WIDE:
                        number |= int.from_bytes(body[:4], "little") << 32
                        body = body[4:]
                    flags &= 0x3C00  # BEGIN, COMMIT, MORE and CONTINUED.
                    link, note = link & 0xFFFFFF, link >> 24
                    yield Record(offset, end, flags, tag, link, note, number, body)
                else:
                    size = 0
                if size:
                    offset = end
                    at += size
                    ahead -= size
                    continue
            if self.is_blank(block, offset, stop):
                return
            self.faults += 1
            # Each offset is read twice before it is skipped, in case only the read
            # failed.
            if offset == retried:
                offset = self._next_record(block, offset + 1, stop)
            retried = offset
            data = b""
            at = ahead = 0
        if not self.is_blank(block, offset, stop):
            self.faults += 1

    def _next_record(self, block: int, offset: int, stop: int) -> int:
        """The offset of the first record from `offset` on whose CRC holds, or `stop`."""
        for base in range(offset, stop, _CHUNK):
            data = self.read(block, base, min(_CHUNK + _LONGEST_PIECE, stop - base))
            if min(data) == 0xFF:
                continue
            view = memoryview(data)
            for at in range(min(_CHUNK, len(data) - 2)):
                size = (data[at] | data[at + 1] << 8) & SIZE_MASK
                if not (OVERHEAD <= size < SIZE_MASK and base + at + size <= stop):
                    continue
                record = view[at : at + size]
                # Only a state record can be longer than what was read.
                if size > len(record) and data[at + 2] & KIND_MASK == STATE:
                    record = self.read(block, base + at, size)
                if (
                    len(record) == size
                    and crc32(record, self.salt + base + at) == CRC_RESIDUE
                ):
                    return base + at
        return stop


class OpenBlock:
    """A block that still takes records, and the run index that will seal it.

    A run is a stretch of records with one tag.
    """

    def __init__(self, blocks: Blocks, block: int) -> None:
        self._blocks = blocks
        self.block = block
        self.end = HEADER_SIZE
        # The largest record that still fits, leaving room to index one more run.
        self.space = blocks.size - HEADER_SIZE - 16
        # Arrays, since lists of up to 200 runs may not fit a fragmented heap.
        self.tags = array("H")
        self.offsets = array("H")
        # Whether the next program is the first of an operation.
        self.begins = False
        self._unwritten = b""

    def track(self, tag: int, offset: int, end: int) -> None:
        """Enter the records from `offset` to `end` in the run index."""
        if tag & BOOKKEEPING:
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
        """Add a record, which is programmed by `flush` at the latest."""
        end = self.end
        seed = self._blocks.salt + end
        record = pack_record(flags, tag, link, note, number, body, seed)
        if len(self._unwritten) + len(record) > _LONGEST_PIECE:
            self.flush()
        self._unwritten += record
        self.track(tag, end, end + len(record))

    def flush(self) -> None:
        data = self._unwritten
        if data:
            self._unwritten = b""
            begins, self.begins = self.begins, False
            self._blocks.program(self.block, self.end - len(data), data, begins)

    def seal(self) -> None:
        """Write the run index and the trailer."""
        blocks = self._blocks
        tags = bytes(self.tags)  # Every port is little-endian.
        rest = with_crc(bytes(self.offsets), crc32(tags, blocks.salt))
        rest += pack_trailer(len(self.tags), self.end, blocks.salt)
        start = blocks.size - len(rest)
        if len(tags) < _CHUNK // 2:
            blocks.program(self.block, start - len(tags), tags + rest)
        else:
            # In two parts, since one buffer for both may not fit a fragmented heap.
            blocks.program(self.block, start - len(tags), tags)
            blocks.program(self.block, start, rest)
