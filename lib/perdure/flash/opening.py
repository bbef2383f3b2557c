"""Opens a block device: checks its geometry, and mounts its log or formats it.

Only a blank device is formatted. One that holds anything else is refused.
"""

import gc

from perdure.errors import JournalError
from perdure.flash.blocks import BlockFailed, Blocks, OpenBlock
from perdure.flash.damage import MAX_RETIRED
from perdure.flash.layout import HEADER_SIZE, SECOND_COPY
from perdure.flash.log import Log
from perdure.flash.mount import mount

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The bytes that all first labels share: all but the version, store id and checksum.
_SHARED_BYTES = (0, 1, 2, 3) + tuple(range(5, 12)) + tuple(range(16, 36))


def open_log(device: "Any", program_size: int, store_id: int) -> Log:
    if not 0 <= store_id <= 0xFFFFFFFF:
        raise ValueError("store_id must fit 32 bits, unlike %r" % store_id)
    size = device.ioctl(5, 0) or 512
    if size & size - 1 or size > 65_536 or program_size < 1 or size % program_size:
        raise ValueError(
            "a block must be a power of two up to 65,536 bytes and a multiple of "
            "program_size, unlike %d and %d" % (size, program_size)
        )
    if size < 4096:
        device = _GroupedBlocks(device, size)
    blocks = Blocks(device, program_size)
    if not 6 <= blocks.count <= 65_535:
        raise JournalError(
            "a journal needs 6 to 65,535 blocks of %d bytes, and the region has %d"
            % (blocks.size, blocks.count)
        )
    # `boot()` collects often, to keep modules together. Mounting makes much garbage
    # and keeps little, and would spend most of its time on those collections.
    threshold = getattr(gc, "threshold", lambda *amount: -1)
    before = threshold()
    try:
        threshold(8 * before)
        log = mount(blocks)
    finally:
        threshold(before)
    return log or _format(blocks, store_id)


def _format(blocks: Blocks, store_id: int) -> Log:
    for block in range(blocks.count):
        if not is_unused(blocks, block):
            raise JournalError(
                "the region is not blank and holds no journal (see block %d). It is "
                "left untouched: erase it, or run `perdure repair` if it was one."
                % block
            )
    for block in range(min(MAX_RETIRED, blocks.count - 2)):
        # Twice, since an error may be transient.
        for _ in range(2):
            log = _empty_log(blocks, block, store_id)
            try:
                blocks.erase(block)
                log.commit(block, 0, 0)
            except BlockFailed:
                continue
            log.label_as_free(log.unused)
            return log
    raise JournalError("the flash cannot be formatted: its blocks fail when written")


def _empty_log(blocks: Blocks, block: int, store_id: int) -> Log:
    """A log whose head is `block`, and which has retired the blocks before it."""
    log = Log(blocks, store_id)
    # The stamp must exceed that of any header left in the blocks that failed.
    log.stamp = block
    log.stamps[block] = block + 1
    log.erases[block] = 1
    log.head = OpenBlock(blocks, block)
    log.order = [block]
    log.retired = list(range(block))
    log.unused = block + 1
    return log


def is_unused(blocks: Blocks, block: int) -> bool:
    """Whether a block is blank, or has what a cut may leave of a first header."""
    if blocks.is_blank(block):
        return True
    if block >= MAX_RETIRED or not blocks.is_blank(block, HEADER_SIZE):
        return False
    found = blocks.read(block, 0, HEADER_SIZE)
    label = _empty_log(blocks, block, 0).label(block, 0, -1)
    return all(
        found[copy + at] & label[at] == label[at]
        for copy in (0, SECOND_COPY)
        for at in _SHARED_BYTES
    )


class _GroupedBlocks:
    """Presents a device with small blocks as one with the 4 KiB that the log needs."""

    def __init__(self, device: "Any", block_size: int) -> None:
        self._device = device
        self._size = block_size
        self._group = 4096 // block_size

    def readblocks(self, block: int, buffer: "Any", offset: int) -> "Any":
        return self._split(self._device.readblocks, block, buffer, offset)

    def writeblocks(self, block: int, data: "Any", offset: int) -> "Any":
        return self._split(self._device.writeblocks, block, data, offset)

    def ioctl(self, operation: int, argument: int) -> "Any":
        if operation == 4:
            return self._device.ioctl(4, 0) // self._group
        if operation == 5:
            return 4096
        if operation != 6:
            return self._device.ioctl(operation, argument)
        for part in range(argument * self._group, (argument + 1) * self._group):
            code = self._device.ioctl(6, part)
            if code:
                return code
        return 0

    def _split(self, call: "Any", block: int, buffer: "Any", offset: int) -> "Any":
        rest = memoryview(buffer)
        part, offset = divmod(block * 4096 + offset, self._size)
        while len(rest):
            length = self._size - offset
            code = call(part, rest[:length], offset)
            if code and code < 0:
                return code
            rest = rest[length:]
            part, offset = part + 1, 0
        return 0
