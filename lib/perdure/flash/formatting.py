"""Starts a log in a blank region, and refuses a region that holds anything else."""

from perdure.flash.blocks import BlockFailed
from perdure.flash.layout import LABEL_SIZE, START
from perdure.flash.log import MAX_RETIRED, Log
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.blocks import Blocks

# Where two first headers may differ: the store's id, and both checksums.
_VARYING = (
    (12, 13, 14, 15) + tuple(range(LABEL_SIZE - 4, LABEL_SIZE)) + (124, 125, 126, 127)
)


def format_region(blocks: "Blocks", store_id: int) -> None:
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
            try:
                blocks.erase(block)
                blocks.sync()
                blocks.program(block, 0, _first_header(blocks, block, store_id))
                blocks.sync()
                return
            except BlockFailed:
                if blocks.label(block) and blocks.map(block, 1):
                    return
    raise JournalError("the flash cannot be formatted: its blocks fail when written")


def _first_header(blocks: "Blocks", block: int, store_id: int) -> bytes:
    """The header of an empty log in `block`, when those before it have failed."""
    log = Log(blocks, store_id)
    log.stamp = log.stamps[block] = log.erases[block] = 1
    log.order = [block]
    log.retired = list(range(block))
    log.unused = block + 1
    return log.header(block, 0, -1)


def is_unused(blocks: "Blocks", block: int) -> bool:
    """Whether a block is blank, or has some of a first header's zeros and no others."""
    if blocks.is_blank(block, 0, blocks.size):
        return True
    if block >= MAX_RETIRED or not blocks.is_blank(block, START, blocks.size):
        return False
    found, whole = blocks.read(block, 0, START), _first_header(blocks, block, 0)
    return all(
        found[at] & whole[at] == whole[at] or at % (START // 2) in _VARYING
        for at in range(START)
    )
