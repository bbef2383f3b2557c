"""The board's flash chip: a file, under the rules of an RP2's NOR flash.

Like a real driver it allocates nothing, so it works on a full, fragmented or locked
heap. The operation that a power cut hits is left to the laptop, which tears it.
"""

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PAGE_SIZE = 256
_BLOCK_COUNT, _BLOCK_SIZE, _ERASE = 4, 5, 6
# The RP2040's ROM programs to the end of a page, whatever the buffer's length.
_NEIGHBOURING_RAM = 0x5A


class Flash:
    def __init__(self, file: "Any") -> None:
        self._file = file
        self._size: int = file.seek(0, 2)
        self._page = bytearray(_PAGE_SIZE)
        self._erased = b"\xff" * wire.BLOCK_SIZE
        self.operations_until_cut = 0

    def readblocks(self, block: int, buffer: "Any", offset: int = 0) -> None:
        self._file.seek(block * wire.BLOCK_SIZE + offset)
        self._file.readinto(buffer)

    def writeblocks(self, block: int, data: "Any", offset: "int | None" = None) -> None:
        if offset is None:
            for index in range(-(-len(data) // wire.BLOCK_SIZE)):
                self.ioctl(_ERASE, block + index)
        address = block * wire.BLOCK_SIZE + (offset or 0)
        if not self._admit(wire.CUT_IN_PROGRAM, address, data):
            return
        page, length = self._page, len(data)
        start = -(address % _PAGE_SIZE)  # of this page, counted within `data`
        while start < length:
            self.readblocks(0, page, address + start)
            for index in range(max(start, 0), start + _PAGE_SIZE):
                page[index - start] &= (
                    data[index] if index < length else _NEIGHBOURING_RAM
                )
            self._file.seek(address + start)
            self._file.write(page)
            start += _PAGE_SIZE

    def ioctl(self, operation: int, argument: int) -> int:
        if operation == _BLOCK_COUNT:
            return self._size // wire.BLOCK_SIZE
        if operation == _BLOCK_SIZE:
            return wire.BLOCK_SIZE
        if operation == _ERASE:
            address = argument * wire.BLOCK_SIZE
            if self._admit(wire.CUT_IN_ERASE, address, self._erased):
                self._file.seek(address)
                self._file.write(self._erased)
        return 0

    def _admit(self, cut_event: bytes, address: int, data: "Any") -> bool:
        if not 0 <= address <= self._size - len(data):
            return False  # rp2.Flash does not complain either
        if self.operations_until_cut:
            self.operations_until_cut -= 1
            if not self.operations_until_cut:
                wire.report(cut_event)
                wire.write(address.to_bytes(4, "little"))
                wire.write(len(data).to_bytes(4, "little"))
                wire.write(data)
                wire.hang()
        return True
