"""What every region shares: its geometry, its bounds and its end."""

from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BLOCK_SIZE = 4096
PAGE_SIZE = 256


class Region:
    """MicroPython's extended block protocol. No access crosses the end of a block."""

    def __init__(self, name: str, block_count: int) -> None:
        self.name = name
        self.block_count = block_count
        self.closed = False

    def readblocks(self, block: int, buffer: "Any", offset: int = 0) -> None:
        raise NotImplementedError

    def writeblocks(self, block: int, data: "Any", offset: int) -> None:
        raise NotImplementedError

    def ioctl(self, operation: int, argument: int) -> int:
        if operation == 3:
            self._sync()
        elif operation == 4:
            return self.block_count
        elif operation == 5:
            return BLOCK_SIZE
        elif operation == 6:
            self._admit(argument, 0, 0)
            self._erase(argument)
        return 0

    def close(self) -> None:
        """Refuse every later access, so that another writer can take over."""
        self.closed = True

    def _erase(self, block: int) -> None:
        raise NotImplementedError

    def _sync(self) -> None:
        pass

    def _admit(self, block: int, offset: int, length: int) -> None:
        if self.closed:
            raise JournalError("%s was closed when its system shut down" % self.name)
        # rp2.Flash checks no bounds: one byte too far lies in somebody's file.
        if not (0 <= block < self.block_count and 0 <= offset <= BLOCK_SIZE - length):
            raise ValueError("outside the region")
