"""`FlashStore`: a journal and a snapshot store that share one log on a block device."""

from perdure._lazy import unload
from perdure.flash.engine import Engine
from perdure.flash.journal import FlashJournal
from perdure.flash.mount import open_log
from perdure.flash.quota import usage_of
from perdure.flash.snapshot_store import FlashSnapshots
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

    Mounting makes firm what a power cut has left, which may erase a block or two.
    Raises `JournalError`, and changes nothing, if the device holds something else.
    """

    def __init__(
        self, block_device: "Any", program_size: int = 256, *, store_id: int = 0
    ) -> None:
        try:
            log = open_log(block_device, program_size, store_id)
        except OSError as error:
            raise JournalError(_UNREADABLE % error)
        unload("perdure.flash", "formatting")
        self._engine = Engine(log)
        self._engine.settle()
        self.journal = FlashJournal(self._engine)
        self.snapshots = FlashSnapshots(self._engine)

    def usage(self) -> "Usage":
        """How full and how worn the region is now."""
        try:
            return usage_of(self._engine.mounted())
        except OSError as error:
            raise JournalError(_UNREADABLE % error)
