"""Finds the log on a device, and rebuilds the index from it. Mounting never writes.

It runs at the start, and again after any failure that may have left RAM and flash
different.
"""

from perdure.flash.blocks import OpenBlock
from perdure.flash.damage import (
    check_label,
    judge_missing_blocks,
    refuse_filesystem,
    wide_damage,
)
from perdure.flash.layout import (
    BEGIN,
    BOOKKEEPING,
    COMMIT,
    CONFIRMED,
    EVENT,
    HEADER_SIZE,
    KIND_MASK,
    MARK,
    MORE,
    OVERHEAD,
    SECOND_COPY,
    SIZE_MASK,
    SPACER,
    SPACER_SIZE,
    STATE,
    VERSION,
    event_size,
)
from perdure.flash.log import Log
from perdure.flash.settling import Tail

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.flash.blocks import Blocks
    from perdure.flash.layout import BlockMap

# Stands for the number of a record that is lost, or for the tag of several.
_LOST = -1


def mount(blocks: "Blocks") -> "Log | None":
    """The log, or None if no block has a whole header."""
    # Sync what a crashed process has left, so that nothing read now can vanish later.
    blocks.sync()
    log = None
    # By block: the stamp of its follower, and where the follower's records start.
    followers = {}
    for block in range(blocks.count):
        label = blocks.label(block)
        if label:
            log = log or Log(blocks, label.store_id)
            check_label(label, block, log)
            log.stamps[block] = label.stamp
            log.keys[block] = label.key
            log.erases[block] = label.erases
            if HEADER_SIZE < label.follower_start < blocks.size:
                followers[block] = label.follower_stamp, label.follower_start
    if log is None:
        return None
    for block in (0, 1):
        if not log.stamps[block]:
            refuse_filesystem(blocks, block)
    log.stamp = max(log.stamps)
    while stamp := max(log.stamps):
        newest = list(log.stamps).index(stamp)
        label = blocks.label(newest)
        if label and (block_map := blocks.map(newest, label)):
            log.restated_ids = label.restated_ids
            loader = _Loader(log)
            loader.arrange_blocks(block_map, followers)
            if not log.broken:
                log.tail = Tail(log, newest)
                loader.check_end(log.tail, loader.scan_window(log.tail))
            return log
        log.stamps[newest] = 0
    return None


class _Loader:
    """Fills in a log that so far has only what its blocks' labels say."""

    def __init__(self, log: Log) -> None:
        self._log = log

    def arrange_blocks(
        self, block_map: "BlockMap", followers: "dict[int, tuple[int, int]]"
    ) -> None:
        """Put the blocks in order as the newest map says, and check that they agree."""
        log = self._log
        blocks, order = log.blocks, log.order
        log.horizon, head_key, hand, digest, log.unused, log.free, log.retired = (
            block_map
        )
        listed = log.free + log.retired
        outside = dict.fromkeys(listed)
        if len(outside) != len(listed) or not (
            max(listed + [0]) < log.unused <= blocks.count
        ):
            log.broken = wide_damage("its newest map of the blocks")
            return
        lost: "list[int]" = []
        for block in range(blocks.count):
            if block in outside and not log.erases[block]:
                # A power cut destroyed its label, so its erase count is estimated.
                log.erases[block] = sum(log.erases) // log.unused
            if block in outside or block >= log.unused:
                log.stamps[block] = 0
            else:
                (order if log.stamps[block] else lost).append(block)
        order.sort(key=lambda block: log.keys[block])
        log.hand = log.key_at(hand) if hand < len(order) else 0
        faults = blocks.faults
        for block, follower in zip(order, order[1:]):
            trailer = blocks.trailer(block)
            if trailer is None:
                trailer = 0, HEADER_SIZE
                for record in blocks.records(block, HEADER_SIZE, blocks.size):
                    trailer = 0, record.end
            log.run_counts[block], log.ends[block] = trailer
            stamp, start = followers.get(block, (0, 0))
            if stamp == log.stamps[follower]:
                log.starts[follower] = start
        window = [log.keys[block] for block in order[log.place_of(log.horizon) :]]
        whole = (
            len(window) == head_key - log.horizon + 1 > 0
            and window == list(range(log.horizon, head_key + 1))
            and not blocks.trailer(order[-1])
        )
        if lost or not whole or (log.digest() != digest and blocks.faults == faults):
            log.broken = judge_missing_blocks(lost, whole, log)
        # Lost blocks are retired, never erased, so that `perdure repair` can salvage
        # them.
        log.retired += lost + [block for block in log.free if block in blocks.worn]
        log.free = [block for block in log.free if block not in blocks.worn]
        while log.unused in blocks.worn:
            log.retired.append(log.unused)
            log.unused += 1
        log.published = len(log.free)

    def scan_window(self, tail: Tail) -> int:
        """Index the window's whole operations, and say in `tail` how the last one ends.

        Returns the place of the block where it does.
        """
        log = self._log
        blocks, order = log.blocks, log.order
        first = log.place_of(log.horizon)
        label: "Any" = blocks.label(order[first])
        counter = label.counter
        # The place, start and end of the last operation or spacer, and the next link.
        committed = first, HEADER_SIZE, HEADER_SIZE, counter
        spacer = None
        # What the operation under way will change, as `_apply` takes it.
        changes: "list[tuple[int, int, Any, int]]" = []
        intact = True
        flags = 0
        add_events = log.index.add_events
        for place in range(first, len(order)):
            block = order[place]
            key = log.keys[block]
            log.head = head = OpenBlock(blocks, block)
            faults = blocks.faults
            began = HEADER_SIZE
            stop = log.ends[block] or blocks.size
            for record in blocks.records(block, HEADER_SIZE, stop):
                within_item = flags & MORE
                offset, end, flags, tag, link, note, number, body = record
                if flags == SPACER:
                    last_place, _, last_end, link = committed
                    if last_place == place and last_end == offset:
                        if committed is not spacer:
                            tail.stored = key, offset
                        committed = spacer = place, offset, end, link
                        tail.flag = note
                    head.track(tag, offset, end)
                    continue
                missing = link - counter & 0xFF
                # Skipped bytes may be damaged spacers, which lose nothing. More than
                # that are records, even if 256 of them have left the counter unchanged.
                skipped = offset - head.end - 2 * SPACER_SIZE
                if missing or skipped > 0:
                    single = missing == 1 and skipped < SIZE_MASK
                    lost_tag = link >> 8 if single else _LOST
                    changes.append((lost_tag, _LOST, within_item, key))
                    intact = False
                if flags & BEGIN:
                    began = offset
                    # Each operation is stored before the next begins, so what is missing
                    # before a beginning is damage. After the last one, it is a torn write.
                    if changes or not intact:
                        self._apply(changes)
                        committed = place, -1, offset, link
                        intact = True
                counter = link + 1 & 0xFF
                head.track(tag, offset, end)
                if tag & KIND_MASK == EVENT:
                    # The usual operation is one record, and needs no `changes`.
                    if flags == BEGIN | COMMIT:
                        add_events(tag, number, len(body) + OVERHEAD)
                        committed = place, offset, end, tag << 8 | counter
                        continue
                    size = event_size(record)
                    if changes:
                        # One change serves a whole batch, which bounds the list.
                        last_tag, last_number, last_size, _ = changes[-1]
                        if last_tag == tag and last_number != _LOST:
                            changes.pop()
                            size += last_size
                    changes.append((tag, number, size, key))
                elif tag & KIND_MASK == STATE:
                    changes.append((tag, number, body, key))
                elif tag == MARK and log.horizon < number <= key:
                    log.horizon = number
                if flags & COMMIT and intact:
                    self._apply(changes)
                    committed = place, began, end, tag << 8 | counter
        place, tail.start, tail.end, log.link = committed
        tail.is_spacer = committed is spacer
        if not tail.is_spacer:
            tail.stored = log.key_at(place), tail.end
        whole = place == len(order) - 1 and tail.end == head.end
        tail.torn = not whole or faults != blocks.faults
        return place

    def _apply(self, changes: "list[tuple[int, int, Any, int]]") -> None:
        """Enter an operation in the index, and empty the list.

        A change's `detail` is the size of events, the body of a state, or whether a
        lost record was a later piece of an item.
        """
        index = self._log.index
        for tag, number, detail, key in changes:
            if tag == _LOST:
                self._log.broken = wide_damage()
            elif number != _LOST:
                if tag & BOOKKEEPING:
                    index.add_state(tag, number, detail, key)
                else:
                    index.add_events(tag, number, detail)
            elif tag & KIND_MASK == STATE:
                # An empty body is invalid, and so marks the id as damaged.
                index.add_state(tag, 0, b"", key)
            elif tag & KIND_MASK == EVENT and not detail:
                # The lost event had the next number: a write that skips any ends with a
                # state.
                index.add_events(tag, index.at(tag).highest + 1, 0)
        changes.clear()

    def check_end(self, tail: Tail, place: int) -> None:
        """Drop a torn write from the log in RAM, and check that no id has vanished.

        `place` is that of the block in which `tail` lies.
        """
        log = self._log
        blocks, order = log.blocks, log.order
        # The head is also replaced if it is worn or of version 1, or if the copies of
        # its header differ, since one more flipped bit could then destroy it.
        header = blocks.read(log.head.block, 0, HEADER_SIZE)
        doubled = header[:CONFIRMED] == header[SECOND_COPY:-1]
        if not doubled or header[4] != VERSION or log.head.block in blocks.worn:
            tail.torn = True
        if tail.torn:
            if place + 1 < len(order) and self._lost_before_head(place, tail.end) > 1:
                log.broken = wide_damage()
            while len(order) > place + 1:
                log.release(place + 1)
            block = order[place]
            log.ends[block] = 0
            log.head = head = OpenBlock(blocks, block)
            for record in blocks.records(block, HEADER_SIZE, tail.end):
                head.track(record.tag, record.offset, record.end)
            head.space -= tail.end - head.end
            head.end = tail.end
        entries = log.index.by_tag.values()
        if sum(1 for each in entries if each.name or each.damaged) < log.restated_ids:
            log.broken = wide_damage()

    def _lost_before_head(self, place: int, start: int) -> int:
        """How many records of a torn write are missing before its last block.

        A cut tears only the last block. What the others lack may have been acknowledged.
        """
        log = self._log
        counter = log.link
        for block in log.order[place:-1]:
            for record in log.blocks.records(block, start, log.ends[block]):
                counter += record.flags != SPACER
            start = HEADER_SIZE
        label = log.blocks.label(log.order[-1])
        return label.counter - counter & 0xFF if label else 0
