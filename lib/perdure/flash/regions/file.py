"""A region in one ordinary file, on a laptop or an SD card."""

import os

from perdure.flash.regions.disk import FileLock, flush_to_disk, sync_name
from perdure.flash.regions.folder import DEFAULT_BLOCKS, exists
from perdure.flash.regions.mounts import warn_if_on_a_board
from perdure.flash.regions.region import BLOCK_SIZE, PAGE_SIZE, Region
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class FileRegion(Region):
    """The file at `path`, made blank with `block_count` blocks of 4 KiB if missing.

    An existing file keeps its size. Until `close()`, a second user is refused.
    """

    def __init__(self, path: str, block_count: int = DEFAULT_BLOCKS) -> None:
        if block_count < 1:
            raise ValueError("block_count must be positive, not %r" % block_count)
        super().__init__(path, 0)
        self._file: "Any" = None
        self._lock: "FileLock | None" = None
        try:
            self._open(block_count)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise JournalError("cannot open the journal %s: %r" % (path, error))
            raise
        warn_if_on_a_board(path)

    def readblocks(self, block: int, buffer: "Any", offset: int = 0) -> None:
        self._admit(block, offset, len(buffer))
        self._file.seek(block * BLOCK_SIZE + offset)
        if self._file.readinto(buffer) != len(buffer):
            raise JournalError("%s was shortened while the app ran" % self.name)

    def writeblocks(self, block: int, data: "Any", offset: int) -> None:
        stored = bytearray(len(data))
        self.readblocks(block, stored, offset)
        # As on flash, 0xFF leaves a byte as it is.
        bits = int.from_bytes(stored, "big") & int.from_bytes(data, "big")
        self._write(block * BLOCK_SIZE + offset, bits.to_bytes(len(data), "big"))

    def close(self) -> None:
        super().close()
        file, lock = self._file, self._lock
        self._file = self._lock = None
        try:
            if file is not None:
                file.close()
        finally:
            if lock is not None:
                lock.release()

    def _open(self, block_count: int) -> None:
        path = self.name
        self._lock = FileLock(path)
        if not exists(path):
            write_whole(path, (b"\xff" * PAGE_SIZE,) * (block_count * 16))
        self._file = open(path, "r+b", 0)
        status = os.stat(path)
        self._inode = status[1]
        self.block_count, rest = divmod(status[6], BLOCK_SIZE)
        if rest or not self.block_count:
            raise JournalError(
                "%s is not a journal: its %d bytes are no whole number of 4 KiB blocks"
                % (path, status[6])
            )

    def _erase(self, block: int) -> None:
        # A page at a time, since a busy heap may have no hole of a block's size.
        blank = b"\xff" * PAGE_SIZE
        for offset in range(0, BLOCK_SIZE, PAGE_SIZE):
            self._write(block * BLOCK_SIZE + offset, blank)

    def _write(self, position: int, data: bytes) -> None:
        try:
            self._file.seek(position)
            _write_all(self._file, data)
        except OSError as error:
            # An OSError would make the log retire a block that is not at fault.
            raise JournalError("cannot write %s: %r" % (self.name, error))

    def _sync(self) -> None:
        self._admit(0, 0, 0)
        try:
            flush_to_disk(self._file)
            # Writes to a deleted file succeed, and are gone at the next start.
            in_place = exists(self.name) and os.stat(self.name)[1] == self._inode
        except OSError as error:
            raise JournalError("cannot write %s: %r" % (self.name, error))
        if not in_place:
            raise JournalError(
                "%s was deleted or replaced while the app ran, so writing has stopped"
                % self.name
            )


def write_whole(path: str, pieces: "Any") -> None:
    """Make the file at `path`, so that after a crash it is whole or as it was."""
    with open(path + ".tmp", "wb", 0) as file:
        for piece in pieces:
            _write_all(file, piece)
        flush_to_disk(file)
    getattr(os, "replace", os.rename)(path + ".tmp", path)
    sync_name(path)


def _write_all(file: "Any", data: bytes) -> None:
    if file.write(data) != len(data):
        raise OSError("the disk is full")
