"""Takes a run of erase blocks out of a FAT volume, and finds it again.

FAT erases its table and directories in place, so a cut in any file's write can lose
every file. The run therefore is no file: its first block describes it, and is found by
a search of the flash. Its clusters are marked bad, and it lies as high as it can, where
new files come last. docs/data-formats.md has the bytes.
"""

import struct
from binascii import crc32

from perdure.errors import JournalError
from perdure.flash.regions.raw import RawRegion
from perdure.flash.regions.region import BLOCK_SIZE, PAGE_SIZE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from perdure.flash.regions.region import Region

MAGIC = b"PRDX"
# The blocks after the journal, which hold a small LittleFS for the crash log: room for
# two copies of it, and two pairs of directory blocks.
STATE_BLOCKS = 12
EXTRA_BLOCKS = 1 + STATE_BLOCKS
# The offsets of the two copies of the descriptor, in the run's first block.
COPIES = (0, PAGE_SIZE // 2)

_VERSION = 1
_DESCRIPTOR = "<4sBBHH"
_DESCRIPTOR_SIZE = 10

_FREE = 0
_MAX_FAT12_CLUSTERS = 0xFF5  # As FatFs has it.
_MAX_FAT16_CLUSTERS = 0xFFF5


class FatTable:
    """`flash` has erase blocks of 4 KiB, whatever the volume's sectors are.

    Raises ValueError if it holds no such volume. Addresses are bytes from its start.
    """

    def __init__(self, flash: "Any") -> None:
        self._flash = flash
        self._size = flash.ioctl(4, 0) * BLOCK_SIZE
        start = 0
        if self._read(0, 1)[0] not in (0xE9, 0xEB):
            # A laptop may have put a partition table first, in the volume's sectors.
            first = struct.unpack("<I", self._read(454, 4))[0]
            start = first * 512
            if self._read(start + 11, 2) != b"\0\2":
                start = first * BLOCK_SIZE
        # The volume's number of sectors is in `short` if it fits 16 bits, else in `long`.
        sector, per_cluster, reserved, copies, roots, short, _, per_table, _, long = (
            struct.unpack("<HBHBHHBH8sI", self._read(start + 11, 25))
        )
        if not (
            self._read(start + 510, 2) == b"\x55\xaa"
            and sector in (512, 1024, 2048, 4096)
            and per_cluster
            and per_table  # FAT32 has its size elsewhere.
            and copies in (1, 2)
        ):
            raise ValueError("no FAT12 or FAT16 volume")
        self._tables = [
            start + (reserved + copy * per_table) * sector for copy in range(copies)
        ]
        self._data = self._tables[-1] + per_table * sector + roots * 32
        self._cluster_size = per_cluster * sector
        end = start + (short or long) * sector
        clusters = (end - self._data) // self._cluster_size
        self._bits = 12 if clusters <= _MAX_FAT12_CLUSTERS else 16
        # A driver that knows only small sectors puts each in an erase block of its own.
        # Its volume then seems to be an eighth of the flash, and is laid out otherwise.
        if not (
            self._size // 2 < end <= self._size
            and 0 < clusters <= _MAX_FAT16_CLUSTERS
            and (clusters + 2) * self._bits <= per_table * sector * 8
        ):
            raise ValueError("the volume does not fit its flash")
        self._end = clusters + 2
        # The entry of a bad cluster, which no driver or repair tool gives to a file.
        self.bad = (1 << self._bits) - 9

    def clusters(self, first: int, count: int) -> "range":
        """Those that overlap `count` erase blocks from the block `first` on."""
        start = first * BLOCK_SIZE - self._data
        last = (start + count * BLOCK_SIZE - 1) // self._cluster_size
        return range(max(start, 0) // self._cluster_size + 2, min(last + 3, self._end))

    def entry(self, cluster: int) -> int:
        at, shift = divmod(cluster * self._bits, 8)
        pair = int.from_bytes(self._read(self._tables[0] + at, 2), "little")
        return pair >> shift & (1 << self._bits) - 1

    def own_byte(self, cluster: int) -> "tuple[int, int]":
        """The block and offset of a byte that belongs to this cluster's entry alone."""
        address: int = self._tables[0] + (cluster * self._bits + 7) // 8
        return divmod(address, BLOCK_SIZE)

    def gaps(self) -> "Iterator[tuple[int, int]]":
        """Each run of whole erase blocks that no file touches, the highest first.

        A run is its first block and the one after its last.
        """
        top = self._end
        for cluster in range(self._end - 1, 0, -1):
            if cluster < 2 or self.entry(cluster) not in (_FREE, self.bad):
                first = -(-self._address(cluster + 1) // BLOCK_SIZE)
                end = self._address(top) // BLOCK_SIZE
                if first < end:
                    yield first, end
                top = cluster

    def mark_bad(self, clusters: "range") -> None:
        """Make these the only bad clusters, with one erase for each block that changes.

        Flash has no bad clusters of its own, so any other is an earlier journal's.
        """
        changes = [
            cluster
            for cluster in range(2, self._end)
            if (self.entry(cluster) == self.bad) != (cluster in clusters)
        ]
        buffer = bytearray(BLOCK_SIZE)
        loaded = -1
        for table in self._tables:
            for cluster in changes:
                at, shift = divmod(cluster * self._bits, 8)
                mask = (1 << self._bits) - 1 << shift
                value = (self.bad if cluster in clusters else _FREE) << shift
                for index in (0, 1):
                    block, offset = divmod(table + at + index, BLOCK_SIZE)
                    if block != loaded:
                        if loaded >= 0:
                            self._flash.writeblocks(loaded, buffer)
                        self._flash.readblocks(block, buffer, 0)
                        loaded = block
                    kept = buffer[offset] & ~(mask >> 8 * index)
                    buffer[offset] = (kept | value >> 8 * index) & 0xFF
        if loaded >= 0:
            self._flash.writeblocks(loaded, buffer)

    def _address(self, cluster: int) -> int:
        return int(self._data + (cluster - 2) * self._cluster_size)

    def _read(self, address: int, length: int) -> bytearray:
        if address + length > self._size:  # rp2.Flash checks no bounds.
            raise ValueError("outside the flash")
        data = bytearray(length)
        self._flash.readblocks(address // BLOCK_SIZE, data, address % BLOCK_SIZE)
        return data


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
        """Whether the clusters were marked, and a copied folder was set aside."""
        flag = bytearray(1)
        self._flash.readblocks(self.block, flag, PAGE_SIZE)
        return flag[0] != 0xFF

    def finish(self) -> None:
        self._flash.writeblocks(self.block, bytes(PAGE_SIZE), PAGE_SIZE)

    def claim(self, table: "FatTable | None") -> "tuple[Region, Region]":
        """The blocks of the journal and of the state, once no file can get them.

        `table` is None if a cut has damaged the boot sector. The journal still opens.
        """
        if not self.is_finished():
            # Even if it reads as written, since a cut may have left its cells marginal.
            self._describe()
        watched = [(0, 0, 4), (self.block, 0, 4)]
        clusters = table and table.clusters(self.block, self.count + EXTRA_BLOCKS)
        if table and clusters:
            self._mark(table, clusters)
            watched.append(table.own_byte(clusters[len(clusters) // 2]) + (1,))
        first = self.block + 1
        name = "the journal's part of the FAT volume"
        return (
            RawRegion(name, self._flash, first, self.count, watched),
            RawRegion(name, self._flash, first + self.count, STATE_BLOCKS, watched),
        )

    def _mark(self, table: FatTable, clusters: "range") -> None:
        unmarked = False
        for cluster in clusters:
            entry = table.entry(cluster)
            # A cut in a write of the table can only have set more bits of a mark.
            if entry & table.bad != table.bad:
                if entry != _FREE and self.is_finished():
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
    """Fill free blocks with a blank journal, or `source`. `claim` then commits it.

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
        # Blank blocks are passed over, so that a boot that is cut short keeps its
        # progress. Their cells may be marginal, but the log and LittleFS erase a block
        # before they use it.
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
