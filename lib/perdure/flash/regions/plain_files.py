"""A region in the same files as `reserved`, but written through the filesystem.

It is the fallback when `block_map` cannot verify the files' blocks. One large file would
be too slow: LittleFS rewrites everything that follows a change, up to the end of the
file.
"""

from perdure.errors import JournalError
from perdure.flash.regions.region import BLOCK_SIZE, PAGE_SIZE, Region

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class PlainFiles(Region):
    def __init__(self, folder: str, block_count: int) -> None:
        super().__init__(folder, block_count)
        # Opening is slow, and reads come in runs.
        self._reader: "Any" = None
        self._reader_block = -1

    def readblocks(self, block: int, buffer: "Any", offset: int = 0) -> None:
        self._check(block, offset, len(buffer))
        try:
            if block != self._reader_block:
                self._close_reader()
                self._reader = open(self._path(block), "rb")
                self._reader_block = block
            self._reader.seek(offset)
            if self._reader.readinto(buffer) != len(buffer):
                raise OSError("the file is too short")
        except OSError as error:
            raise JournalError("cannot read %s: %r" % (self._path(block), error))

    def writeblocks(self, block: int, data: "Any", offset: int) -> None:
        stored = bytearray(len(data))
        self.readblocks(block, stored, offset)
        # As on flash, 0xFF leaves a byte as it is.
        bits = int.from_bytes(stored, "big") & int.from_bytes(data, "big")
        self._write(block, offset, bits.to_bytes(len(data), "big"), 1)

    def close(self) -> None:
        super().close()
        self._close_reader()

    def _erase(self, block: int) -> None:
        self._write(block, 0, b"\xff" * PAGE_SIZE, BLOCK_SIZE // PAGE_SIZE)

    def _write(self, block: int, offset: int, data: bytes, times: int) -> None:
        self._close_reader()
        try:
            with open(self._path(block), "r+b") as file:
                file.seek(offset)
                for _ in range(times):
                    file.write(data)
        except OSError as error:
            # An OSError would make the log retire a block that is not at fault.
            raise JournalError("cannot write %s: %r" % (self._path(block), error))

    def _close_reader(self) -> None:
        if self._reader_block >= 0:
            self._reader_block = -1
            self._reader.close()

    def _path(self, block: int) -> str:
        return "%s/%03d-of-%03d" % (self.name, block, self.block_count)
