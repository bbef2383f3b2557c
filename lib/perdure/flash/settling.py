"""Makes what a mount has read permanent, before any of it is reported or built on.

A power cut can leave cells marginal: they read as 0 at one boot and as 1 at the next,
so an operation that was cut may look whole, torn or never begun. Programming a cell
makes it a firm 0, and erasing a firm 1. So what counts is programmed again, and what
does not is erased or zeroed. docs/flash-format.md says why each step may itself be cut.
"""

from perdure.flash.blocks import EIO, BlockFailed, OpenBlock
from perdure.flash.layout import (
    BEGIN,
    BEGUN,
    COMMIT,
    FIRST_PROGRAM,
    HEADER_SIZE,
    LABEL_SIZE,
    MARK,
    OPENED,
    PIECE,
    SECOND_COPY,
    SETTLED,
    SPACE_TO_BEGIN,
    SPACER,
    SPACER_SIZE,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator, TypeVar

    from perdure.flash.layout import Label, Record
    from perdure.flash.log import Log
    from perdure.flash.requests import Steps

    T = TypeVar("T")


class Tail:
    """The end of the log as mounting found it, and the steps that settle it.

    `newest` is the block with the newest header.
    """

    # The last operation or spacer, as far as it lies in the head.
    # `start` is -1 if it is damaged, and only a torn write after it shows it was whole.
    start = end = 0
    # The log's position after the last operation.
    stored = 0, 0
    is_spacer = False
    # The last flag that is set in that spacer.
    flag = 0
    # Whether the head must be replaced by a copy.
    torn = False
    # Why settling has failed, if it has. The log can then only be read.
    error: "Exception | None" = None

    def __init__(self, log: "Log", newest: int) -> None:
        self._log = log
        self._newest = newest

    def settle(self) -> "Steps":
        log, newest = self._log, self._newest
        blocks, head = log.blocks, log.head
        label = _expect(blocks.label(newest), newest)
        # The spacer's flag proves that the last boot settled, and wrote no record.
        at_rest = self.is_spacer and self.flag == SETTLED and not self.torn
        if label.version == 1 or not blocks.is_confirmed(newest):
            yield self._reprogram_newest_block, label
        elif not at_rest:
            yield log.confirm, newest
        yield self._erase_abandoned_blocks(label.stamp)
        log.unopened = self.is_spacer and self.start + OPENED
        if self.torn:
            yield self._replace_head()
        elif self.is_spacer and self.flag != OPENED:
            if not at_rest:
                self._zero_spacer(self.start)
        else:
            yield (self._reprogram_last_operation,)
            if head.space >= SPACE_TO_BEGIN:
                start = head.end
                blocks.set_flag(head.block, start + BEGUN)
                self._zero_spacer(start)
                head.track(MARK, start, start + SPACER_SIZE)
                log.unopened = start + OPENED
        blocks.sync()
        log.tail = None

    def _reprogram_newest_block(self, label: "Label") -> None:
        """Program it again, since a cut may have left its header or body marginal."""
        blocks, block = self._log.blocks, self._newest
        label_bytes = _expect(blocks.header_part(block, 0, LABEL_SIZE, 0), block)
        map_bytes = _expect(blocks.map_bytes(block, label), block)
        for offset in 0, SECOND_COPY:
            blocks.program_unchecked(block, offset, label_bytes + map_bytes)
        if label.version != 1:
            _expect(blocks.fingerprint(block, True) == map_bytes[-7:-4], block)
            self._log.confirm(block)

    def _erase_abandoned_blocks(self, newest_stamp: int) -> "Steps":
        """Erase free blocks whose half-written header might read as valid at a later
        boot."""
        log = self._log
        candidates = log.free[: log.published]
        if log.unused < log.blocks.count:
            candidates.append(log.unused)
        for block in candidates:
            label = log.blocks.label(block)
            if not label or label.stamp >= newest_stamp:
                log.erase(block)
                log.label_as_free(block)
                yield

    def _last_records(self, block: int) -> "Iterator[Record]":
        """The last operation's records. Raises `BlockFailed` unless all are there."""
        at = self.end if self.start < 0 else self.start
        for record in self._log.blocks.records(block, at, self.end):
            _expect(record.offset == at, block)
            at = record.end
            yield record
        _expect(at == self.end, block)

    def _reprogram_last_operation(self) -> None:
        """Program it again from records whose CRC was just checked, as reads may
        differ."""
        blocks, block = self._log.blocks, self._log.head.block
        again = OpenBlock(blocks, block)
        again.end = self.start
        for offset, _, flags, tag, link, note, number, body in self._last_records(
            block
        ):
            if flags == SPACER:
                blocks.set_flag(block, offset + OPENED)
            else:
                again.add(flags, tag, link, note, number, body)
        again.flush()

    def _zero_spacer(self, start: int) -> None:
        """Zero the place where a cut operation may have begun, although it reads as
        blank."""
        blocks, block = self._log.blocks, self._log.head.block
        blocks.program(block, start, bytes(FIRST_PROGRAM))
        blocks.set_flag(block, start + SETTLED)

    def _replace_head(self) -> "Steps":
        """Copy the head up to its end, so that nothing torn ever stays in the log."""
        log = self._log
        blocks, head = log.blocks, log.head
        source = head.block
        counter = _expect(blocks.label(source), source).counter
        head.block = block = log.take()
        yield
        # Byte for byte, so that a damaged record is still reported as damage.
        for offset in range(HEADER_SIZE, head.end, PIECE):
            data = blocks.read(source, offset, min(PIECE, head.end - offset))
            blocks.program(block, offset, bytes(data))
        for _ in self._last_records(block):
            pass  # Reading them checks that marginal cells were copied as mounted.
        if self.start < 0:
            log.add(BEGIN | COMMIT, MARK, 0, 0, b"")
            head.flush()
        log.release(len(log.order) - 1)
        log.order.append(block)
        yield log.commit, block, log.keys[source], counter


def _expect(found: "T | None", block: int) -> "T":
    """Return `found`. If it is false, a second read differed from the mount's: raise.

    The `BlockFailed` makes the request queue mount the log again.
    """
    if not found:
        raise BlockFailed(block, OSError(EIO))
    return found
