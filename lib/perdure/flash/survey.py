"""Reads everything that can be read in an image of a region, however damaged it is.

It never writes, and needs none of the app's classes: values stay encoded. It holds
the whole image in RAM, so it is for laptops.

    identify(block) -> Identity | None     whose block these bytes are, if anybody's
    survey(image) -> Survey                the image's blocks, ids and damage

`survey` raises `JournalError` if the image is neither blank nor a journal that this
release can read. The classes below say what their attributes hold.
"""

from perdure.flash.blocks import Blocks
from perdure.flash.damage import misfit
from perdure.flash.formatting import is_unused
from perdure.flash.layout import BEGIN, COMMIT, CONFIRMED, SPACER, START, VERSION
from perdure.flash.mount import mount
from perdure.flash.quota import usage_of
from perdure.flash.salvage import History, histories
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.flash.layout import Record
    from perdure.flash.log import Log


class Identity:
    """The store that a block belongs to, and its place in that store's region."""

    def __init__(self, label: "Any") -> None:
        self.version: int = label[1]
        self.block_size: int = 1 << label[2]
        self.position: int = label[3]
        self.block_count: int = label[4]
        self.store_id: int = label[6]


class Block:
    """`state` is "unused", "free", "log", "head", "retired", "damaged" or "foreign".

    `used_bytes` reaches to the end of its records, of which `live_bytes` hold live
    events and snapshots. `erase_count` is 0 where no label tells it.
    """

    def __init__(self, position: int, state: str, erase_count: int) -> None:
        self.position = position
        self.state = state
        self.erase_count = erase_count
        self.used_bytes = self.live_bytes = 0


class Survey:
    """`ids` holds a `perdure.flash.salvage.History` for each id, sorted by name.

    `damage` has a line for each loss, and for whatever keeps a store from mounting.
    `notes` has the flaws that cost nothing, such as what a power cut leaves.
    `used_bytes`, `expendable_bytes` and `capacity_bytes` are those of
    `FlashStore.usage()`, or 0 if no store would mount. `version` is the newest format
    among the blocks. `store_id` is None for a blank image.
    """

    def __init__(self, block_size: int) -> None:
        self.version = VERSION
        self.store_id: "int | None" = None
        self.block_size = block_size
        self.blocks: "list[Block]" = []
        self.ids: "list[History]" = []
        self.damage: "list[str]" = []
        self.notes: "list[str]" = []
        self.used_bytes = self.expendable_bytes = self.capacity_bytes = 0


class ImageDevice:
    """A block device that can only be read."""

    def __init__(self, data: bytes, block_size: int) -> None:
        self._data = data
        self._size = block_size

    def readblocks(self, block: int, buffer: "Any", offset: int) -> None:
        at = block * self._size + offset
        found = bytes(self._data[at : at + len(buffer)])
        buffer[:] = found + bytes(len(buffer) - len(found))

    def ioctl(self, operation: int, argument: int) -> int:
        return {4: -(-len(self._data) // self._size), 5: self._size}.get(operation, 0)


def identify(block: bytes) -> "Identity | None":
    """Looks at the first 256 bytes. A block that was never used is nobody's."""
    label = Blocks(ImageDevice(block, 4096), 1).label(0)
    return Identity(label) if label else None


def survey(image: bytes, names: "dict[int, str] | None" = None) -> Survey:
    """`names` stands in for names that are lost, by the id's number."""
    owner = _owner(image)
    result = Survey(owner.block_size if owner else 4096)
    blocks = Blocks(ImageDevice(image, result.block_size), 1)
    log = None
    try:
        log = mount(blocks) if owner else None
        if log and log.broken:
            raise JournalError(log.broken)
    except JournalError as error:
        log = None
        result.damage.append(str(error))
    if not (log or result.damage):
        if all(is_unused(blocks, block) for block in range(blocks.count)):
            result.blocks = [Block(at, "unused", 0) for at in range(blocks.count)]
            return result
        result.damage.append("no block has a whole header")
    if owner is None:
        raise JournalError("the image is not blank, and holds no journal")
    if log:
        usage = usage_of(log)
        result.used_bytes, result.capacity_bytes = (
            usage.used_bytes,
            usage.capacity_bytes,
        )
        result.expendable_bytes = usage.expendable_bytes
    result.store_id = owner.store_id
    blocks.salt = owner.store_id & 0x1FFFFFFF
    _read(result, blocks, log, names or {})
    return result


def _owner(image: bytes) -> "Identity | None":
    """The store that most blocks belong to."""
    votes: "dict[tuple[int, int], list[Identity]]" = {}
    for at in range(0, len(image), 4096):
        found = identify(image[at : at + START])
        if found and not 1 <= found.version <= VERSION:
            raise misfit((found.version, 0, 0, 0, 0), (VERSION, 0, 0, 0, 0))
        if found and 4096 <= found.block_size <= 65_536 and at % found.block_size == 0:
            votes.setdefault((found.store_id, found.block_size), []).append(found)
    return max((votes[key] for key in sorted(votes)), key=len)[0] if votes else None


def _read(
    result: Survey, blocks: Blocks, log: "Log | None", names: "dict[int, str]"
) -> None:
    labels, sealed = _sort_out(result, blocks)
    order = [block.position for block in result.blocks if block.state == "log"]
    order.sort(key=lambda block: labels[block][8])
    if log:
        for block in order[len(log.order) :]:
            result.blocks[block].state = "free"
        order = order[: len(log.order)]
    if order:
        result.blocks[order[-1]].state = "head"
    # A block without a label has no known place, so it only fills holes.
    strays = [block.position for block in result.blocks if block.state == "damaged"]
    records: "list[tuple[int, Record]]" = []
    for block in order:
        records += _records(result, blocks, block, log)
    if not (log or sealed):
        records = _without_torn_tail(records)
    for block in strays:
        found = _records(result, blocks, block, log)
        records += found if blocks.trailer(block) else _without_torn_tail(found)
    result.ids, live = histories(records, strays, log, names)
    for block, size in live:
        result.blocks[block].live_bytes += size
    for history in result.ids:
        result.damage += history.damage


def _sort_out(result: Survey, blocks: Blocks) -> "tuple[dict[int, Any], bool]":
    """Give each block its state. Returns the labels, and whether the head is lost."""
    every = [blocks.label(block) for block in range(blocks.count)]
    labels = {at: x for at, x in enumerate(every) if x and x[6] == result.store_id}
    result.version = max([label[1] for label in labels.values()] or [VERSION])
    free = retired = ()
    unused = blocks.count
    sealed = False
    for block in sorted(labels, key=lambda block: -labels[block][7]):
        newest = blocks.map(block, labels[block])
        if newest:
            unused, free = newest[4], newest[7 : 7 + newest[5]]
            retired = newest[7 + newest[5] : 7 + newest[5] + newest[6]]
            heads = [at for at in labels if labels[at][8] == newest[1]]
            sealed = all(blocks.trailer(at) for at in heads if at not in free + retired)
            break
    for block in range(blocks.count):
        label = labels.get(block)
        place = label[3] if label else block
        outside = "free" if place in free else "unused" if place >= unused else ""
        if every[block] and not label:
            state = "foreign"
        elif label and not label[7]:
            state = outside or "free"
        elif label:
            state = outside or ("retired" if place in retired else "log")
        elif outside and (not sealed or blocks.is_blank(block, 0, blocks.size)):
            state = outside
        elif place in retired and not blocks.trailer(block):
            state = "retired"
        else:
            state = "damaged"
            result.notes.append("block %d has no readable header" % block)
        header = blocks.read(block, 0, START)
        if state == "log" and header[:CONFIRMED] != header[START // 2 : -1]:
            result.notes.append("block %d has one flawed copy of its header" % block)
        result.blocks.append(Block(block, state, label[9] if label else 0))
    return labels, sealed


def _records(
    result: Survey, blocks: Blocks, block: int, log: "Log | None"
) -> "list[tuple[int, Record]]":
    trailer = blocks.trailer(block)
    stop = trailer[1] if trailer else blocks.size
    if trailer and trailer[0] and not blocks.index(block, trailer[0]):
        result.notes.append("block %d has a flawed index" % block)
    if log and block == log.head.block:
        stop = log.head.end
        went_on = len(log.free) > log.published
        if went_on or not blocks.is_blank(block, stop, blocks.size):
            result.notes.append("block %d ends in a write that was cut" % block)
    faults = blocks.faults
    found = [(block, record) for record in blocks.records(block, START, stop)]
    if blocks.faults > faults:
        result.notes.append("block %d has bytes that fail their checksum" % block)
    result.blocks[block].used_bytes = found[-1][1][1] if found else START
    return found


def _without_torn_tail(found: "list[tuple[int, Record]]") -> "list[tuple[int, Record]]":
    keep = 0
    intact = True
    counter = None
    for at, (_, record) in enumerate(found):
        flags, link = record[2], record[4]
        if flags == SPACER:
            continue
        if flags & BEGIN:
            keep, intact = at, True
        elif counter is not None and link - counter & 0xFF:
            intact = False
        counter = link + 1
        if flags & COMMIT and intact:
            keep = at + 1
    return found[:keep]
