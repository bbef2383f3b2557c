"""Finds a board's journal, or makes one in the best place that the board has."""

import os
import sys

from perdure.device.ports import port_module
from perdure.flash.regions.folder import count_files, exists, remove, reserve
from perdure.flash.regions.mounts import mount_points, warn_if_on_a_board
from perdure.flash.regions.region import BLOCK_SIZE, PAGE_SIZE
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.flash.regions.region import Region

FOLDER_NAME = "perdure-journal"
PARTITION_LABEL = "perdure"


def open_board_region(block_count: "int | None") -> "Region":
    mounts = mount_points()
    # Ports such as stm32 mount their own flash at /flash. An SD card is never chosen:
    # a boot without it would start an empty journal.
    root = "/" if "/" in mounts else "/flash/" if "/flash" in mounts else None
    folder = None if root is None else root + FOLDER_NAME
    has_folder = folder is not None and _settle_restore(folder)
    on_fat = (mounts.get("/") or mounts.get("/flash")) == "VfsFat"
    partition = _find_partition(PARTITION_LABEL)
    if partition is not None:
        in_volume = on_fat and _has_reservation()
        if not (has_folder or in_volume):
            return _open_partition(partition)
        if not _is_blank(partition):
            raise JournalError(
                "this board has two journals, in %s and in partition '%s'. Remove the "
                "first, or erase the partition."
                % (folder if has_folder else "the FAT volume", PARTITION_LABEL)
            )
    if folder is None:
        raise JournalError("no filesystem is mounted at / or /flash to hold a journal")
    if on_fat:
        from perdure.device.fat import open_fat_region

        direct = open_fat_region(_flash_under_root(), folder, has_folder, block_count)
        if direct is not None:
            return direct
    elif not has_folder:
        reserve(folder, block_count)
    flash = _flash_under_root() if mounts.get("/") == "VfsLfs2" else None
    if flash is not None:
        from perdure.flash.regions.block_map import find_blocks
        from perdure.flash.regions.reserved import ReservedFiles

        blocks = find_blocks(flash, folder)
        if blocks is not None:
            return ReservedFiles(flash, folder, blocks)
    # The same files by a slower way, so that falling back loses nothing.
    from perdure.flash.regions.plain_files import PlainFiles

    region = PlainFiles(folder, count_files(folder))
    warn_if_on_a_board(folder)
    return region


def state_folder_on_fat() -> "str | None":
    """A folder beside the journal, in which a cut write cannot harm the FAT volume."""
    from perdure.device.fat import STATE_MOUNT, mount_state

    if STATE_MOUNT in mount_points() or mount_state(_flash_under_root()):
        return STATE_MOUNT + "/"
    return None


def _has_reservation() -> bool:
    from perdure.flash.regions.reservation import find_reservation

    flash = _flash_under_root()
    return flash is not None and find_reservation(flash) is not None


def _settle_restore(folder: str) -> bool:
    """Undo what an interrupted `perdure restore` left, and say if `folder` exists."""
    if exists(folder + ".restoring"):
        raise JournalError(
            "`perdure restore` was interrupted on this board. Run it again."
        )
    found = exists(folder)
    if not found and exists(folder + ".old"):
        os.rename(folder + ".old", folder)
        found = True
    remove(folder + ".old")
    remove(folder + ".new")
    return found


def _open_partition(partition: "Any") -> "Region":
    from perdure.flash.regions.raw import RawRegion

    name = "partition '%s'" % PARTITION_LABEL
    if partition.info()[5]:
        # Erased flash would decrypt to noise, and no page could be added to.
        raise JournalError(
            "%s is encrypted, which the log cannot work with. Remove that flag from "
            "the partition table." % name
        )
    return RawRegion(name, partition)


def _is_blank(partition: "Any") -> bool:
    start = bytearray(PAGE_SIZE)
    for block in range(partition.ioctl(4, 0)):
        partition.readblocks(block, start, 0)
        if start != b"\xff" * len(start):
            return False
    return True


def _flash_under_root() -> "Any":
    """The device that this port's boot script mounts at /, if the port is known."""
    # Boards that come with TinyUF2 or Arduino's bootloader have the second.
    flash = _find_partition("vfs") or _find_partition("ffat")
    if flash is not None and flash.info()[5]:
        return None  # Encrypted.
    if "virtual_board" in sys.modules:
        flash = sys.modules["virtual_board"].flash
    elif flash is None:
        rp2 = port_module("rp2")
        flash = rp2 and rp2.Flash()
    return flash if flash and flash.ioctl(5, 0) == BLOCK_SIZE else None


def _find_partition(label: str) -> "Any":
    esp32 = port_module("esp32")
    found = esp32 and esp32.Partition.find(esp32.Partition.TYPE_DATA, label=label)
    return found[0] if found else None
