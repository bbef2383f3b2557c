"""`FlashStore`: a journal and a snapshot store that share one log on a block device."""

import gc

from perdure._lazy import unload
from perdure.flash.engine import Engine, fill
from perdure.flash.journal import FlashJournal
from perdure.flash.snapshot_store import FlashSnapshots
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.flash.usage import Usage

_UNREADABLE = "the flash cannot be mounted: %r"
# With less, the code that mounts is loaded anew for each mount.
_AMPLE_HEAP = 262_144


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
        from perdure.flash.mount import open_log

        try:
            blocks, log = open_log(block_device, program_size, store_id)
        except OSError as error:
            raise JournalError(_UNREADABLE % error)
        if hasattr(gc, "mem_free") and gc.mem_free() < _AMPLE_HEAP:
            unload("perdure.flash", "mount formatting")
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
