"""Keeps the journal, and all else that Perdure writes, out of a FAT volume's files."""

import os

from perdure.errors import JournalError
from perdure.flash.regions.fat import (
    EXTRA_BLOCKS,
    FatTable,
    find_reservation,
    largest_journal,
    make_reservation,
)
from perdure.flash.regions.folder import (
    SPARE_BLOCKS,
    count_files,
    count_that_fits,
    remove,
)
from perdure.flash.regions.mounts import exists

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.flash.regions.fat import Reservation
    from perdure.flash.regions.region import Region

STATE_MOUNT = "/perdure-state"
MOVED_SUFFIX = ".moved"
NEEDS_LITTLEFS = (
    "the filesystem is FAT, on flash that Perdure cannot write directly, so a power "
    "cut could destroy a journal. Copy your files off, format the flash with "
    "vfs.VfsLfs2.mkfs(), and copy them back: see docs/storage.md."
)


def open_fat_region(
    flash: "Any", folder: str, has_folder: bool, block_count: "int | None"
) -> "Region | None":
    """None if the journal is in `folder`, and has to stay there."""
    table = _table_of(flash)
    reservation = flash and find_reservation(flash)
    if reservation is None:
        if table is None:
            if has_folder:
                return None
            raise JournalError(NEEDS_LITTLEFS)
        if has_folder:
            reservation = _copy_folder(flash, table, folder)
            if reservation is None:
                return None
        else:
            free = largest_journal(table) + EXTRA_BLOCKS
            count = count_that_fits(
                "the journal", block_count, free, blocks_needed_on_fat
            )
            reservation = make_reservation(flash, table, count, None)
    elif has_folder and (reservation.is_finished() or not reservation.is_copy):
        raise JournalError(
            "this board has two journals, in %s and outside the files. Copy the folder "
            "off and remove it; `perdure restore` can then put it in place." % folder
        )
    journal, state = reservation.claim(table)
    if not reservation.is_finished() and (not has_folder or _set_aside(folder)):
        reservation.finish()
    _mount(state)
    return journal


def mount_state(flash: "Any") -> bool:
    """Mount STATE_MOUNT, if an earlier boot has made room for it."""
    try:
        reservation = flash and find_reservation(flash)
        if reservation is None:
            return False
        _mount(reservation.claim(_table_of(flash))[1])
    except JournalError:
        return False  # Opening the journal will raise the same error.
    return True


def _table_of(flash: "Any") -> "FatTable | None":
    if flash is None:
        return None
    # The mounted volume caches one sector. A search of the root directory makes it
    # write back and drop any sector of the table, which is about to be used directly.
    exists("/perdure-none")
    try:
        return FatTable(flash)
    except ValueError:
        return None


def blocks_needed_on_fat(count: int) -> int:
    return count + EXTRA_BLOCKS + SPARE_BLOCKS


def _copy_folder(flash: "Any", table: FatTable, folder: str) -> "Reservation | None":
    from perdure.flash.regions.plain_files import PlainFiles

    count = count_files(folder)
    if largest_journal(table) < count:
        print(
            "perdure: %s moves to a safe place once %d KiB are free in one piece"
            % (folder, (count + EXTRA_BLOCKS) * 4)
        )
        return None
    source = PlainFiles(folder, count)
    try:
        return make_reservation(flash, table, count, source)
    finally:
        source.close()


def _set_aside(folder: str) -> bool:
    # Not removed: that takes two writes of the volume's tables for each file.
    try:
        remove(folder + MOVED_SUFFIX)
        os.rename(folder, folder + MOVED_SUFFIX)
    except OSError:
        return False  # A power cut has damaged the directory. The copy is still good.
    print(
        "perdure: the journal has moved out of the files, where a power cut could "
        "destroy it. You may remove %s." % (folder + MOVED_SUFFIX)
    )
    return True


def _mount(state: "Any") -> None:
    import vfs

    if any(path == STATE_MOUNT for _, path in vfs.mount()):
        vfs.umount(STATE_MOUNT)
    try:
        filesystem = vfs.VfsLfs2(state, progsize=256)
    except OSError:
        vfs.VfsLfs2.mkfs(state, progsize=256)
        filesystem = vfs.VfsLfs2(state, progsize=256)
    vfs.mount(filesystem, STATE_MOUNT)
