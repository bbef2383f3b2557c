"""Starts a log in a blank region, and refuses a region that holds anything else."""

from perdure.flash.blocks import BlockFailed, Filling
from perdure.flash.layout import START
from perdure.flash.log import MAX_RETIRED, Log
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.blocks import Blocks

# What all first labels have in common: everything but the version and the store's id.
_FIXED = (0, 1, 2, 3) + tuple(range(5, 12)) + tuple(range(16, 36))


def format_region(blocks: "Blocks", store_id: int) -> Log:
    for block in range(blocks.count):
        if not is_unused(blocks, block):
            raise JournalError(
                "the region is not blank and holds no journal (see block %d). It is "
                "left untouched: erase it, or run `perdure repair` if it was one."
                % block
            )
    for block in range(min(MAX_RETIRED, blocks.count - 2)):
        # Twice, since an error may pass.
        for _ in range(2):
            log = _empty_log(blocks, block, store_id)
            try:
                blocks.erase(block)
                log.commit(block, 0, 0)
            except BlockFailed:
                continue
            log.label_as_free(log.unused)
            return log
    raise JournalError("the flash cannot be formatted: its blocks fail when written")


def _empty_log(blocks: "Blocks", block: int, store_id: int) -> Log:
    """A log in `block`, when those before it have failed."""
    log = Log(blocks, store_id)
    # Above whatever header a block that failed may have kept.
    log.stamp = block
    log.stamps[block] = block + 1
    log.erases[block] = 1
    log.head = Filling(blocks, block)
    log.order = [block]
    log.retired = list(range(block))
    log.unused = block + 1
    return log


def is_unused(blocks: "Blocks", block: int) -> bool:
    """Whether a block is blank, or has what a cut may leave of a first header."""
    if blocks.is_blank(block, 0, blocks.size):
        return True
    if block >= MAX_RETIRED or not blocks.is_blank(block, START, blocks.size):
        return False
    found = blocks.read(block, 0, START)
    label = _empty_log(blocks, block, 0).label(block, 0, -1)
    return all(
        found[copy + at] & label[at] == label[at]
        for copy in (0, START // 2)
        for at in _FIXED
    )
