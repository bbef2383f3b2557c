"""What the log does about torn writes, damage and failing blocks. Loaded on need."""

from binascii import crc32

from perdure.flash.blocks import BlockFailed, Filling
from perdure.flash.layout import (
    EVENT,
    OVERHEAD,
    SOUND,
    START,
    STATE,
    VERSION,
    pack_trailer,
)
from perdure.flash.log import MAX_RETIRED, WIDE_DAMAGE
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.blocks import Blocks
    from perdure.flash.layout import Steps
    from perdure.flash.log import Log

_MIXED = (
    "the region's blocks do not belong together: %s. It is left untouched. "
    "Restore every file of one backup, or run `perdure repair`."
)
_MAX_DEVICE_ERRORS = 8


def next_record(blocks: "Blocks", block: int, offset: int, stop: int) -> int:
    """The offset of the first sound record from `offset` on, or `stop`."""
    for base in range(offset, stop, 512):
        data = blocks.read(block, base, min(512 + 0x3FF, stop - base))
        if data == b"\xff" * len(data):
            continue
        for at in range(min(512, len(data) - 1)):
            size = data[at] | (data[at + 1] & 3) << 8
            if OVERHEAD <= size < 0x3FF and at + size <= len(data):
                if crc32(data[at : at + size], blocks.salt + base + at) == SOUND:
                    return base + at
    return stop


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


def cut_back(log: "Log", index: int, end: int) -> None:
    """Let the log end at `end` in `order[index]`, in RAM for now."""
    log.torn_block = log.order[-1]
    if index + 1 < len(log.order) and _lost_before_last_block(log, index, end) > 1:
        log.broken = WIDE_DAMAGE % "several of its newest records"
    while len(log.order) > index + 1:
        log.release(index + 1)
    block = log.order[index]
    log.ends[block] = 0
    log.head = head = Filling(log.blocks, block)
    for record in log.blocks.records(block, START, end):
        head.note(record[3], record[0], record[1])
    head.space -= end - head.end
    head.end = end
    log.torn = True


def _lost_before_last_block(log: "Log", index: int, start: int) -> int:
    """A cut tears only the last block. What the others lack may have been acknowledged."""
    counter = log.link
    for block in log.order[index:-1]:
        for _ in log.blocks.records(block, start, log.ends[block]):
            counter += 1
        start = START
    label = log.blocks.label(log.order[-1])
    return label[5] - counter & 0xFF if label else 0


def replace_head(log: "Log") -> "Steps":
    """Copy the head up to its end, so that nothing torn ever stays in the log."""
    block = log.take()
    yield
    blocks, head = log.blocks, log.head
    # Byte for byte: a damaged record must stay as evidence of itself.
    for offset in range(START, head.end, 512):
        data = blocks.read(head.block, offset, min(512, head.end - offset))
        blocks.program(block, offset, bytes(data))
    label = blocks.label(head.block)
    if label is None:
        raise JournalError(WIDE_DAMAGE % "the header of its newest block")
    log.release(len(log.order) - 1)
    log.order.append(block)
    log.commit(block, log.keys[head.block], label[5])
    head.block = block
    log.torn = False
    # Sealed as empty, the old head cannot pass for the head if the new header is lost.
    trailer = blocks.size - 8
    if blocks.is_blank(log.torn_block, trailer, blocks.size):
        try:
            blocks.program(log.torn_block, trailer, pack_trailer(0, START, blocks.salt))
        except BlockFailed:
            pass  # It holds nothing any more, and is tested before it is used again.


def blame(blocks: "Blocks", failure: BlockFailed, errors: "list[int]") -> None:
    """Mark the block worn if it is at fault. `errors` has this write's earlier ones."""
    block, error = failure.args
    if error:
        errors.append(block)
        if len(errors) > _MAX_DEVICE_ERRORS:
            # So many blocks do not fail at once: it is the device.
            blocks.worn.difference_update(errors)
            raise error
    if not error or errors.count(block) > 1:
        blocks.worn.add(block)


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
    if version != VERSION:
        return JournalError(
            "the region holds a journal in format version %d, and this Perdure reads "
            "version %d. It is left untouched; upgrade Perdure." % (version, VERSION)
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
