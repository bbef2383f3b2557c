"""The journal of a FAT volume, which lies outside its files: on a board, or in a dump."""

from collections.abc import Callable
from typing import Any

from littlefs import LittleFS
from littlefs.context import UserContext
from littlefs.errors import LittleFSError

from perdure.device import crashes
from perdure.errors import JournalError
from perdure.flash.regions.fat import (
    COPIES,
    MAGIC,
    STATE_BLOCKS,
    FatTable,
    Reservation,
    largest_journal,
    make_reservation,
    read_reservation,
)
from perdure.flash.regions.region import BLOCK_SIZE
from perdure_tools.errors import CommandError
from perdure_tools.journal.crashes import MAX_LOG_BYTES

_BLANK = b"\xff" * BLOCK_SIZE


class FatVolume:
    """A block device over `read` and `write`, which take whole erase blocks.

    With it, the code that a board runs at boot can run here. `candidates` are the blocks
    that begin like a reservation.
    """

    def __init__(
        self,
        block_count: int,
        candidates: list[int],
        read: Callable[[int], bytes],
        write: Callable[[int, bytes], None] | None = None,
    ) -> None:
        self._count, self._read, self._write = block_count, read, write
        self._cache: dict[int, bytes] = {}
        self.reservation: Reservation | None = None
        try:
            for block in sorted(candidates):
                self.reservation = read_reservation(self, block) or self.reservation
        except JournalError as error:
            raise CommandError(str(error))

    def journal_blocks(self) -> range:
        found = self.reservation
        return (
            range(found.block + 1, found.block + 1 + found.count) if found else range(0)
        )

    def crash_log(self) -> bytes:
        if self.reservation is None:
            return b""
        first = self.journal_blocks().stop
        data = b"".join(map(self.block, range(first, first + STATE_BLOCKS)))
        context = UserContext(buffer=bytearray(data))
        state = LittleFS(context, mount=False, block_size=BLOCK_SIZE, block_count=0)
        try:
            state.mount()
            with state.open("/" + crashes.FILE_NAME, "rb") as file:
                return bytes(file.read(MAX_LOG_BYTES))
        except (LittleFSError, OSError):
            return b""

    def room(self) -> int | None:
        """The blocks of the largest journal that fits. None if the table is unusable."""
        try:
            return largest_journal(FatTable(self))
        except ValueError:
            return None

    def reserve(self, count: int) -> None:
        """Leaves a reservation of this size, whose journal is still to be written."""
        table = FatTable(self)
        found = self.reservation
        if found is None or found.count != count:
            self.release()
            found = self.reservation = make_reservation(self, table, count, None)
        try:
            found.claim(table)
        except JournalError:  # A file has taken some of its blocks.
            self.release()
            found = self.reservation = make_reservation(self, table, count, None)
            found.claim(table)
        if not found.is_finished():
            found.finish()

    def release(self) -> None:
        if self.reservation is not None:
            self.ioctl(6, self.reservation.block)
            self.reservation = None
            if self.room() is not None:
                FatTable(self).mark_bad(range(0))

    def forget(self) -> None:
        self._cache.clear()

    def block(self, index: int) -> bytes:
        if index not in self._cache:
            self._cache[index] = self._read(index)
        return self._cache[index]

    def readblocks(self, block: int, buffer: Any, offset: int) -> None:
        data = self.block(block)[offset:]
        if len(data) < len(buffer):
            data += self.block(block + 1)
        buffer[:] = data[: len(buffer)]

    def writeblocks(self, block: int, data: Any, offset: int | None = None) -> None:
        assert self._write, "a dump is only read"
        if offset is not None:
            old = self.block(block)
            programmed = bytes(a & b for a, b in zip(old[offset:], data))
            data = old[:offset] + programmed + old[offset + len(data) :]
        if self._cache.get(block) != data:
            self._write(block, bytes(data))
            self._cache[block] = bytes(data)

    def ioctl(self, operation: int, argument: int) -> int:
        if operation == 6:
            self.writeblocks(argument, _BLANK)
        return {4: self._count, 5: BLOCK_SIZE}.get(operation, 0)


def volume_in_dump(dump: bytes) -> FatVolume | None:
    """The dump's last volume with a journal, found by its descriptor, not its tables."""

    def starting_at(base: int, block: int) -> FatVolume:
        def read(index: int) -> bytes:
            return dump[(base + index) * BLOCK_SIZE : (base + index + 1) * BLOCK_SIZE]

        return FatVolume(len(dump) // BLOCK_SIZE - base, [block], read)

    for index in reversed(range(len(dump) // BLOCK_SIZE)):
        for at in (index * BLOCK_SIZE + offset for offset in COPIES):
            block = int.from_bytes(dump[at + 6 : at + 8], "little")
            if dump.startswith(MAGIC, at) and block <= index:
                volume = starting_at(index - block, block)
                if volume.reservation:
                    return volume
    return None
