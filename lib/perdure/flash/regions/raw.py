"""A region in consecutive blocks of a flash device.

That is an ESP32 partition, or the blocks that `fat` has taken out of a FAT volume.
"""

from perdure.errors import JournalError
from perdure.flash.regions.region import PAGE_SIZE, Region

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence


class RawRegion(Region):
    """All of `device`, or `count` blocks from `first` on.

    Each of `watched` is a block of the device, an offset and a length. Those bytes
    change if a filesystem takes the region's blocks back, and so they are read again
    before every write.
    """

    def __init__(
        self,
        name: str,
        device: "Any",
        first: int = 0,
        count: int = 0,
        watched: "Sequence[tuple[int, int, int]]" = (),
    ) -> None:
        super().__init__(name, count or device.ioctl(4, 0))
        self._device = device
        self._first = first
        self._watches = []
        for block, offset, length in watched:
            seen = bytearray(length)
            device.readblocks(block, seen, offset)
            self._watches.append((block, offset, seen, bytearray(length)))

    def readblocks(self, block: int, buffer: "Any", offset: int = 0) -> None:
        self._check(block, offset, len(buffer))
        self._device.readblocks(self._first + block, buffer, offset)

    def writeblocks(self, block: int, data: "Any", offset: int) -> None:
        self._check(block, offset, len(data), PAGE_SIZE)
        self._check_ownership()
        self._device.writeblocks(self._first + block, data, offset)

    def _erase(self, block: int) -> "int | None":
        self._check_ownership()
        code: "int | None" = self._device.ioctl(6, self._first + block)
        return code

    def _check_ownership(self) -> None:
        for block, offset, seen, now in self._watches:
            self._device.readblocks(block, now, offset)
            if now != seen:
                raise JournalError(
                    "the filesystem was formatted or overwritten while the app ran, so "
                    "writing has stopped. Restart the board."
                )
