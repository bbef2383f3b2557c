"""The log: blocks in order of their keys, wherever on the chip they lie.

Records are only ever added to the last block, the head. Every other change is made in
a free block and takes effect with that block's header, whose map says which blocks
are free from then on. So the newest header alone says what the log consists of.

A block that may be taken next always bears a label. One that has none was being written
when the power failed, and `settling` erases it.
"""

import struct
from array import array

from perdure.flash.blocks import BlockFailed, Filling
from perdure.flash.layout import (
    BEGIN,
    COMMIT,
    CONFIRMED,
    CONTINUED,
    EVENT,
    MORE,
    OVERHEAD,
    PIECE,
    SPACE_TO_BEGIN,
    START,
    STATE,
    pack_label,
    pack_map,
    pack_record,
    pack_trailer,
)
from perdure.flash.streams import Streams
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from perdure.flash.blocks import Blocks
    from perdure.flash.layout import Item, Record, Steps
    from perdure.flash.settling import Tail

MAX_RETIRED = 20
WIDE_DAMAGE = (
    "the flash is damaged in %s, so no id can be trusted. Run `perdure repair`."
)
# Stands for every tag, in a block whose index is missing or damaged.
ANY_TAG = -1
# An item's first piece holds at least this, which is all that precedes its details.
_SMALLEST_SPLIT = 272


class Log:
    head: Filling

    def __init__(self, blocks: "Blocks", store_id: int) -> None:
        self.blocks = blocks
        self.store_id = store_id
        blocks.salt = store_id & 0x1FFFFFFF
        self.usable = blocks.size - START - 12
        self.streams = Streams()

        # By position on the chip. Stamps and ends are 0 for blocks outside the log.
        zeros = bytes(2 * blocks.count)
        self.keys = array("I", zeros * 2)
        self.stamps = array("I", zeros * 2)
        self.erases = array("I", zeros * 2)
        self.ends = array("H", zeros)
        self.run_counts = array("H", zeros)
        # Live bytes plus one, once measured.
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
        self.stamp = 0
        # Mounting reads from the block with this key on. Those stay as written.
        self.horizon = 0
        # How many ids there were when it last moved. Mounting must find no fewer.
        self.restated_ids = 0
        # The key at which the search for dead records goes on.
        self.hand = 0
        # The last record's tag times 256, plus the next record's counter.
        self.link = 0
        # What mounting found, for `settling`; None once the log may be written.
        self.tail: "Tail | None" = None
        # The offset of the spacer's flag that must be set before the next record.
        self.unopened = 0
        # Why nothing can be trusted, if the damage is that wide.
        self.broken = ""
        # Whether making room has failed, and nothing was written since.
        self.exhausted = False
        # Where the latest replays stopped, by tag.
        self.cursors: "dict[int, Any]" = {}

    def available(self) -> int:
        return len(self.free) + self.blocks.count - self.unused

    def position(self) -> "tuple[int, int]":
        return self.keys[self.head.block], self.head.end

    def digest(self) -> int:
        """Differs if any block is replaced by an older copy of itself."""
        return sum(self.stamps) * 65537 + sum(self.ends) & 0xFFFFFFFF

    def index_of(self, key: int) -> int:
        """How many blocks of the log have a lower key."""
        low, high = 0, len(self.order)
        while low < high:
            middle = (low + high) // 2
            if self.keys[self.order[middle]] < key:
                low = middle + 1
            else:
                high = middle
        return low

    def forget_measurements(self) -> None:
        self.live = array("H", bytes(2 * self.blocks.count))

    def runs(self, block: int, wanted: int = ANY_TAG) -> "list[tuple[int, int, int]]":
        """The tag, start and stop of a block's runs of records, or of those wanted."""
        first = self.starts.get(block, START)
        if block == self.head.block:
            tags, offsets, end = self.head.tags, self.head.offsets, self.head.end
        else:
            count, end = self.run_counts[block], self.ends[block]
            index = self.blocks.index(block, count) if count else None
            if not index:
                return [(ANY_TAG, first, end)]
            if wanted != ANY_TAG and struct.pack("<H", wanted) not in index[0]:
                return []
            tags, offsets = array("H", index[0]), array("H", index[1])
        runs = []
        for at, tag in enumerate(tags):
            if tag == wanted or wanted == ANY_TAG:
                stop = min(offsets[at + 1], end) if at + 1 < len(tags) else end
                start = max(offsets[at], first)
                if start < stop:
                    runs.append((tag, start, stop))
        return runs

    def walk(
        self, tag: int, first: int, stop: int, offset: int = 0
    ) -> "Iterator[tuple[int, Record]]":
        """A tag's records in `order[first:stop]`, each after its block's index."""
        for index in range(first, stop):
            block = self.order[index]
            for _, start, end in self.runs(block, tag):
                if end > offset:
                    for record in self.blocks.records(block, max(start, offset), end):
                        if record[3] == tag:
                            yield index, record
            offset = 0

    def locate(self, tag: int, number: int, near_key: int = -1) -> int:
        """Where in `order` to start walking for the item with this number or the next.

        A tag's numbers rise along the log, so this bisects. It reads no index twice.
        """
        low, high = -1, len(self.order)
        later = high
        middle = max(self.index_of(near_key + 1) - 1, 0) if near_key >= 0 else high // 2
        while high - low > 1:
            high, stop = middle, high
            for index, record in self.walk(tag, middle, stop):
                if record[6] + bool(record[2] & CONTINUED) > number:
                    later = index
                elif record[6] == number or near_key >= 0:
                    return index
                else:
                    low, high = index, stop
                break
            near_key = -1
            middle = (low + high) // 2
        return later if low < 0 else low

    def items(self, tag: int, first: int, start: int = 0) -> "Iterator[Any]":
        """A tag's items as (number, note, body, whole, index, end), pieces joined."""
        number = note = pieces = 0
        body: "Any" = None
        for index, record in self.walk(tag, first, len(self.order), start):
            _, end, flags, _, _, its_note, its_number, piece = record
            if flags & CONTINUED and (its_number, its_note) == (number, pieces):
                body += piece
                pieces += 1
            else:
                if pieces:
                    yield number, note, bytes(body), False, index, end
                    pieces = 0
                if flags & CONTINUED:
                    continue
                number, note, pieces = its_number, its_note, 1
                body = bytearray(piece) if flags & MORE else piece
            if not flags & MORE:
                pieces = 0
                body = bytes(body)
                yield number, note, body, True, index, end
        if pieces:
            yield number, note, bytes(body), False, index, end

    def add(self, flags: int, tag: int, note: int, number: int, body: bytes) -> None:
        self.head.beginning |= bool(flags & BEGIN)
        self.head.add(flags, tag, self.link, note, number, body)
        self.link = tag << 8 | self.link + 1 & 0xFF

    def append_small(self, events: "list[Item]") -> None:
        """Program one id's events, which fit the head. The caller counts them in."""
        head, link = self.head, self.link
        seed = self.blocks.salt + head.end
        flags, last = BEGIN, events[-1][1]
        data = b""
        for tag, number, note, body in events:
            if number == last:
                flags |= COMMIT
            data += pack_record(flags, tag, link, note, number, body, seed + len(data))
            flags, link = 0, tag << 8 | link + 1 & 0xFF
        self.blocks.program(head.block, head.end, data, True)
        self.blocks.sync()
        self.link = link
        head.note(tag, head.end, head.end + len(data))

    def append(self, items: "list[Item]") -> "Steps":
        """Store items as one operation. The caller has made room."""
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
                if not tag & STATE:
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
            keys.append(self.keys[self.head.block])
        self.head.flush()
        self.blocks.sync()
        for key, (tag, number, _, body) in zip(keys, items):
            if tag & 3 == EVENT:
                self.streams.add_events(tag, number, len(body) + OVERHEAD)
            elif tag & 3 == STATE:
                self.streams.add_state(tag, number, body, key)

    def open_head(self) -> "Steps":
        block = self.take()
        yield
        old = self.head
        self.ends[old.block] = old.end
        self.head = Filling(self.blocks, block)
        self.order.append(block)
        yield self.commit, block, self.keys[old.block] + 1, self.link & 0xFF
        # Sealed only now, so that a sealed block proves that it has a successor.
        try:
            old.seal()
            self.run_counts[old.block] = len(old.tags)
        except BlockFailed as failure:
            if not failure.args[1]:
                self.blocks.worn.append(old.block)

    def take(self, choose: "Any" = min) -> int:
        """Erase the least (or most) worn free block. The caller then yields."""
        unused = self.unused < self.blocks.count
        if len(self.retired) > MAX_RETIRED or not (self.published or unused):
            # If the device was at fault and recovers, they get another chance.
            self.blocks.worn.clear()
            raise JournalError(
                "the flash is worn out: %d blocks have failed, and none can replace "
                "them. What is stored can still be read." % len(self.retired)
            )
        # Unused ones go first, while the map has slots for a cut write to return them.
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

    def release(self, index: int) -> None:
        """Take a block out of the log. It is free once the next header says so."""
        block = self.order.pop(index)
        self.stamps[block] = self.ends[block] = 0
        self.starts.pop(block, 0)
        self.cursors.clear()
        (self.retired if block in self.blocks.worn else self.free).append(block)

    def commit(self, block: int, key: int, counter: int, follower: int = -1) -> None:
        """Write the header that makes the log what RAM says that it is."""
        self.stamp += 1
        self.stamps[block] = self.stamp
        self.keys[block] = key
        order = self.order
        numbers = (
            self.horizon,
            self.keys[order[-1]] - self.horizon,
            self.index_of(self.hand),
            self.digest(),
            self.unused,
        )
        fingerprint = self.blocks.fingerprint(block)
        its_map = pack_map(numbers, self.free, self.retired, fingerprint, self.stamp)
        self.blocks.sync()
        self.program_header(block, self.label(block, counter, follower) + its_map)
        self.blocks.sync()
        self.published = len(self.free)
        self.confirm(block)

    def program_header(self, block: int, copy: bytes) -> None:
        self.blocks.program(block, 0, copy + b"\xff" + copy)

    def confirm(self, block: int) -> None:
        """Say that the newest header is firm, so that more may be built on it."""
        if block == self.order[-1]:
            self._seal_replaced_heads(self.keys[block])
        for offset in CONFIRMED, START // 2 + CONFIRMED:
            self.blocks.set_flag(block, offset)
        self.blocks.sync()

    def _seal_replaced_heads(self, key: int) -> None:
        """Sealed as empty, they cannot pass for the head if the new header is lost."""
        blocks = self.blocks
        empty = pack_trailer(0, START, blocks.salt)
        for old in self.free[: self.published] + self.retired:
            if key <= self.keys[old] and self.erases[old]:
                found = blocks.read(old, blocks.size - 8, 8)
                if all(found[at] & empty[at] == empty[at] for at in range(8)):
                    try:
                        blocks.program(old, blocks.size - 8, empty)
                    except BlockFailed:
                        pass  # It holds nothing, and is tested before it is used again.

    def label(self, block: int, counter: int, follower: int) -> bytes:
        skip = self.starts.get(follower, 0)
        fields = (
            len(bin(self.blocks.size)) - 3,
            block,
            self.blocks.count,
            counter,
            self.store_id,
            self.stamps[block],
            self.keys[block],
            self.erases[block],
            skip and self.stamps[follower],
            skip,
            self.stamps[block] and self.restated_ids,
        )
        return pack_label(fields)
