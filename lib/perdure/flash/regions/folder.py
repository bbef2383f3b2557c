"""Makes and checks the folder of one-block files that holds a board's journal."""

import os

from perdure.errors import JournalError
from perdure.flash.regions.mounts import ST_SIZE, exists
from perdure.flash.regions.region import (
    BLOCK_SIZE,
    DEFAULT_BLOCKS,
    MIN_BLOCKS,
    PAGE_SIZE,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

# Left free, so that a small file such as main.py can still be rewritten.
SPARE_BLOCKS = 8

# `_RENAMES` renames of a file with this long name overflow a block of its directory,
# which makes LittleFS copy the directory into its other block.
_SCRATCH = "~" * 232
_RENAMES = 16
# LittleFS splits a directory into pairs of blocks, each with more names than this.
_NAMES_PER_PAIR = 16


def file_path(folder: str, index: int, count: int) -> str:
    # Each name tells the size of the set, so that missing last files are noticed.
    return "%s/%03d-of-%03d" % (folder, index, count)


def _set_size(name: str) -> int:
    return int(name[7:])


def blocks_needed(count: int) -> int:
    directory_blocks = 2 * (count // 24 + 1)
    return count + directory_blocks + SPARE_BLOCKS


def count_files(folder: str) -> int:
    """The size of the set in `folder`. Raises JournalError unless it is whole."""
    sizes = _sizes(folder)
    if not sizes:
        _refuse(folder, "it has no files")
    count = _set_size(min(sizes))
    if any(_set_size(name) != count for name in sizes):
        _refuse(folder, "it mixes two sets of files")
    for index in range(count):
        name = file_path("", index, count)[1:]
        if name not in sizes:
            _refuse(folder, "%s is missing" % name)
        if sizes[name] != BLOCK_SIZE:
            _refuse(folder, "%s has %d bytes, not 4096" % (name, sizes[name]))
    return count


def reserve(folder: str, count: "int | None") -> None:
    """Make `folder`, whole or not at all, with `count` blank files or a default.

    It takes seconds, so it goes on from where a power cut or a watchdog stopped it.
    """
    unfinished = folder + ".tmp"
    was_cut = exists(unfinished)
    sizes = _sizes(unfinished) if was_cut else {}
    # The size of the set that an earlier boot began, as its files' names give it.
    begun = _set_size(min(sizes)) if sizes else None
    # A whole set may be in use already, if the cut fell in the rename that ends this.
    if begun is None or (count not in (None, begun) and len(sizes) < begun):
        remove(unfinished)
        sizes = {}
        _, unit, _, _, free_units = os.statvfs(folder[: folder.rfind("/")] or "/")[:5]
        # A file takes a whole block of the filesystem, which may be larger than ours.
        free = free_units * unit // max(unit, BLOCK_SIZE)
        count = count_that_fits(folder, count, free, blocks_needed)
    else:
        count = begun
    page = b"\xff" * PAGE_SIZE
    try:
        if not sizes:
            os.mkdir(unfinished)
        for index in range(count):
            path = file_path(unfinished, index, count)
            if sizes.get(path[len(unfinished) + 1 :]) != BLOCK_SIZE:
                with open(path, "wb") as file:
                    for _ in range(BLOCK_SIZE // PAGE_SIZE):
                        file.write(page)
        count_files(unfinished)  # A full disk may shorten writes without an error.
        # Tried only once, or boots that are too short for it would never get past it.
        if was_cut and not _remove_scratch_files(unfinished):
            _rewrite_entries(unfinished, count)
        os.rename(unfinished, folder)
    except (OSError, JournalError) as error:
        if len(sizes) < count:
            remove(unfinished)
        raise JournalError(
            "cannot make %s (%r). Is the filesystem full?" % (folder, error)
        )


def _rewrite_entries(folder: str, count: int) -> None:
    """Have LittleFS write the directory entries that lead to the files anew.

    A cut can leave an entry in marginal cells. If it read as absent at some later boot,
    so would all that followed it in its block.
    """
    beside_folder = folder + _SCRATCH
    open(beside_folder + "0", "wb").close()
    for index in list(range(0, count, _NAMES_PER_PAIR)) + [count - 1]:
        _overflow_block(file_path(folder, index, count) + _SCRATCH)
    _overflow_block(beside_folder)


def _overflow_block(scratch: str) -> None:
    open(scratch + "0", "wb").close()
    for turn in range(_RENAMES):
        os.rename(scratch + "01"[turn % 2], scratch + "10"[turn % 2])
    os.remove(scratch + "0")


def _remove_scratch_files(folder: str) -> bool:
    """Whether a cut in `_rewrite_entries` had left any."""
    found = False
    for place in folder + "/", folder[: folder.rfind("/") + 1]:
        for name in os.listdir(place):
            if _SCRATCH in name:
                os.remove(place + name)
                found = True
    return found


def remove(folder: str) -> None:
    if exists(folder):
        for name in os.listdir(folder):
            os.remove(folder + "/" + name)
        os.rmdir(folder)


def _sizes(folder: str) -> "dict[str, int]":
    """The size of each reserved file. Other files, such as .DS_Store, are ignored."""
    sizes = {}
    for name, _, _, *size in os.ilistdir(folder):
        if len(name) == 10 and name[3:7] == "-of-" and (name[:3] + name[7:]).isdigit():
            # Not every filesystem lists sizes.
            sizes[name] = int(
                size[0] if size else os.stat(folder + "/" + name)[ST_SIZE]
            )
    return sizes


def count_that_fits(
    place: str, wanted: "int | None", free: int, needs: "Callable[[int], int]"
) -> int:
    """The blocks of a new journal. One of `count` takes `needs(count)` of `free`."""
    count = wanted or max(MIN_BLOCKS, min(DEFAULT_BLOCKS, free // 2))
    needed = needs(count)
    if needed > free:
        raise JournalError(
            "no room for %s: a journal of %d KiB needs %d KiB free, and there are %d. "
            "Delete some files." % (place, count * 4, needed * 4, free * 4)
        )
    if not wanted and count < DEFAULT_BLOCKS:
        print("perdure: little space is free, so the journal gets %d KiB" % (count * 4))
    return count


def _refuse(folder: str, reason: str) -> None:
    raise JournalError(
        "%s is not a whole journal: %s. Copy all the files of one backup there, or "
        "run `perdure repair`. To start afresh, remove the folder." % (folder, reason)
    )
