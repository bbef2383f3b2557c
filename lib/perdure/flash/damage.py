"""What the log does about damage and failing blocks."""

from perdure.flash.layout import EVENT, STATE, VERSION
from perdure.flash.log import MAX_RETIRED, WIDE_DAMAGE
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.blocks import BlockFailed, Blocks
    from perdure.flash.log import Log

_MIXED = (
    "the region's blocks do not belong together: %s. It is left untouched. "
    "Restore every file of one backup, or run `perdure repair`."
)
_MAX_DEVICE_ERRORS = 8


def record_lost(log: "Log", tag: int, in_item: int, key: int) -> None:
    """Account for a record that its successor names, or for several if `tag` is -1."""
    if tag < 0:
        log.broken = WIDE_DAMAGE % "several of its newest records"
    elif tag & 3 == STATE:
        stream = log.streams.at(tag)
        stream.damaged = True
        stream.stated = key
    elif tag & 3 == EVENT and not in_item:
        # A write that skips numbers ends with a state record, so this is the number.
        log.streams.add_events(tag, log.streams.at(tag).highest + 1, 0)


def blame(blocks: "Blocks", failure: "BlockFailed", errors: "list[int]") -> None:
    """Mark the block worn if it is at fault. `errors` has this write's earlier ones."""
    block, error = failure.args
    if error:
        errors.append(block)
        if len(errors) > _MAX_DEVICE_ERRORS:
            # So many blocks do not fail at once: it is the device.
            blocks.worn = [each for each in blocks.worn if each not in errors]
            raise error
    if block not in blocks.worn and (not error or errors.count(block) > 1):
        blocks.worn.append(block)


def retire_worn(log: "Log") -> None:
    worn = log.blocks.worn
    log.retired += [block for block in log.free if block in worn]
    log.free = [block for block in log.free if block not in worn]
    while log.unused in worn:
        log.retired.append(log.unused)
        log.unused += 1


def misfit(found: "tuple[int, ...]", expected: "tuple[int, ...]") -> JournalError:
    """Why a sound label does not belong where it lies."""
    version, size, position, count, store_id = found
    block = expected[2]
    if not 1 <= version <= VERSION:
        return JournalError(
            "the region holds a journal in format version %d, and this Perdure reads "
            "versions 1 to %d. It is left untouched; upgrade Perdure."
            % (version, VERSION)
        )
    if (size, count) != (expected[1], expected[3]):
        reason = "block %d is from a region of %d blocks of %d bytes, not %d of %d"
        return JournalError(
            _MIXED % reason % (block, count, size, expected[3], expected[1])
        )
    if position != block:
        return JournalError(_MIXED % "block %d lies in place %d" % (position, block))
    return JournalError(_MIXED % "block %d is from another store" % block)


def account_for_blocks(log: "Log", lost: "list[int]", whole: bool) -> None:
    """Deal with blocks that are not those that the newest map expects.

    A blank or sound block in the wrong place was put there by somebody, who can put
    it right. An unreadable one is damage, and what does not depend on it stays usable.
    """
    blocks = log.blocks
    for block in lost:
        if blocks.is_blank(block, 0, blocks.size):
            raise JournalError(_MIXED % "block %d is missing" % block)
    # A lost head is not in `lost`: the map that is left has it as free or unused.
    suspects = (
        lost or log.free + list(range(log.unused, blocks.count))[: MAX_RETIRED + 1]
    )
    garbled = False
    for block in suspects:
        if not (blocks.label(block) or blocks.is_blank(block, 0, blocks.size)):
            garbled = True
    if (whole and not lost) or not garbled:
        raise JournalError(_MIXED % "some are missing, or older than the rest")
    # Retired, they keep what `perdure repair` may be able to salvage.
    log.retired += lost
    if not whole:
        log.broken = WIDE_DAMAGE % "the header of one of its newest blocks"
    elif len(log.retired) > MAX_RETIRED or len(log.retired + log.free) > 31:
        log.broken = WIDE_DAMAGE % "the headers of too many blocks"
