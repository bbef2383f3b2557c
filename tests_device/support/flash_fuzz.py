"""Spoils images of a region, and reads each in every way that the library can."""

import struct
from binascii import crc32

from perdure.flash import FlashStore, layout
from perdure.flash.blocks import Blocks
from perdure.persistence import JournalError, PersistentRepr, SnapshotError
from perdure.testkit import SimulatedFlash
from support.flash_model import (
    LATEST,
    MAX,
    Dice,
    Traffic,
    finish,
    fresh,
    load,
    overwrite,
    save,
    write,
)

BLOCKS = 8
# Reading a region a few hundred times over counts as a hang.
MOST_READS = 50_000
EDGES = (0, 1, 2, 3, 8, 31, 32, 0x7F, 0x80, 0xFE, 0xFF)


class Hang(BaseException):
    pass


class LimitedFlash(SimulatedFlash):
    def readblocks(self, block, buffer, offset):
        if self.reads > MOST_READS or offset + len(buffer) > self.block_size:
            raise Hang("%d reads, the last at %d" % (self.reads, offset))
        super().readblocks(block, buffer, offset)


def flash_with_huge_lengths():
    """Its snapshot and its event each claim 4 GiB of metadata, under valid checksums."""
    flash, store = fresh()
    save(store, "meter", 5, "state")
    event = PersistentRepr("meter", 1, 0, manifest="m")
    finish(store.journal.write_messages([event]))
    for start, end, _, tag, _, _, _, _ in list(
        store.engine.queue.log.blocks.records(0, 256, 4096)
    ):
        if tag & 3 != layout.STATE:
            # The extra metadata's length follows two numbers; the details', a writer id.
            overwrite(flash, 0, start + 12 + (16 if tag & 3 else 1), b"\xff" * 4)
            data = flash.image()[start : end - 4]
            overwrite(flash, 0, start, layout.with_crc(data, start))
    return flash


class Fuzzer:
    def __init__(self, seed):
        self._dice = Dice(seed)
        flash = SimulatedFlash(BLOCKS)
        store = FlashStore(flash)
        traffic = Traffic(seed, 8000, ("meter", "door", "é"))
        event = PersistentRepr("detailed", 1, 0, manifest="m", metadata={"a": 1})
        finish(store.journal.write_messages([event]))
        while flash.erases < 2 * BLOCKS:
            traffic.run(store)
        self._names = list(traffic.model) + ["detailed"]
        self._image = flash.image()
        self._sums = self._find_checksums(flash, store.engine.queue.log)
        self.outcomes = {"answers": 0, "errors": 0}

    def _find_checksums(self, flash, log):
        """By kind, the block, start, end and seed of all that a CRC covers."""
        blocks = Blocks(flash, 1)
        headers, footers, events, others = [], [], [], []
        newest = list(log.stamps).index(log.stamp)
        for block in log.order + [newest] * 3:
            headers += [(block, 0, 40, 0), (block, 40, 128, log.stamps[block])]
            runs, end = blocks.trailer(block) or (0, log.head.end)
            if runs:
                footers += [(block, 4088, 4096, 0), (block, 4084 - 4 * runs, 4088, 0)]
            for record in blocks.records(block, layout.HEADER_SIZE, end):
                kind = others if record.tag & 3 else events
                kind.append((block, record.offset, record.end, record.offset))
        return headers, footers, events, others, others

    def flip(self, flash):
        dice = self._dice
        for _ in range(dice.choice((1, 2, 10, 100))):
            flash.flip_bit(dice.below(BLOCKS), dice.below(4096), dice.below(8))

    def smear(self, flash):
        dice = self._dice
        for _ in range(dice.choice((1, 2, 8))):
            length = dice.choice((4, 40, 256, 1000, 4096))
            source = dice.below(len(self._image) - length)
            junk = dice.choice(
                (
                    bytes(length),
                    b"\xff" * length,
                    bytes(dice.below(256) for _ in range(length)),
                    self._image[source : source + length],
                    self._image[source - source % 4096 :][:length],
                )
            )
            offset = dice.choice((0, dice.below(4097 - length)))
            overwrite(flash, dice.below(BLOCKS), offset, junk)

    def forge(self, flash):
        """Corrupts some structures, and gives them valid checksums."""
        dice = self._dice
        for _ in range(dice.choice((1, 1, 2, 6))):
            block, start, end, seed = dice.choice(dice.choice(self._sums))
            data = flash._blocks[block][start : end - 4]
            if 256 <= start == seed and not dice.below(4):
                data = data[: 12 + dice.below(len(data) - 11)]
                size = data[1] << 8 & 0xFC00 | len(data) + 4
                data[:2] = struct.pack("<H", size)
            for _ in range(dice.choice((1, 1, 2, 5))):
                at = dice.below(min(len(data), dice.choice((12, 32, 80, 1000))))
                value = dice.choice(EDGES + (dice.below(256), data[at] ^ 1 << at % 8))
                for each in range(at, min(at + dice.choice((1, 1, 1, 4)), len(data))):
                    data[each] = value
            checksum = struct.pack("<I", crc32(data, seed))
            overwrite(flash, block, start, bytes(data) + checksum)

    def run(self, spoil, rounds, read_image=None):
        """Mount and use each spoilt chip, or else give its image to `read_image`."""
        for _ in range(rounds):
            flash = LimitedFlash(BLOCKS)
            flash.load_image(self._image)
            spoil(flash)
            if read_image:
                self._attempt(read_image, flash.image())
            elif store := self._attempt(FlashStore, flash):
                self._use(store)
        return self.outcomes

    def _use(self, store):
        journal, attempt = store.journal, self._attempt
        attempt(lambda: repr(store.usage()))
        attempt(lambda: finish(journal.persistence_ids()))
        for name in self._names:
            for first in (1, 1 + self._dice.below(100)):
                attempt(finish, journal.replay_messages(name, first, MAX, MAX))
            attempt(load, store, name)
            attempt(load, store, name, self._dice.below(100))
        name = self._dice.choice(self._names)
        attempt(finish, journal.delete_messages_to(name, self._dice.below(100)))
        attempt(finish, store.snapshots.delete_snapshots(name, LATEST.limit(50)))
        for _ in range(2):
            attempt(write, store, name, bytes(3000))

    def _attempt(self, action, *arguments):
        try:
            result = action(*arguments)
            self.outcomes["answers"] += 1
            return result
        except (JournalError, SnapshotError) as error:
            # That is how the store passes on an exception that it did not expect.
            assert "interrupted by" not in str(error), error
            self.outcomes["errors"] += 1
