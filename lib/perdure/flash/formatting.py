"""Starts a log in a blank region, and refuses a region that holds anything else."""

from perdure.errors import JournalError
from perdure.flash.blocks import BlockFailed, OpenBlock
from perdure.flash.damage import MAX_RETIRED
from perdure.flash.layout import HEADER_SIZE, SECOND_COPY
from perdure.flash.log import Log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.blocks import Blocks

# The bytes that all first labels share: all but the version, store id and checksum.
_SHARED_BYTES = (0, 1, 2, 3) + tuple(range(5, 12)) + tuple(range(16, 36))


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
    """A log whose head is `block`, and which has retired the blocks before it."""
    log = Log(blocks, store_id)
    # Above whatever header a block that failed may have kept.
    log.stamp = block
    log.stamps[block] = block + 1
    log.erases[block] = 1
    log.head = OpenBlock(blocks, block)
    log.order = [block]
    log.retired = list(range(block))
    log.unused = block + 1
    return log


def is_unused(blocks: "Blocks", block: int) -> bool:
    """Whether a block is blank, or has what a cut may leave of a first header."""
    if blocks.is_blank(block):
        return True
    if block >= MAX_RETIRED or not blocks.is_blank(block, HEADER_SIZE):
        return False
    found = blocks.read(block, 0, HEADER_SIZE)
    label = _empty_log(blocks, block, 0).label(block, 0, -1)
    return all(
        found[copy + at] & label[at] == label[at]
        for copy in (0, SECOND_COPY)
        for at in _SHARED_BYTES
    )
