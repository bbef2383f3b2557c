"""`FlashStore`: a journal and a snapshot store that share one log on a block device."""

from perdure.flash.engine import Engine
from perdure.flash.journal import FlashJournal
from perdure.flash.snapshots import FlashSnapshots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.flash.allocator import Usage


class FlashStore:
    """Mounts the log on `block_device`, formatting the device only if it is blank.

    The device speaks MicroPython's extended block protocol. Every program is aligned
    to, and a multiple of, `program_size`. `store_id` is used when formatting: give
    each store a random one, so that blocks of two stores are never taken for one.

    Mounting makes permanent what a power cut has left, which may erase a block or two.
    Raises `JournalError`, and changes nothing, if the device holds something else.
    An `Engine` that is already mounted may be given in place of the device.
    """

    def __init__(
        self, block_device: "Any", program_size: int = 256, *, store_id: int = 0
    ) -> None:
        self.engine = (
            block_device
            if isinstance(block_device, Engine)
            else Engine(block_device, program_size, store_id=store_id)
        )
        self.journal = FlashJournal(self.engine)
        self.snapshots = FlashSnapshots(self.engine)

    def usage(self) -> "Usage":
        """How full and how worn the region is now."""
        return self.engine.usage()
