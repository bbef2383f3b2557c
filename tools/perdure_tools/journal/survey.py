"""Reads everything that can be read in an image of a region, however damaged it is.

It never writes, and needs none of the app's classes: values stay encoded.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from perdure.errors import JournalError
from perdure.flash.allocator import Allocator
from perdure.flash.blocks import Blocks
from perdure.flash.damage import check_version
from perdure.flash.layout import (
    BEGIN,
    COMMIT,
    CONFIRMED,
    HEADER_SIZE,
    SALT_MASK,
    SECOND_COPY,
    SPACER,
    VERSION,
    Label,
    Record,
)
from perdure.flash.log import Log
from perdure.flash.mount import mount
from perdure.flash.opening import is_unused
from perdure.flash.regions.region import BLOCK_SIZE
from perdure_tools.journal.salvage import History, Salvage

_MAX_BLOCK_SIZE = 65_536

State = Literal["unused", "free", "log", "head", "retired", "damaged", "foreign"]


@dataclass
class Block:
    position: int
    state: State
    # 0 where no label tells it.
    erase_count: int
    # In live events and snapshots.
    live_bytes: int = 0


@dataclass
class Survey:
    block_size: int
    # The newest format among the blocks.
    version: int = VERSION
    # None for a blank image.
    store_id: int | None = None
    blocks: list[Block] = field(default_factory=list)
    # Sorted by name.
    ids: list[History] = field(default_factory=list)
    # A line for each loss, and for whatever keeps a store from mounting.
    damage: list[str] = field(default_factory=list)
    # Flaws that lose no data, such as what a power cut leaves.
    notes: list[str] = field(default_factory=list)
    # Those of `FlashStore.usage()`, or 0 if no store would mount.
    used_bytes: int = 0
    expendable_bytes: int = 0
    capacity_bytes: int = 0
    # It reads an id's events one at a time, which is the only way to them in an outline.
    salvage: Salvage = field(
        default_factory=lambda: Salvage(blocks_of(b"", BLOCK_SIZE))
    )

    def history(self, persistence_id: str) -> History | None:
        return next((x for x in self.ids if x.persistence_id == persistence_id), None)


class _ImageDevice:
    """A block device that can only be read. Bytes beyond the image read as zeros."""

    def __init__(self, image: bytes, block_size: int) -> None:
        self._image = image
        self._size = block_size

    def readblocks(self, block: int, buffer: bytearray, offset: int) -> None:
        at = block * self._size + offset
        buffer[:] = self._image[at : at + len(buffer)].ljust(len(buffer), b"\0")

    def ioctl(self, operation: int, argument: int) -> int:
        count = -(-len(self._image) // self._size)
        return {4: count, 5: self._size}.get(operation, 0)


def blocks_of(image: bytes, block_size: int, store_id: int = 0) -> Blocks:
    """A reader of the image that accepts the checksums of this store."""
    blocks = Blocks(_ImageDevice(image, block_size), 1)
    blocks.salt = store_id & SALT_MASK
    return blocks


def read_label(block: bytes) -> Label | None:
    """The label in a block's first 256 bytes. A block that was never used has none."""
    return blocks_of(block, BLOCK_SIZE).label(0)


def survey(
    image: bytes, names: dict[int, str] | None = None, outline: bool = False
) -> Survey:
    """The image's blocks, ids and damage.

    `names` stands in for names that are lost, by the id's number. Raises `JournalError`
    if the image is neither blank nor a journal that this release can read.

    An `outline` has the ids without their events, snapshots and damage, so its size does
    not depend on how many of those there are.
    """
    owner = _commonest_label(image)
    found = Survey(1 << owner.size_bits if owner else BLOCK_SIZE)
    blocks = blocks_of(image, found.block_size)
    log = None
    try:
        log = mount(blocks) if owner else None
        if log and log.broken:
            raise JournalError(log.broken)
    except JournalError as error:
        log = None
        found.damage.append(str(error))
    if not (log or found.damage):
        if all(is_unused(blocks, block) for block in range(blocks.count)):
            found.blocks = [Block(at, "unused", 0) for at in range(blocks.count)]
            return found
        found.damage.append("no block has a whole header")
    if owner is None:
        raise JournalError("the image is not blank, and holds no journal")
    if log:
        usage = Allocator(log).usage()
        found.used_bytes = usage.used_bytes
        found.capacity_bytes = usage.capacity_bytes
        found.expendable_bytes = usage.expendable_bytes
    found.store_id = owner.store_id
    blocks = blocks_of(image, found.block_size, owner.store_id)
    _Surveyor(found, blocks, log).read(names or {})
    if not outline:
        found.salvage.fill(found.ids)
        for block, size in zip(found.blocks, found.salvage.live_bytes):
            block.live_bytes = size
        for history in found.ids:
            found.damage += history.damage
    return found


def _commonest_label(image: bytes) -> Label | None:
    """A label of the store that most blocks belong to."""
    votes: dict[tuple[int, int], list[Label]] = {}
    for at in range(0, len(image), BLOCK_SIZE):
        if label := read_label(image[at : at + HEADER_SIZE]):
            check_version(label)
            size = 1 << label.size_bits
            if BLOCK_SIZE <= size <= _MAX_BLOCK_SIZE and at % size == 0:
                votes.setdefault((label.store_id, size), []).append(label)
    return max((votes[key] for key in sorted(votes)), key=len)[0] if votes else None


class _Surveyor:
    """Fills in a survey's blocks and ids. `log` is None if the image does not mount."""

    def __init__(self, found: Survey, blocks: Blocks, log: Log | None) -> None:
        self._found = found
        self._blocks = blocks
        self._log = log
        self._all_labels = [blocks.label(block) for block in range(blocks.count)]
        # Those of this store, by block.
        self._labels = {
            block: label
            for block, label in enumerate(self._all_labels)
            if label and label.store_id == found.store_id
        }

    def read(self, names: dict[int, str]) -> None:
        found, log = self._found, self._log
        versions = (label.version for label in self._labels.values())
        found.version = max(versions, default=VERSION)
        head_is_lost = self._classify_blocks()
        order = [block.position for block in found.blocks if block.state == "log"]
        order.sort(key=lambda block: self._labels[block].key)
        if log:
            for block in order[len(log.order) :]:
                found.blocks[block].state = "free"
            order = order[: len(log.order)]
        if order:
            found.blocks[order[-1]].state = "head"
        for block in order:
            self._note_index_and_end(block)
        found.salvage = Salvage(self._blocks)
        self._add(order, in_order=True, may_be_torn=not (log or head_is_lost))
        # A block without a label has no known order, so its records only fill gaps.
        for block in (
            each.position for each in found.blocks if each.state == "damaged"
        ):
            self._note_index_and_end(block)
            is_sealed = self._blocks.trailer(block)
            self._add([block], in_order=False, may_be_torn=not is_sealed)
        found.ids = found.salvage.histories(log.index if log else None, names)

    def _add(self, order: list[int], in_order: bool, may_be_torn: bool) -> None:
        """Gives these blocks' records to the salvage, and notes bytes that are none."""
        found, blocks = self._found, self._blocks
        whole = math.inf
        if may_be_torn:
            whole = _count_whole(x for block in order for x in self._records(block))
        for block in order:
            faults = blocks.faults
            for record in self._records(block):
                if whole > 0:
                    found.salvage.add(block, record, in_order)
                whole -= 1
            if blocks.faults > faults:
                found.notes.append(f"block {block} has bytes that fail their checksum")

    def _classify_blocks(self) -> bool:
        """Give each block its state. Returns whether the head is lost."""
        found, blocks, labels = self._found, self._blocks, self._labels
        free: list[int] = []
        retired: list[int] = []
        unused = blocks.count
        head_is_lost = False
        for block in sorted(labels, key=lambda block: -labels[block].stamp):
            if newest := blocks.map(block, labels[block]):
                unused, free, retired = newest.unused, newest.free, newest.retired
                heads = [at for at in labels if labels[at].key == newest.head_key]
                # A sealed block has a successor.
                head_is_lost = all(
                    blocks.trailer(at) for at in heads if at not in free + retired
                )
                break
        for block in range(blocks.count):
            label = labels.get(block)
            position = label.position if label else block
            outside: State | None = (
                "free" if position in free else "unused" if position >= unused else None
            )
            state: State
            if self._all_labels[block] and not label:
                state = "foreign"
            elif label and not label.stamp:
                state = outside or "free"
            elif label:
                state = outside or ("retired" if position in retired else "log")
            elif outside and (not head_is_lost or blocks.is_blank(block)):
                state = outside
            elif position in retired and not blocks.trailer(block):
                state = "retired"
            else:
                state = "damaged"
                found.notes.append(f"block {block} has no readable header")
            header = blocks.read(block, 0, HEADER_SIZE)
            if state == "log" and header[:CONFIRMED] != header[SECOND_COPY:-1]:
                found.notes.append(f"block {block} has one flawed copy of its header")
            found.blocks.append(Block(block, state, label.erases if label else 0))
        return head_is_lost

    def _note_index_and_end(self, block: int) -> None:
        blocks, log, notes = self._blocks, self._log, self._found.notes
        run_count, _ = blocks.trailer(block) or (0, 0)
        if run_count and not blocks.run_index(block, run_count):
            notes.append(f"block {block} has a flawed index")
        if log and block == log.head.block:
            reached_later_blocks = len(log.free) > log.published
            if reached_later_blocks or not blocks.is_blank(block, log.head.end):
                notes.append(f"block {block} ends in a write that was cut")

    def _records(self, block: int) -> Iterator[Record]:
        """A block's readable records."""
        blocks, log = self._blocks, self._log
        _, stop = blocks.trailer(block) or (0, blocks.size)
        if log and block == log.head.block:
            stop = log.head.end
        return blocks.records(block, HEADER_SIZE, stop)


def _count_whole(records: Iterable[Record]) -> int:
    """How many records there are up to the end of the last whole operation."""
    keep = 0
    intact = True
    counter = None
    for at, record in enumerate(records):
        if record.flags == SPACER:
            continue
        if record.flags & BEGIN:
            keep, intact = at, True
        elif counter is not None and record.link - counter & 0xFF:
            intact = False
        counter = record.link + 1
        if record.flags & COMMIT and intact:
            keep = at + 1
    return keep
