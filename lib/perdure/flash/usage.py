"""How full and how worn a `FlashStore` is."""


class Usage:
    """What `FlashStore.usage()` found.

    `used_bytes` counts live events and snapshots with what the log adds to them.
    `expendable_bytes` is the part of those that goes when its room is needed.
    `erase_counts` is by block, since the region was formatted.
    """

    def __init__(
        self,
        used_bytes: int,
        capacity_bytes: int,
        erase_counts: "list[int]",
        retired_blocks: "list[int]",
        expendable_bytes: int = 0,
    ) -> None:
        self.used_bytes = used_bytes
        self.expendable_bytes = expendable_bytes
        self.capacity_bytes = capacity_bytes
        self.percent = min(100 * used_bytes // capacity_bytes, 100)
        self.erase_counts = erase_counts
        self.retired_blocks = retired_blocks

    def __repr__(self) -> str:
        return "<Usage: %d of %d bytes, up to %d erases a block, %d retired>" % (
            self.used_bytes,
            self.capacity_bytes,
            max(self.erase_counts),
            len(self.retired_blocks),
        )


class JournalNearlyFull:
    """Published on the event stream when what is not expendable fills 80%."""

    def __init__(self, used_bytes: int, capacity_bytes: int) -> None:
        self.used_bytes = used_bytes
        self.capacity_bytes = capacity_bytes

    def __repr__(self) -> str:
        return "JournalNearlyFull(%d, %d)" % (self.used_bytes, self.capacity_bytes)
