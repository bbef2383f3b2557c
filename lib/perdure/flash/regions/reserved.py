"""A region in the blocks of LittleFS files, written directly, like a swap file.

A file of exactly one block owns that block, with no pointer or checksum inside, so
the log can erase and program it directly. Once such a file is deleted or rewritten,
LittleFS gives the block to somebody else; hence the checks before every write.
"""

import vfs

from perdure.errors import JournalError
from perdure.flash.regions.region import BLOCK_SIZE, PAGE_SIZE, Region

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

    # The bytes that were seen, the directory's spare block, its active block, and the
    # offset in that block at which the next change would be recorded.
    Watch = tuple[bytearray, int, int, int]

_HEADER_SIZE = 32


class Probe:
    """A read-only view of the flash, which notes the last two blocks that were read."""

    def __init__(self, flash: "Any") -> None:
        self.flash = flash
        self.block = self.previous_block = -1

    def mount(self: "Any") -> "Any":
        """A second mount. It does not see later changes, so each query needs a new
        one."""
        # Its three caches are four times `readsize` each, and must fit a fragmented heap.
        return vfs.VfsLfs2(self, readsize=32)

    def readblocks(self, block: int, buffer: "Any", offset: int) -> None:
        if block != self.block:
            self.previous_block = self.block
            self.block = block
        self.flash.readblocks(block, buffer, offset)

    def ioctl(self, operation: int, argument: int) -> "Any":
        return self.flash.ioctl(operation, 0) if operation in (4, 5) else 0


class ReservedFiles(Region):
    """`blocks` are the verified blocks of the files in `folder`, in order."""

    def __init__(self, flash: "Any", folder: str, blocks: "Sequence[int]") -> None:
        super().__init__(folder, len(blocks))
        self._flash = flash
        self._blocks = blocks
        # Asking LittleFS who owns a block takes too long to do for every event. So
        # the answer stands until one of three places on the flash changes: the
        # block's header, and the two where the file's directory can record a change.
        # Two blocks are watched: the one being filled, and one whose header changes.
        self._watches: "dict[int, Watch]" = {}
        self._filling = -1
        self._now = bytearray(_HEADER_SIZE + 4 + PAGE_SIZE + 8)
        view = memoryview(self._now)
        self._header = view[:_HEADER_SIZE]
        self._revision = view[_HEADER_SIZE : _HEADER_SIZE + 4]
        self._log_end = view[_HEADER_SIZE + 4 :]

    def readblocks(self, block: int, buffer: "Any", offset: int = 0) -> None:
        self._check(block, offset, len(buffer))
        self._flash.readblocks(self._blocks[block], buffer, offset)

    def writeblocks(self, block: int, data: "Any", offset: int) -> None:
        self._check(block, offset, len(data), PAGE_SIZE)
        watch = self._watches.get(block)
        if watch is None or self._has_changed(block, watch):
            self._check_ownership(block)
        self._flash.writeblocks(self._blocks[block], data, offset)
        if offset:
            self._filling = block
        else:
            self._note_header(block)

    def _erase(self, block: int) -> "int | None":
        self._check_ownership(block)
        code: "int | None" = self._flash.ioctl(6, self._blocks[block])
        self._note_header(block)
        return code

    def _has_changed(self, block: int, watch: "Watch") -> bool:
        """Read the three places into `_now`, and compare them with what was seen."""
        seen, spare, active, offset = watch
        flash = self._flash
        flash.readblocks(self._blocks[block], self._header, 0)
        flash.readblocks(spare, self._revision, 0)
        flash.readblocks(active, self._log_end, offset)
        return self._now != seen

    def _note_header(self, block: int) -> None:
        """The log itself has changed the header, which is no sign of another owner."""
        self._flash.readblocks(self._blocks[block], self._header, 0)
        seen, _, _, _ = self._watches[block]
        seen[:_HEADER_SIZE] = self._header

    def _check_ownership(self, block: int) -> None:
        """Ask LittleFS whether the block is still its file's, and begin to watch it."""
        for watched in list(self._watches):
            if watched == block or watched != self._filling:
                del self._watches[watched]
        path = "%s/%03d-of-%03d" % (self.name, block, self.block_count)
        probe = Probe(self._flash)
        try:
            with probe.mount().open(path, "rb") as file:
                # A directory is a pair of blocks. A change is appended to the one
                # that was read last, or the other gets a copy and a new revision.
                active, spare = probe.block, probe.previous_block
                file.read(1)
                owned = probe.block == self._blocks[block]
                owned = owned and file.seek(0, 2) == BLOCK_SIZE
        except OSError as error:
            if error.errno not in (2, 20, 21):  # ENOENT, ENOTDIR, EISDIR
                raise
            owned = False
        if not owned:
            raise JournalError(
                "%s was deleted or replaced while the app ran, so writing has stopped. "
                "Restart the board, and leave %s alone." % (path, self.name)
            )
        # The next change begins in the last page in use, or just after it.
        page = bytearray(PAGE_SIZE)
        blank = b"\xff" * PAGE_SIZE
        for offset in range(BLOCK_SIZE - PAGE_SIZE, -1, -PAGE_SIZE):
            self._flash.readblocks(active, page, offset)
            if page != blank:
                break
        offset = min(offset, BLOCK_SIZE - len(self._log_end))
        self._has_changed(block, (page, spare, active, offset))  # Fills `_now`.
        self._watches[block] = bytearray(self._now), spare, active, offset
