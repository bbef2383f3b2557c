"""Finds the log on a device, and each id's state in it. Mounting never writes."""

import gc

from perdure.flash.blocks import Blocks, Filling
from perdure.flash.damage import account_for_blocks, misfit, record_lost, retire_worn
from perdure.flash.layout import (
    BEGIN,
    COMMIT,
    CONFIRMED,
    CONTINUED,
    EVENT,
    MARK,
    MORE,
    OVERHEAD,
    SPACER,
    SPACER_SIZE,
    START,
    STATE,
    VERSION,
)
from perdure.flash.log import WIDE_DAMAGE, Log
from perdure.flash.settling import Tail
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WHOLE = BEGIN | COMMIT


def open_log(device: "Any", program_size: int, store_id: int) -> Log:
    """Mount the log, which is first made if the device is blank."""
    if not 0 <= store_id <= 0xFFFFFFFF:
        raise ValueError("store_id must fit 32 bits, unlike %r" % store_id)
    blocks = _checked_geometry(device, program_size)
    # `boot()` collects often, to keep modules together. Mounting makes much garbage
    # and keeps little, and would spend most of its time on those collections.
    threshold = getattr(gc, "threshold", lambda *amount: -1)
    before = threshold()
    try:
        threshold(8 * before)
        log = mount(blocks)
    finally:
        threshold(before)
    if log is None:
        from perdure.flash.formatting import format_region

        log = format_region(blocks, store_id)
    return log


def _checked_geometry(device: "Any", program_size: int) -> Blocks:
    size = device.ioctl(5, 0) or 512
    if size & size - 1 or size > 65_536 or program_size < 1 or size % program_size:
        raise ValueError(
            "a block must be a power of two up to 65,536 bytes and a multiple of "
            "program_size, unlike %d and %d" % (size, program_size)
        )
    if size < 4096:
        from perdure.flash.small_blocks import GroupedBlocks

        device = GroupedBlocks(device, size)
    blocks = Blocks(device, program_size)
    if not 6 <= blocks.count <= 65_535:
        raise JournalError(
            "a journal needs 6 to 65,535 blocks of %d bytes, and the region has %d"
            % (blocks.size, blocks.count)
        )
    return blocks


def mount(blocks: Blocks) -> "Log | None":
    """The log, or None if no block has a whole header."""
    # What a crashed process left unsynced must not vanish after we have shown it.
    blocks.sync()
    log = None
    skips = {}
    for block in range(blocks.count):
        label = blocks.label(block)
        if label is None:
            continue
        _, version, bits, position, count, _, store_id, stamp, key, erases = label[:10]
        log = log or Log(blocks, store_id)
        found = version, 1 << bits, position, count, store_id
        expected = VERSION, blocks.size, block, blocks.count, log.store_id
        if found[1:] != expected[1:] or not 1 <= version <= VERSION:
            raise misfit(found, expected)
        log.stamps[block], log.keys[block], log.erases[block] = stamp, key, erases
        if START < label[11] < blocks.size:
            skips[block] = label[10:12]
    if log is None:
        return None
    for block in (0, 1):
        if not log.stamps[block]:
            _refuse_filesystem(bytes(blocks.read(block, 0, 88)))
    log.stamp = max(log.stamps)
    while True:
        stamp = max(log.stamps)
        if not stamp:
            return None
        block = list(log.stamps).index(stamp)
        label = blocks.label(block)
        newest = label and blocks.map(block, label)
        if newest:
            break
        log.stamps[block] = 0
    log.restated_ids = label[12]
    _arrange(log, newest, skips)
    if log.broken:
        return log
    log.tail = tail = Tail(block)
    index = _scan(log, tail)
    # Nothing more is entrusted to a header that one flipped bit could destroy.
    header = blocks.read(log.head.block, 0, START)
    doubled = header[:CONFIRMED] == header[START // 2 : -1]
    if not doubled or header[4] != VERSION or log.head.block in blocks.worn:
        tail.torn = True
    if tail.torn:
        _cut_back(log, index, tail.end)
    streams = log.streams.by_tag.values()
    if sum(1 for each in streams if each.name or each.damaged) < log.restated_ids:
        log.broken = WIDE_DAMAGE % "several of its newest records"
    return log


def _refuse_filesystem(start: bytes) -> None:
    """Formatting a filesystem leaves most headers of an older journal standing.

    No record lies where these signatures do, and no torn "P" is a FAT's jump.
    """
    if b"littlefs" in (start[8:16], start[40:48]) or (
        start[0] in (0xE9, 0xEB) and b"FAT" in (start[54:57], start[82:85])
    ):
        raise JournalError(
            "the region holds a filesystem, made over an older journal. It is left "
            "untouched: erase it, or run `perdure repair` to salvage the journal."
        )


def _arrange(log: Log, newest: "Any", skips: "dict[int, Any]") -> None:
    """Put the blocks in order as the newest map says, and check that they agree."""
    blocks = log.blocks
    log.horizon, head_key, hand, digest, log.unused, free, retired = newest[:7]
    log.free = list(newest[7 : 7 + free])
    log.retired = list(newest[7 + free : 7 + free + retired])
    outside = dict.fromkeys(log.free + log.retired)
    if len(outside) != free + retired or not (
        max(outside or (0,)) < log.unused <= blocks.count
    ):
        log.broken = WIDE_DAMAGE % "its newest map of the blocks"
        return
    lost: "list[int]" = []
    for block in range(blocks.count):
        if block in outside and not log.erases[block]:
            # A cut took its label, and its erase count with it.
            log.erases[block] = sum(log.erases) // log.unused
        if block in outside or block >= log.unused:
            log.stamps[block] = 0
        else:
            (log.order if log.stamps[block] else lost).append(block)
    order, keys = log.order, log.keys
    order.sort(key=lambda block: keys[block])
    log.hand = keys[order[hand]] if hand < len(order) else 0
    faults = blocks.faults
    for index, block in enumerate(order[:-1]):
        trailer = blocks.trailer(block)
        if trailer is None:
            trailer = 0, START
            for record in blocks.records(block, START, blocks.size):
                trailer = 0, record[1]
        log.run_counts[block], log.ends[block] = trailer
        if block in skips and skips[block][0] == log.stamps[order[index + 1]]:
            log.starts[order[index + 1]] = skips[block][1]
    window = [keys[block] for block in order[log.index_of(log.horizon) :]]
    whole = (
        len(window) == head_key - log.horizon + 1 > 0
        and window == list(range(log.horizon, head_key + 1))
        and not blocks.trailer(order[-1])
    )
    if lost or not whole or (log.digest() != digest and blocks.faults == faults):
        account_for_blocks(log, lost, whole)
    retire_worn(log)
    log.published = len(log.free)


def _scan(log: Log, tail: Tail) -> int:
    """Apply the window's whole operations, and say in `tail` how the last one ends.

    Returns the place in `order` of the block where it does.
    """
    blocks, order = log.blocks, log.order
    first = log.index_of(log.horizon)
    counter = blocks.label(order[first])[5]
    # The block, start and end of the last operation or spacer, and the next link.
    committed = stored = first, START, START, counter
    changes: "list[Any]" = []
    intact = True
    flags = 0
    spacer = None
    add_events = log.streams.add_events
    for index in range(first, len(order)):
        block = order[index]
        key = log.keys[block]
        log.head = head = Filling(blocks, block)
        faults = blocks.faults
        began = START
        for record in blocks.records(block, START, log.ends[block] or blocks.size):
            in_item = flags & MORE
            offset, end, flags, tag, link, note, number, body = record
            if flags == SPACER:
                if committed[0] == index and committed[2] == offset:
                    stored = stored if committed is spacer else committed
                    committed = spacer = index, offset, end, committed[3]
                    tail.flag = note
                head.note(tag, offset, end)
                continue
            missing = link - counter & 0xFF
            # A damaged spacer loses nothing, but 256 records that are missing do.
            skipped = offset - head.end - 2 * SPACER_SIZE
            if missing or skipped > 0:
                single = missing == 1 and skipped < 0x3FF
                changes.append((link >> 8 if single else -1, -1, in_item, key))
                intact = False
            if flags & BEGIN:
                began = offset
                # Each operation is stored before the next begins, so what is missing
                # before a beginning is damage. After the last one, it is a torn write.
                if changes or not intact:
                    _apply(log, changes)
                    committed = index, -1, offset, link
                    intact = True
            counter = link + 1 & 0xFF
            head.note(tag, offset, end)
            if tag & 3 == EVENT:
                size = len(body) + (0 if flags & CONTINUED else OVERHEAD)
                if flags == _WHOLE:  # The usual record, which needs no list.
                    add_events(tag, number, size)
                    committed = index, offset, end, tag << 8 | counter
                    continue
                if changes and changes[-1][0] == tag and changes[-1][1] >= 0:
                    size += changes.pop()[2]
                changes.append((tag, number, size, key))
            elif tag & 3 == STATE:
                changes.append((tag, number, body, key))
            elif tag == MARK and log.horizon < number <= key:
                log.horizon = number
            if flags & COMMIT and intact:
                _apply(log, changes)
                committed = index, began, end, tag << 8 | counter
    index, tail.start, tail.end, log.link = committed
    tail.is_spacer = committed is spacer
    tail.stored = log.keys[order[index]], stored[2] if tail.is_spacer else tail.end
    whole = index == len(order) - 1 and tail.end == head.end
    tail.torn = not whole or faults != blocks.faults
    return index


def _cut_back(log: Log, index: int, end: int) -> None:
    """Let the log end at `end` in `order[index]`, in RAM for now."""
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


def _lost_before_last_block(log: Log, index: int, start: int) -> int:
    """A cut tears only the last block. What the others lack may have been acknowledged."""
    counter = log.link
    for block in log.order[index:-1]:
        for record in log.blocks.records(block, start, log.ends[block]):
            counter += record[2] != SPACER
        start = START
    label = log.blocks.label(log.order[-1])
    return label[5] - counter & 0xFF if label else 0


def _apply(log: Log, changes: "list[Any]") -> None:
    for tag, number, detail, key in changes:
        if number < 0:
            record_lost(log, tag, detail, key)
        elif tag & STATE:
            log.streams.add_state(tag, number, detail, key)
        else:
            log.streams.add_events(tag, number, detail)
    changes.clear()
