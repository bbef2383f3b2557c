"""Presents a device with small blocks as one with the 4 KiB that the log needs."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class GroupedBlocks:
    def __init__(self, device: "Any", block_size: int) -> None:
        self._device = device
        self._size = block_size
        self._group = 4096 // block_size

    def readblocks(self, block: int, buffer: "Any", offset: int) -> "Any":
        return self._split(self._device.readblocks, block, buffer, offset)

    def writeblocks(self, block: int, data: "Any", offset: int) -> "Any":
        return self._split(self._device.writeblocks, block, data, offset)

    def ioctl(self, operation: int, argument: int) -> "Any":
        if operation == 4:
            return self._device.ioctl(4, 0) // self._group
        if operation == 5:
            return 4096
        if operation != 6:
            return self._device.ioctl(operation, argument)
        for part in range(argument * self._group, (argument + 1) * self._group):
            code = self._device.ioctl(6, part)
            if code:
                return code
        return 0

    def _split(self, call: "Any", block: int, buffer: "Any", offset: int) -> "Any":
        rest = memoryview(buffer)
        part, offset = divmod(block * 4096 + offset, self._size)
        while len(rest):
            length = self._size - offset
            code = call(part, rest[:length], offset)
            if code and code < 0:
                return code
            rest = rest[length:]
            part, offset = part + 1, 0
        return 0
