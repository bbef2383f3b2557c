"""A region in a run of erase blocks that a FAT volume has been told not to use."""

from perdure.flash.regions.region import PAGE_SIZE, Region
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence


class Extent(Region):
    """`count` blocks of `flash`, from `first` on.

    Each of `watched` is a block, an offset and a length. Those bytes change if the
    volume takes the blocks back, and so they are read again before every write.
    """

    def __init__(
        self,
        flash: "Any",
        first: int,
        count: int,
        watched: "Sequence[tuple[int, int, int]]",
    ) -> None:
        super().__init__("the journal's part of the FAT volume", count)
        self._flash = flash
        self._first = first
        self._watches = []
        for block, offset, length in watched:
            seen = bytearray(length)
            flash.readblocks(block, seen, offset)
            self._watches.append((block, offset, seen, bytearray(length)))

    def readblocks(self, block: int, buffer: "Any", offset: int = 0) -> None:
        self._admit(block, offset, len(buffer))
        self._flash.readblocks(self._first + block, buffer, offset)

    def writeblocks(self, block: int, data: "Any", offset: int) -> None:
        self._admit(block, offset, len(data))
        if (offset | len(data)) % PAGE_SIZE:
            # The RP2 ROM would fill the page with whatever follows `data` in RAM.
            raise ValueError("not whole pages")
        self._check_ownership()
        self._flash.writeblocks(self._first + block, data, offset)

    def _erase(self, block: int) -> None:
        self._check_ownership()
        code = self._flash.ioctl(6, self._first + block)
        if code:
            raise OSError(abs(code))

    def _check_ownership(self) -> None:
        for block, offset, seen, now in self._watches:
            self._flash.readblocks(block, now, offset)
            if now != seen:
                raise JournalError(
                    "the filesystem was formatted or overwritten while the app ran, so "
                    "writing has stopped. Restart the board."
                )
