"""Makes what a mount has read stay so, before anybody is told of it.

A power cut can leave cells marginal: they read as 0 at one boot and as 1 at the next,
so an operation that was cut may look whole, torn or never begun. Programming a cell
makes it a firm 0, and erasing a firm 1. So what counts is programmed again, and what
does not is erased or zeroed. docs/flash-format.md says why each step may itself be cut.
"""

from perdure.flash.blocks import EIO, BlockFailed, Filling
from perdure.flash.layout import (
    BEGIN,
    BEGUN,
    COMMIT,
    FIRST_PROGRAM,
    LABEL_SIZE,
    MAP_SIZE,
    MARK,
    OPENED,
    PIECE,
    SETTLED,
    SPACE_TO_BEGIN,
    SPACER,
    SPACER_SIZE,
    START,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from perdure.flash.layout import Record, Steps
    from perdure.flash.log import Log


class Tail:
    """How a mount found the log's end. `newest` is the block with the newest header."""

    # The last operation or spacer, as far as it lies in the head.
    # `start` is -1 if it is damaged, and only a torn write shows that it was whole.
    start = end = 0
    # The position after the last operation.
    stored = 0, 0
    is_spacer = False
    # The last flag that is set in that spacer.
    flag = 0
    # Whether the head must be replaced by a copy.
    torn = False
    # Why settling has failed, if it has. The log can then only be read.
    error: "Exception | None" = None

    def __init__(self, newest: int) -> None:
        self.newest = newest


def settle(log: "Log", tail: Tail) -> "Steps":
    blocks, head = log.blocks, log.head
    label = _steady(blocks.label(tail.newest), tail.newest)
    # The spacer's flag proves that the last boot settled, and wrote no record.
    at_rest = tail.is_spacer and tail.flag == SETTLED and not tail.torn
    if label[1] == 1 or not blocks.is_confirmed(tail.newest):
        yield _adopt, log, tail.newest, label
    elif not at_rest:
        yield log.confirm, tail.newest
    yield _erase_abandoned_blocks(log, label[7])
    log.unopened = tail.is_spacer and tail.start + OPENED
    if tail.torn:
        yield _replace_head(log, tail)
    elif tail.is_spacer and tail.flag != OPENED:
        if not at_rest:
            _zero(log, tail.start)
    else:
        yield _program_again, log, tail
        if head.space >= SPACE_TO_BEGIN:
            start = head.end
            blocks.set_flag(head.block, start + BEGUN)
            _zero(log, start)
            head.note(MARK, start, start + SPACER_SIZE)
            log.unopened = start + OPENED
    blocks.sync()
    log.tail = None


def _steady(found: "Any", block: int) -> "Any":
    """`found`, unless a second reading differs from the mount's. That takes another."""
    if not found:
        raise BlockFailed(block, OSError(EIO))
    return found


def _adopt(log: "Log", block: int, label: "Any") -> None:
    """Make a header firm that may have been cut, and a body that an erase has touched."""
    blocks, old = log.blocks, label[1] == 1
    first = _steady(blocks.header_part(block, 0, LABEL_SIZE, 0), block)
    second = blocks.header_part(block, LABEL_SIZE, MAP_SIZE + old, label[7])
    for offset in 0, START // 2:
        blocks.program_blindly(block, offset, first + _steady(second, block))
    if not old:
        _steady(blocks.fingerprint(block, program_again=True) == second[-7:-4], block)
        log.confirm(block)


def _erase_abandoned_blocks(log: "Log", newest_stamp: int) -> "Steps":
    """They may hold a header that does not count now, and would at a later boot."""
    candidates = log.free[: log.published]
    if log.unused < log.blocks.count:
        candidates.append(log.unused)
    for block in candidates:
        label = log.blocks.label(block)
        if not label or label[7] >= newest_stamp:
            log.erase(block)
            log.label_as_free(block)
            yield


def _last_records(log: "Log", block: int, tail: Tail) -> "Iterator[Record]":
    at = tail.end if tail.start < 0 else tail.start
    for record in log.blocks.records(block, at, tail.end):
        _steady(record[0] == at, block)
        at = record[1]
        yield record
    _steady(at == tail.end, block)


def _program_again(log: "Log", tail: Tail) -> None:
    """From bytes that were just checked, since each reading may differ."""
    block = log.head.block
    again = Filling(log.blocks, block)
    again.end = tail.start
    for record in _last_records(log, block, tail):
        offset, _, flags, tag, link, note, number, body = record
        if flags == SPACER:
            log.blocks.set_flag(block, offset + OPENED)
        else:
            again.add(flags, tag, link, note, number, body)
    again.flush()


def _zero(log: "Log", start: int) -> None:
    """Blot out the first program of an operation, which may be there unseen."""
    log.blocks.program(log.head.block, start, bytes(FIRST_PROGRAM))
    log.blocks.set_flag(log.head.block, start + SETTLED)


def _replace_head(log: "Log", tail: Tail) -> "Steps":
    """Copy the head up to its end, so that nothing torn ever stays in the log."""
    blocks, head = log.blocks, log.head
    source = head.block
    counter = _steady(blocks.label(source), source)[5]
    head.block = block = log.take()
    yield
    # Byte for byte: a damaged record must stay as evidence of itself.
    for offset in range(START, head.end, PIECE):
        data = blocks.read(source, offset, min(PIECE, head.end - offset))
        blocks.program(block, offset, bytes(data))
    for _ in _last_records(log, block, tail):
        pass
    if tail.start < 0:
        log.add(BEGIN | COMMIT, MARK, 0, 0, b"")
        head.flush()
    log.release(len(log.order) - 1)
    log.order.append(block)
    yield log.commit, block, log.keys[source], counter
