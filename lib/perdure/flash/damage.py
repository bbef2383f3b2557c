"""Tells a damaged log from a region that holds something else, and makes the errors.

A log with damage mounts, and what does not depend on the damage stays usable. A region
whose blocks are foreign or mixed up is refused, since its owner can put that right.
"""

from perdure.errors import JournalError
from perdure.flash.layout import MAP_SLOTS, VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.blocks import Blocks
    from perdure.flash.layout import Label
    from perdure.flash.log import Log

# With more retired blocks than this, the flash counts as worn out.
MAX_RETIRED = 20


class Damaged(JournalError):
    """Stored data is unreadable. What RAM holds is right, so remounting is no use."""


def wide_damage(where: str = "several of its newest records") -> str:
    """The text of `Log.broken`."""
    return (
        "the flash is damaged in %s, so no id can be trusted. Run `perdure repair`."
        % where
    )


def _mixed_up(reason: str) -> JournalError:
    return JournalError(
        "the region's blocks do not belong together: %s. It is left untouched. "
        "Restore every file of one backup, or run `perdure repair`." % reason
    )


def check_version(label: "Label") -> None:
    if not 1 <= label.version <= VERSION:
        raise JournalError(
            "the region holds a journal in format version %d, and this Perdure reads "
            "versions 1 to %d. It is left untouched; upgrade Perdure."
            % (label.version, VERSION)
        )


def check_label(label: "Label", block: int, log: "Log") -> None:
    """Raise `JournalError` unless the label belongs in this block of this log."""
    check_version(label)
    found = label.block_count, 1 << label.size_bits
    expected = log.blocks.count, log.blocks.size
    if found != expected:
        raise _mixed_up(
            "block %d is from a region of %d blocks of %d bytes, not %d of %d"
            % ((block,) + found + expected)
        )
    if label.position != block:
        raise _mixed_up("block %d lies in place %d" % (label.position, block))
    if label.store_id != log.store_id:
        raise _mixed_up("block %d is from another store" % block)


def refuse_filesystem(blocks: "Blocks", block: int) -> None:
    """Raise `JournalError` if the block begins as LittleFS or FAT does.

    Formatting a filesystem leaves most headers of an older journal intact. A journal
    cannot look like a filesystem: no record lies where these signatures do, and the "P"
    of a torn label never reads as FAT's jump instruction.
    """
    start = bytes(blocks.read(block, 0, 88))
    if b"littlefs" in (start[8:16], start[40:48]) or (
        start[0] in (0xE9, 0xEB) and b"FAT" in (start[54:57], start[82:85])
    ):
        raise JournalError(
            "the region holds a filesystem, made over an older journal. It is left "
            "untouched: erase it, or run `perdure repair` to salvage the journal."
        )


def judge_missing_blocks(lost: "list[int]", window_is_whole: bool, log: "Log") -> str:
    """Decide why the blocks are not those that the newest map expects.

    `lost` are the log's blocks without a label. Raises `JournalError` if blocks were
    replaced by blank or older ones. If a header is unreadable instead, that is damage:
    returns the text for `Log.broken`, or "" if the other blocks can still be used.
    """
    blocks = log.blocks
    for block in lost:
        if blocks.is_blank(block):
            raise _mixed_up("block %d is missing" % block)
    # A lost head is not in `lost`: the map that is left has it as free or unused.
    suspects = (
        lost or log.free + list(range(log.unused, blocks.count))[: MAX_RETIRED + 1]
    )
    garbled = False
    for block in suspects:
        if not (blocks.label(block) or blocks.is_blank(block)):
            garbled = True
    if (window_is_whole and not lost) or not garbled:
        raise _mixed_up("some are missing, or older than the rest")
    if not window_is_whole:
        return wide_damage("the header of one of its newest blocks")
    retired = len(log.retired) + len(lost)
    if retired > MAX_RETIRED or retired + len(log.free) >= MAP_SLOTS:
        return wide_damage("the headers of too many blocks")
    return ""
