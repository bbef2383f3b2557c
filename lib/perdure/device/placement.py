"""Decides whether this is a board or a laptop, and opens its region."""

import sys

from perdure.flash.regions.folder import MAX_BLOCKS, MIN_BLOCKS
from perdure.flash.regions.mounts import mount_points

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.regions.region import Region


def blocks_in(journal_kib: "int | None") -> "int | None":
    if journal_kib is None:
        return None
    if (
        not isinstance(journal_kib, int)
        or journal_kib % 4
        or not MIN_BLOCKS <= journal_kib // 4 <= MAX_BLOCKS
    ):
        raise ValueError(
            "journal_kib must be a multiple of 4 from %d to %d, not %r"
            % (MIN_BLOCKS * 4, MAX_BLOCKS * 4, journal_kib)
        )
    return journal_kib // 4


def open_region(block_count: "int | None") -> "Region":
    virtual_board = sys.modules.get("virtual_board")
    region: "Region"
    if virtual_board is not None and virtual_board.flash is None:
        from perdure.flash.regions.raw import RawRegion

        region = RawRegion("the virtual board's flash", virtual_board.region)
    elif virtual_board is None and mount_points().get("/") == "VfsPosix":
        # Not by a module's name: laptops have stand-ins for rp2 and esp32.
        from perdure.device.laptop import open_laptop_region

        region = open_laptop_region(block_count)
    else:
        from perdure.device.board import open_board_region

        region = open_board_region(block_count)
    if block_count not in (None, region.block_count):
        print(
            "perdure: %s keeps its %d KiB; `perdure repair --kib` resizes a journal"
            % (region.name, region.block_count * 4)
        )
    return region
