"""`FlashStore`: a journal and a snapshot store that share one log on a block device."""

from perdure.flash.blocks import Blocks
from perdure.flash.engine import Engine, fill, mounter
from perdure.flash.journal import FlashJournal
from perdure.flash.snapshots import FlashSnapshots
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.flash.usage import Usage

_UNREADABLE = "the flash cannot be mounted: %r"


class FlashStore:
    """Mounts the log on `block_device`, formatting the device only if it is blank.

    The device speaks MicroPython's extended block protocol. Every program is aligned
    to, and a multiple of, `program_size`. `store_id` is used when formatting: give
    each store a random one, so that blocks of two stores are never taken for one.

    Raises `JournalError`, and changes nothing, if the device holds something else.
    """

    def __init__(
        self, block_device: "Any", program_size: int = 256, *, store_id: int = 0
    ) -> None:
        if not 0 <= store_id <= 0xFFFFFFFF:
            raise ValueError("store_id must fit 32 bits, unlike %r" % store_id)
        mount = mounter()
        try:
            blocks = _checked_geometry(block_device, program_size)
            log = mount(blocks)
            if log is None:
                from perdure.flash.formatting import format_region

                format_region(blocks, store_id)
                log = mount(blocks)
        except OSError as error:
            raise JournalError(_UNREADABLE % error)
        self._engine = Engine(blocks, log)
        self.journal = FlashJournal(self._engine)
        self.snapshots = FlashSnapshots(self._engine)

    def usage(self) -> "Usage":
        """How full and how worn the region is now."""
        from perdure.flash.usage import Usage

        try:
            log = self._engine.mounted()
        except OSError as error:
            raise JournalError(_UNREADABLE % error)
        used, capacity = fill(log)
        return Usage(used, capacity, list(log.erases), sorted(log.retired))


def _checked_geometry(device: "Any", program_size: int) -> Blocks:
    size = device.ioctl(5, 0) or 512
    if size & size - 1 or size > 65_536 or program_size < 1 or size % program_size:
        raise ValueError(
            "a block must be a power of two up to 65,536 bytes and a multiple of "
            "program_size, unlike %d and %d" % (size, program_size)
        )
    if size < 4096:
        from perdure.flash.small_blocks import GroupedBlocks

        device = GroupedBlocks(device, size)
    blocks = Blocks(device, program_size)
    if not 6 <= blocks.count <= 65_535:
        raise JournalError(
            "a journal needs 6 to 65,535 blocks of %d bytes, and the region has %d"
            % (blocks.size, blocks.count)
        )
    return blocks
