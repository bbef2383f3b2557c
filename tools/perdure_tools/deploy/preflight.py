"""Checks for what would make `perdure.boot()` fail on a board, from its files and space."""

import codecs
from collections.abc import Collection, Mapping

from perdure.device.fat import NEEDS_LITTLEFS, blocks_needed_on_fat
from perdure.device.settings import Settings
from perdure.device.settings_files import MAX_FILE_BYTES
from perdure.device.storage import FOLDER_NAME
from perdure.flash.regions.folder import blocks_needed
from perdure.flash.regions.region import BLOCK_SIZE, MIN_BLOCKS
from perdure_tools.errors import CommandError
from perdure_tools.journal.board_blocks import BoardBlocks
from perdure_tools.link.board_link import BoardFiles, BoardLink
from perdure_tools.settings import FILE_NAMES, for_board, parse_settings


def settings_on(
    link: BoardFiles, coming: Mapping[str, bytes], going: Collection[str] = ()
) -> Settings:
    """What `boot()` will read once `coming` is added and `going` removed."""
    root = link.facts.root
    seen = link.entries(root) or {}
    staying = {
        name: link.read_file(root + name, MAX_FILE_BYTES)
        for name in FILE_NAMES
        if seen.get(name) is False and name not in coming and name not in going
    }
    try:
        settings = parse_settings({**coming, **staying}, root)
        for name, data in staying.items():
            if for_board(name, data) != data.removeprefix(codecs.BOM_UTF8):
                raise CommandError(
                    f"{root}{name} is not UTF-8, or has an emoji written as \\u escapes "
                    "or a time zone's name. "
                    "`perdure deploy` converts it if it is in the app's folder"
                )
        return settings
    except CommandError as error:
        raise CommandError(
            f"the app cannot boot with the board's {' and '.join(staying)}: "
            + str(error).rstrip(".")
            + ". Deploy another, or remove it with mpremote." * bool(coming)
        )


def require_room_for_journal(
    link: BoardLink, journal_kib: int | None, freed_blocks: int = 0
) -> None:
    """Passes if the board has a journal, or room for the one that `boot()` will make."""
    seen = link.entries(link.facts.root) or {}
    if any(seen.get(FOLDER_NAME + end) for end in ("", ".old", ".tmp", ".restoring")):
        return
    blocks = BoardBlocks(link)
    # Where CPython stands in, the virtual board keeps the journal outside its files.
    if blocks.in_partition or not link.facts.mpy:
        return
    if blocks.volume and blocks.volume.reservation:
        return
    if blocks.on_fat and (blocks.volume is None or blocks.volume.room() is None):
        raise CommandError(f"the app cannot boot: {NEEDS_LITTLEFS}")
    block_size, free = link.space()
    unit = BLOCK_SIZE if blocks.on_fat else max(block_size, BLOCK_SIZE)
    free = (free + freed_blocks) * block_size // unit
    count = journal_kib // 4 if journal_kib else MIN_BLOCKS
    needed = (blocks_needed_on_fat if blocks.on_fat else blocks_needed)(count)
    if needed > free:
        raise CommandError(
            f"the app cannot boot: a journal of {count * 4} KiB needs "
            f"{needed * 4} KiB, and the app leaves {free * 4} free. "
            + ("Lower journal_kib, or delete" if count > MIN_BLOCKS else "Delete")
            + " some files."
        )
