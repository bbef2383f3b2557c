"""The allocation table of a FAT12 or FAT16 volume, read and marked on raw flash."""

import struct

from perdure.flash.regions.region import BLOCK_SIZE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

FREE = 0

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
        sector, per_cluster, reserved, copies, roots, few, _, per_table, _, many = (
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
        end = start + (few or many) * sector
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
            if cluster < 2 or self.entry(cluster) not in (FREE, self.bad):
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
                value = (self.bad if cluster in clusters else FREE) << shift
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
