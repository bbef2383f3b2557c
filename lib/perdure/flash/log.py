"""The log: blocks in order of their keys, wherever on the chip they lie.

Records are only ever added to the last block, the head. Every other change is made in
a free block and takes effect with that block's header, whose map says which blocks
are free from then on. So the newest header alone says what the log consists of.

docs/flash-format.md explains keys, stamps, labels, runs, the horizon and spacers. A
`block` is a position on the chip, and a `place` is a position in `Log.order`.

A block that may be taken next always bears a label. One that has none was being written
when the power failed, and settling erases it.
"""

import struct
from array import array

from perdure.errors import JournalError
from perdure.flash.blocks import BlockFailed, OpenBlock
from perdure.flash.damage import MAX_RETIRED
from perdure.flash.index import Index
from perdure.flash.layout import (
    ANY_TAG,
    BEGIN,
    BOOKKEEPING,
    COMMIT,
    CONFIRMED,
    CONTINUED,
    EVENT,
    HEADER_SIZE,
    KIND_MASK,
    MARK,
    MORE,
    OVERHEAD,
    PIECE,
    SALT_MASK,
    SECOND_COPY,
    SNAPSHOT,
    SNAPSHOT_PREFIX,
    SNAPSHOT_PREFIX_SIZE,
    SPACE_TO_BEGIN,
    STATE,
    VERSION,
    BlockMap,
    Label,
    pack_label,
    pack_map,
    pack_record,
    pack_trailer,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from perdure.flash.blocks import Blocks
    from perdure.flash.layout import Item, Record
    from perdure.flash.requests import Steps
    from perdure.flash.settling import Tail

# An item's first piece holds at least this, which is all that precedes its details.
_SMALLEST_SPLIT = 272


class Log:
    head: OpenBlock

    def __init__(self, blocks: "Blocks", store_id: int) -> None:
        self.blocks = blocks
        self.store_id = store_id
        blocks.salt = store_id & SALT_MASK
        # What one block holds of records and their run index.
        self.usable = blocks.size - HEADER_SIZE - 12
        self.index = Index()

        # By block. Stamps and ends are 0 for blocks outside the log.
        zeros = bytes(2 * blocks.count)
        self.keys = array("I", zeros * 2)
        self.stamps = array("I", zeros * 2)
        self.erases = array("I", zeros * 2)
        self.ends = array("H", zeros)
        self.run_counts = array("H", zeros)
        # Live bytes plus one, or 0 until compaction has measured them.
        self.live = array("H", zeros)
        # Where reading starts, in a block whose first records have moved elsewhere.
        self.starts: "dict[int, int]" = {}

        self.order: "list[int]" = []
        self.free: "list[int]" = []
        self.retired: "list[int]" = []
        # How many of `free` the newest header names. Only those may be erased.
        self.published = 0
        # Blocks from here on have never been used.
        self.unused = 0
        # The stamp of the newest header.
        self.stamp = 0
        # Mounting reads the window: the blocks from this key on. They are not compacted.
        self.horizon = 0
        # How many ids there were when the horizon last moved. Mounting finds no fewer.
        self.restated_ids = 0
        # The key at which the search for dead records goes on, as in the clock algorithm.
        self.hand = 0
        # The last record's tag times 256, plus the next record's counter.
        self.link = 0
        # What mounting found at the end; None once that is settled and writes may begin.
        self.tail: "Tail | None" = None
        # The offset of an OPENED flag that must be set before the next record, or 0.
        self.unopened = 0
        # The error's text if damage makes the whole log untrustworthy, or else "".
        self.broken = ""
        # Whether garbage collection has failed, and nothing was written since.
        self.exhausted = False
        # Where the latest reads of events stopped, by tag.
        self.cursors: "dict[int, Any]" = {}

    def available(self) -> int:
        """The number of free and unused blocks."""
        return len(self.free) + self.blocks.count - self.unused

    def head_key(self) -> int:
        return self.keys[self.head.block]

    def position(self) -> "tuple[int, int]":
        """The key and offset at which the next record goes. It only ever rises."""
        return self.head_key(), self.head.end

    def ends_in_mark(self) -> bool:
        return self.link >> 8 == MARK

    def digest(self) -> int:
        """A checksum that changes if any block is replaced by an older copy of itself."""
        return sum(self.stamps) * 65537 + sum(self.ends) & 0xFFFFFFFF

    def place_of(self, key: int) -> int:
        """How many blocks of the log have a lower key."""
        low, high = 0, len(self.order)
        while low < high:
            middle = (low + high) // 2
            if self.key_at(middle) < key:
                low = middle + 1
            else:
                high = middle
        return low

    def key_at(self, place: int) -> int:
        return self.keys[self.order[place]]

    def forget_live_bytes(self) -> None:
        """Clear the cache of live bytes. Call it when records have been deleted."""
        self.live = array("H", bytes(2 * self.blocks.count))

    def runs(self, block: int, wanted: int = ANY_TAG) -> "list[tuple[int, int, int]]":
        """The tag, start and stop of a block's runs of records, or of those wanted."""
        first = self.starts.get(block, HEADER_SIZE)
        if block == self.head.block:
            tags, offsets, end = self.head.tags, self.head.offsets, self.head.end
        else:
            count, end = self.run_counts[block], self.ends[block]
            packed = count and self.blocks.run_index(block, count)
            if not packed:
                return [(ANY_TAG, first, end)]
            tags, offsets = packed
            if wanted != ANY_TAG and struct.pack("<H", wanted) not in tags:
                return []
            tags, offsets = array("H", tags), array("H", offsets)
        runs = []
        for at, tag in enumerate(tags):
            if tag == wanted or wanted == ANY_TAG:
                stop = min(offsets[at + 1], end) if at + 1 < len(tags) else end
                start = max(offsets[at], first)
                if start < stop:
                    runs.append((tag, start, stop))
        return runs

    def walk(
        self, tag: int, first: int, stop: int = 0, offset: int = 0
    ) -> "Iterator[tuple[int, Record]]":
        """A tag's records with their places, from `offset` in the place `first`.

        It ends before the place `stop`, or else with the log.
        """
        for place in range(first, stop or len(self.order)):
            block = self.order[place]
            for _, start, end in self.runs(block, tag):
                if end > offset:
                    for record in self.blocks.records(block, max(start, offset), end):
                        if record.tag == tag:
                            yield place, record
            offset = 0

    def locate(self, tag: int, number: int, near_key: int = -1) -> int:
        """The place from which to walk for the item with this number, or the next.

        A tag's numbers rise along the log, so this bisects. It reads no run index twice.
        """
        low, high = -1, len(self.order)
        later = high
        middle = max(self.place_of(near_key + 1) - 1, 0) if near_key >= 0 else high // 2
        while high - low > 1:
            high, stop = middle, high
            for place, record in self.walk(tag, middle, stop):
                if record.number + bool(record.flags & CONTINUED) > number:
                    later = place
                elif record.number == number or near_key >= 0:
                    return place
                else:
                    low, high = place, stop
                break
            near_key = -1
            middle = (low + high) // 2
        return later if low < 0 else low

    def items(
        self, tag: int, first: int, offset: int = 0
    ) -> "Iterator[tuple[int, int, bytes, bool, int, int]]":
        """Like `walk`, with pieces joined.

        Yields an item's number, note and body, whether it has all its pieces, and the
        place and offset at which it ends.
        """
        number = note = pieces = 0
        body: "Any" = None
        for place, record in self.walk(tag, first, 0, offset):
            _, end, flags, _, _, its_note, its_number, piece = record
            if flags & CONTINUED and (its_number, its_note) == (number, pieces):
                body += piece
                pieces += 1
            else:
                if pieces:
                    yield number, note, bytes(body), False, place, end
                    pieces = 0
                if flags & CONTINUED:
                    continue
                number, note, pieces = its_number, its_note, 1
                body = bytearray(piece) if flags & MORE else piece
            if not flags & MORE:
                pieces = 0
                body = bytes(body)
                yield number, note, body, True, place, end
        if pieces:
            yield number, note, bytes(body), False, place, end

    def snapshot_parts(
        self, tag: int, serial: int, near_key: int
    ) -> "tuple[int, int, bytes, bytes] | None":
        """A snapshot's number, timestamp, extra metadata and data; None if any is lost."""
        tag |= SNAPSHOT
        place = self.locate(tag, serial, near_key)
        for found, _, body, whole, _, _ in self.items(tag, place):
            if found == serial and whole and len(body) >= SNAPSHOT_PREFIX_SIZE:
                number, timestamp, length = struct.unpack_from(SNAPSHOT_PREFIX, body)
                # Bounded, since a board cannot slice by a long int.
                end = SNAPSHOT_PREFIX_SIZE + min(length, len(body))
                return number, timestamp, body[SNAPSHOT_PREFIX_SIZE:end], body[end:]
            if found >= serial:
                break
        return None

    def add(self, flags: int, tag: int, note: int, number: int, body: bytes) -> None:
        """Add one record to the head, linked to the one before."""
        self.head.begins |= bool(flags & BEGIN)
        self.head.add(flags, tag, self.link, note, number, body)
        self.link = tag << 8 | self.link + 1 & 0xFF

    def append_small(self, events: "list[Item]") -> None:
        """Store one id's events, which fit the head. The caller updates the index."""
        head, link = self.head, self.link
        seed = self.blocks.salt + head.end
        flags, last = BEGIN, events[-1].number
        data = b""
        for tag, number, note, body in events:
            if number == last:
                flags |= COMMIT
            data += pack_record(flags, tag, link, note, number, body, seed + len(data))
            flags, link = 0, tag << 8 | link + 1 & 0xFF
        self.blocks.program(head.block, head.end, data, True)
        self.blocks.sync()
        self.link = link
        head.track(tag, head.end, head.end + len(data))

    def append(self, items: "list[Item]") -> "Steps":
        """Store items as one operation, and index them. The caller has made room."""
        if self.unopened:
            self.blocks.set_flag(self.head.block, self.unopened)
            self.unopened = 0
        flags = BEGIN
        keys = []
        for at, (tag, number, note, body) in enumerate(items):
            done = pieces = 0
            while not pieces or done < len(body):
                space = self.head.space - OVERHEAD - 4 * bool(number >> 32)
                size = len(body) - done
                if not tag & BOOKKEEPING:
                    size = min(size, PIECE, max(space, _SMALLEST_SPLIT))
                if size > space or flags == BEGIN and self.head.space < SPACE_TO_BEGIN:
                    self.head.flush()
                    yield self.open_head()
                    continue
                piece = body[done : done + size]
                done += size
                if done < len(body):
                    flags |= MORE
                elif at == len(items) - 1:
                    flags |= COMMIT
                self.add(flags, tag, pieces or note, number, piece)
                flags = CONTINUED if flags & MORE else 0
                pieces += 1
            keys.append(self.head_key())
        self.head.flush()
        self.blocks.sync()
        for key, (tag, number, _, body) in zip(keys, items):
            if tag & KIND_MASK == EVENT:
                self.index.add_events(tag, number, len(body) + OVERHEAD)
            elif tag & KIND_MASK == STATE:
                self.index.add_state(tag, number, body, key)

    def open_head(self) -> "Steps":
        """Make a free block the head, and seal the old one."""
        block = self.take()
        yield
        old = self.head
        self.ends[old.block] = old.end
        self.head = OpenBlock(self.blocks, block)
        self.order.append(block)
        yield self.commit, block, self.keys[old.block] + 1, self.link & 0xFF
        # Sealed only now, so that a sealed block proves that it has a successor.
        try:
            old.seal()
            self.run_counts[old.block] = len(old.tags)
        except BlockFailed as failure:
            if not failure.error:
                self.blocks.worn.append(old.block)

    def take(self, choose: "Any" = min) -> int:
        """Erase the least (or with `max` the most) worn free block, and return it.

        The caller then yields, so that one poll does at most one erase.
        """
        unused = self.unused < self.blocks.count
        if len(self.retired) > MAX_RETIRED or not (self.published or unused):
            # The whole device may have been at fault, so forget which blocks failed.
            self.blocks.worn.clear()
            raise JournalError(
                "the flash is worn out: %d blocks are bad, and none can replace "
                "them. What is stored can still be read." % len(self.retired)
            )
        # Never-used blocks are taken first, as long as the map has the slots to list them
        # as free after a power cut in a write of several blocks.
        if self.published and not (unused and len(self.free + self.retired) <= 18):
            block: int = choose(
                self.free[: self.published], key=lambda at: self.erases[at]
            )
            self.free.remove(block)
            self.published -= 1
        else:
            block = self.unused
            self.unused += 1
            self.label_as_free(self.unused)
        self.erase(block)
        return block

    def erase(self, block: int) -> None:
        self.blocks.erase(block)
        self.erases[block] += 1
        self.run_counts[block] = self.live[block] = 0

    def label_as_free(self, block: int) -> None:
        if block < self.blocks.count:
            self.keys[block] = 0
            try:
                self.blocks.program(block, 0, self.label(block, 0, -1))
            except BlockFailed:
                pass  # Without a label, it only gets erased at each mount.

    def release(self, place: int) -> None:
        """Take a block out of the log. It is free once the next header says so."""
        block = self.order.pop(place)
        self.stamps[block] = self.ends[block] = 0
        self.starts.pop(block, 0)
        self.cursors.clear()
        (self.retired if block in self.blocks.worn else self.free).append(block)

    def commit(self, block: int, key: int, counter: int, follower: int = -1) -> None:
        """Write a header in `block`, which commits the list of blocks that is in RAM."""
        self.stamp += 1
        self.stamps[block] = self.stamp
        self.keys[block] = key
        block_map = BlockMap(
            self.horizon,
            self.key_at(-1),
            self.place_of(self.hand),
            self.digest(),
            self.unused,
            self.free,
            self.retired,
        )
        copy = self.label(block, counter, follower)
        copy += pack_map(block_map, self.blocks.fingerprint(block), self.stamp)
        self.blocks.sync()
        self.blocks.program(block, 0, copy + b"\xff" + copy)
        self.blocks.sync()
        self.published = len(self.free)
        self.confirm(block)

    def confirm(self, block: int) -> None:
        """Flag the newest header as fully programmed, so that more may build on it."""
        blocks = self.blocks
        if block == self.order[-1]:
            # Heads that this one replaces are sealed as empty, so that none is mistaken
            # for the head if this header is lost.
            empty = pack_trailer(0, HEADER_SIZE, blocks.salt)
            for old in self.free[: self.published] + self.retired:
                if self.keys[block] <= self.keys[old] and self.erases[old]:
                    found = blocks.read(old, blocks.size - 8, 8)
                    if all(has & needs == needs for has, needs in zip(found, empty)):
                        try:
                            blocks.program(old, blocks.size - 8, empty)
                        except BlockFailed:
                            pass  # It holds nothing, and is tested before its next use.
        blocks.set_flag(block, CONFIRMED)
        blocks.set_flag(block, SECOND_COPY + CONFIRMED)
        blocks.sync()

    def label(self, block: int, counter: int, follower: int) -> bytes:
        """`follower` is the next block of the log, or -1."""
        follower_start = self.starts.get(follower, 0)
        label = Label(
            VERSION,
            len(bin(self.blocks.size)) - 3,
            block,
            self.blocks.count,
            counter,
            self.store_id,
            self.stamps[block],
            self.keys[block],
            self.erases[block],
            follower_start and self.stamps[follower],
            follower_start,
            self.stamps[block] and self.restated_ids,
        )
        return pack_label(label)
