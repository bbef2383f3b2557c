"""A region that is a whole flash device, such as an ESP32 partition."""

from perdure.flash.regions.region import Region

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class RawRegion(Region):
    def __init__(self, name: str, device: "Any") -> None:
        super().__init__(name, device.ioctl(4, 0))
        self._device = device

    def readblocks(self, block: int, buffer: "Any", offset: int = 0) -> None:
        self._admit(block, offset, len(buffer))
        self._device.readblocks(block, buffer, offset)

    def writeblocks(self, block: int, data: "Any", offset: int) -> None:
        self._admit(block, offset, len(data))
        self._device.writeblocks(block, data, offset)

    def _erase(self, block: int) -> None:
        # The ESP32 port raises some failures and returns others.
        code = self._device.ioctl(6, block)
        if code:
            raise OSError(abs(code))
