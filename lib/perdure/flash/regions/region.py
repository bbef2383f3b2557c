"""What every region shares: its geometry, its bounds and its closing."""

from perdure.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BLOCK_SIZE = 4096
PAGE_SIZE = 256

# The sizes that `boot()` gives a journal.
MIN_BLOCKS = 16
MAX_BLOCKS = 999
DEFAULT_BLOCKS = 64


class Region:
    """MicroPython's extended block protocol. No access crosses the end of a block."""

    if TYPE_CHECKING:
        # Each kind of region has these.

        def readblocks(self, block: int, buffer: Any, offset: int = 0) -> None: ...

        def writeblocks(self, block: int, data: Any, offset: int) -> None: ...

        def _erase(self, block: int) -> int | None:
            """Returns the device's error code, if it has one."""

    def __init__(self, name: str, block_count: int) -> None:
        self.name = name
        self.block_count = block_count
        self.closed = False

    def ioctl(self, operation: int, argument: int) -> int:
        if operation == 3:
            self._sync()
        elif operation == 4:
            return self.block_count
        elif operation == 5:
            return BLOCK_SIZE
        elif operation == 6:
            self._check(argument, 0, 0)
            # The ESP32 port raises some failures and returns others.
            if code := self._erase(argument):
                raise OSError(abs(code))
        return 0

    def close(self) -> None:
        """Refuse every later access, so that another writer can take over."""
        self.closed = True

    def _sync(self) -> None:
        pass

    def _check(self, block: int, offset: int, length: int, alignment: int = 1) -> None:
        if self.closed:
            raise JournalError("%s was closed when its system shut down" % self.name)
        # rp2.Flash checks no bounds: one byte too far lies in somebody's file.
        if not (0 <= block < self.block_count and 0 <= offset <= BLOCK_SIZE - length):
            raise ValueError("outside the region")
        if (offset | length) % alignment:
            # The RP2 ROM would fill the page with whatever follows the data in RAM.
            raise ValueError("not whole pages")
