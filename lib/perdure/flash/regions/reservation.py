"""Takes a run of erase blocks out of a FAT volume, and finds it again.

FAT erases its table and directories in place, so a cut in any file's write can lose
every file. The run therefore is no file: its first block describes it, and is found by
a search of the flash. Its clusters are marked bad, and it lies as high as it can, where
new files come last. docs/regions.md has the bytes.
"""

import struct
from binascii import crc32

from perdure.flash.regions.extent import Extent
from perdure.flash.regions.fat_table import FREE, FatTable
from perdure.flash.regions.region import BLOCK_SIZE, PAGE_SIZE
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.flash.regions.region import Region

MAGIC = b"PRDX"
# After the journal, for a small LittleFS: the crash log twice, and two directory pairs.
STATE_BLOCKS = 12
EXTRA_BLOCKS = 1 + STATE_BLOCKS
COPIES = (0, PAGE_SIZE // 2)

_VERSION = 1
_DESCRIPTOR = "<4sBBHH"
_DESCRIPTOR_SIZE = 10


class Reservation:
    """The descriptor in `block`, then `count` blocks of journal, then the state.

    `is_copy` says that the journal was copied from a folder of files.
    """

    def __init__(self, flash: "Any", block: int, count: int, is_copy: bool) -> None:
        self._flash = flash
        self.block = block
        self.count = count
        self.is_copy = is_copy

    def is_finished(self) -> bool:
        flag = bytearray(1)
        self._flash.readblocks(self.block, flag, PAGE_SIZE)
        return flag[0] != 0xFF

    def finish(self) -> None:
        self._flash.writeblocks(self.block, bytes(PAGE_SIZE), PAGE_SIZE)

    def claim(self, table: "FatTable | None") -> "tuple[Extent, Extent]":
        """The blocks of the journal and of the state, once no file can get them.

        `table` is None if a cut has damaged the boot sector. The journal still opens.
        """
        if not self.is_finished():
            # Also a second time, since a cut may have left its cells marginal.
            self._describe()
        watched = [(0, 0, 4), (self.block, 0, 4)]
        clusters = table and table.clusters(self.block, self.count + EXTRA_BLOCKS)
        if table and clusters:
            self._mark(table, clusters)
            watched.append(table.own_byte(clusters[len(clusters) // 2]) + (1,))
        first = self.block + 1
        return (
            Extent(self._flash, first, self.count, watched),
            Extent(self._flash, first + self.count, STATE_BLOCKS, watched),
        )

    def _mark(self, table: FatTable, clusters: "range") -> None:
        unmarked = False
        for cluster in clusters:
            entry = table.entry(cluster)
            # A cut in a write of the table can only have set more bits of a mark.
            if entry & table.bad != table.bad:
                if entry != FREE and self.is_finished():
                    raise JournalError(
                        "a file has taken part of the journal's flash. Save the "
                        "journal with `perdure repair`, then run `perdure erase` and "
                        "`perdure restore`."
                    )
                unmarked = True
        if unmarked:
            table.mark_bad(clusters)

    def _describe(self) -> None:
        fields = MAGIC, _VERSION, self.is_copy, self.block, self.count
        data = struct.pack(_DESCRIPTOR, *fields)
        data += struct.pack("<I", crc32(data))
        page = (data + b"\xff" * (COPIES[1] - len(data))) * 2
        self._flash.writeblocks(self.block, page, 0)
        if read_reservation(self._flash, self.block) is None:
            raise JournalError("the flash fails when written, in block %d" % self.block)


def find_reservation(flash: "Any") -> "Reservation | None":
    for block in range(flash.ioctl(4, 0) - 1, 0, -1):
        found = read_reservation(flash, block)
        if found:
            return found
    return None


def read_reservation(flash: "Any", block: int) -> "Reservation | None":
    data = bytearray(_DESCRIPTOR_SIZE + 4)
    for offset in COPIES:
        flash.readblocks(block, data, offset)
        if data[:4] != MAGIC:
            continue
        _, version, is_copy, place, count, crc = struct.unpack(_DESCRIPTOR + "I", data)
        # A file may hold a dump of some flash, but not in the same place.
        if crc != crc32(data[:_DESCRIPTOR_SIZE]) or place != block:
            continue
        if version != _VERSION:
            raise JournalError(
                "the journal on this FAT volume needs a newer release of Perdure"
            )
        if block + count + EXTRA_BLOCKS <= flash.ioctl(4, 0):
            return Reservation(flash, block, count, bool(is_copy))
    return None


def largest_journal(table: FatTable) -> int:
    """In blocks. It is negative if not even the rest of a reservation fits."""
    return max([0] + [end - first for first, end in table.gaps()]) - EXTRA_BLOCKS


def make_reservation(
    flash: "Any", table: FatTable, count: int, source: "Region | None"
) -> Reservation:
    """Fill free blocks with a blank journal, or `source`. `claim` makes that count.

    `count` is at most `largest_journal(table)`.
    """
    size = count + EXTRA_BLOCKS
    block = next(end for first, end in table.gaps() if end - first >= size) - size
    page = bytearray(PAGE_SIZE)
    blank = b"\xff" * PAGE_SIZE
    offsets = range(0, BLOCK_SIZE, PAGE_SIZE)

    def holds(at: int, offset: int, data: "Any") -> bool:
        flash.readblocks(at, page, offset)
        return bool(page == data)

    for at in range(block, block + size):
        copying = source if block < at <= block + count else None
        # Blank blocks are passed over, so that short boots add up. Their cells may be
        # marginal, but the log and LittleFS erase a block before they use it.
        if copying or at == block or not all(holds(at, x, blank) for x in offsets):
            if flash.ioctl(6, at):
                raise JournalError("the flash cannot be erased, in block %d" % at)
        if copying:
            data = bytearray(PAGE_SIZE)
            for offset in offsets:
                copying.readblocks(at - block - 1, data, offset)
                if data != blank:
                    flash.writeblocks(at, data, offset)
                if not holds(at, offset, data):
                    raise JournalError("the flash fails when written, in block %d" % at)
    return Reservation(flash, block, count, source is not None)
