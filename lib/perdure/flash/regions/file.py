"""A region in one ordinary file, on a laptop or an SD card.

Each operating system locks and flushes files in its own way.
"""

import os
import sys

from perdure.errors import JournalError
from perdure.flash.regions.mounts import (
    ST_INO,
    ST_SIZE,
    exists,
    filesystem_type,
    warn_if_on_a_board,
)
from perdure.flash.regions.region import BLOCK_SIZE, DEFAULT_BLOCKS, PAGE_SIZE, Region

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CPYTHON = sys.implementation.name != "micropython"
_LOCK_EXCLUSIVE_OR_FAIL = 2 | 4  # LOCK_EX | LOCK_NB, on Linux, macOS and the BSDs

# CPython's os has more than the boards' stubs admit.
_os: "Any" = os
_locked_paths: "dict[str, None]" = {}

if not _CPYTHON:
    try:
        import ffi  # type: ignore[import-not-found, unused-ignore]

        _libc: "Any" = ffi.open(None)
    except (ImportError, OSError):
        _libc = None


class FileRegion(Region):
    """The file at `path`, made blank with `block_count` blocks of 4 KiB if missing.

    An existing file keeps its size. Until `close()`, a second user is refused.
    """

    def __init__(self, path: str, block_count: int = DEFAULT_BLOCKS) -> None:
        if block_count < 1:
            raise ValueError("block_count must be positive, not %r" % block_count)
        super().__init__(path, 0)
        self._file: "Any" = None
        self._lock: "FileLock | None" = None
        try:
            self._open(block_count)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise JournalError("cannot open the journal %s: %r" % (path, error))
            raise
        warn_if_on_a_board(path)

    def readblocks(self, block: int, buffer: "Any", offset: int = 0) -> None:
        self._check(block, offset, len(buffer))
        self._file.seek(block * BLOCK_SIZE + offset)
        if self._file.readinto(buffer) != len(buffer):
            raise JournalError("%s was shortened while the app ran" % self.name)

    def writeblocks(self, block: int, data: "Any", offset: int) -> None:
        stored = bytearray(len(data))
        self.readblocks(block, stored, offset)
        # As on flash, 0xFF leaves a byte as it is.
        bits = int.from_bytes(stored, "big") & int.from_bytes(data, "big")
        self._write(block * BLOCK_SIZE + offset, bits.to_bytes(len(data), "big"))

    def close(self) -> None:
        super().close()
        file, lock = self._file, self._lock
        self._file = self._lock = None
        try:
            if file is not None:
                file.close()
        finally:
            if lock is not None:
                lock.release()

    def _open(self, block_count: int) -> None:
        path = self.name
        self._lock = FileLock(path)
        if not exists(path):
            write_whole(path, (b"\xff" * PAGE_SIZE,) * (block_count * 16))
        self._file = open(path, "r+b", 0)
        status = os.stat(path)
        self._inode = status[ST_INO]
        self.block_count, rest = divmod(status[ST_SIZE], BLOCK_SIZE)
        if rest or not self.block_count:
            raise JournalError(
                "%s is not a journal: its %d bytes are no whole number of 4 KiB blocks"
                % (path, status[ST_SIZE])
            )

    def _erase(self, block: int) -> None:
        # A page at a time, since a whole block may not fit a fragmented heap.
        blank = b"\xff" * PAGE_SIZE
        for offset in range(0, BLOCK_SIZE, PAGE_SIZE):
            self._write(block * BLOCK_SIZE + offset, blank)

    def _write(self, position: int, data: bytes) -> None:
        try:
            self._file.seek(position)
            _write_all(self._file, data)
        except OSError as error:
            # An OSError would make the log retire a block that is not at fault.
            raise JournalError("cannot write %s: %r" % (self.name, error))

    def _sync(self) -> None:
        self._check(0, 0, 0)
        try:
            flush_to_disk(self._file)
            # Writes to a deleted file succeed, and are gone at the next start.
            in_place = exists(self.name) and os.stat(self.name)[ST_INO] == self._inode
        except OSError as error:
            raise JournalError("cannot write %s: %r" % (self.name, error))
        if not in_place:
            raise JournalError(
                "%s was deleted or replaced while the app ran, so writing has stopped"
                % self.name
            )


def write_whole(path: str, pieces: "Any") -> None:
    """Write the file at `path` atomically: a crash leaves the old or the new content."""
    with open(path + ".tmp", "wb", 0) as file:
        for piece in pieces:
            _write_all(file, piece)
        flush_to_disk(file)
    getattr(os, "replace", os.rename)(path + ".tmp", path)
    sync_name(path)


def _write_all(file: "Any", data: bytes) -> None:
    if file.write(data) != len(data):
        raise OSError("the disk is full")


class FileLock:
    """An exclusive lock on `path`, which ends with the process however that ends."""

    def __init__(self, path: str) -> None:
        self._path = _canonical(path)
        self._file: "Any" = None
        free = self._path not in _locked_paths
        if free and filesystem_type(path) == "VfsPosix":
            # A file of its own, since the journal may not exist yet or be replaced.
            self._file = open(path + ".lock", "ab")
            free = _lock(self._file.fileno())
            if not free:
                self._file.close()
        if not free:
            raise JournalError(
                "%s is in use by a running app. Stop that one first." % path
            )
        _locked_paths[self._path] = None

    def release(self) -> None:
        _locked_paths.pop(self._path, None)
        if self._file is not None:
            self._file.close()


def _canonical(path: str) -> str:
    """One name for each file, as a board's filesystem has no locks and no links."""
    names: list[str] = []
    for name in (path if path[:1] == "/" else os.getcwd() + "/" + path).split("/"):
        if name == "..":
            del names[-1:]
        elif name not in ("", "."):
            names.append(name)
    return "/".join(names)


def flush_to_disk(file: "Any") -> None:
    file.flush()  # On MicroPython, this is fsync.
    if _CPYTHON:
        # As durable as fsync, without a second write for the file's time.
        getattr(os, "fdatasync", _os.fsync)(file.fileno())
        if sys.platform == "darwin":
            import fcntl

            try:
                # There fsync leaves the data in the drive's cache.
                fcntl.fcntl(file.fileno(), fcntl.F_FULLFSYNC)
            except OSError:
                pass  # Network drives offer nothing beyond fsync.


def sync_name(path: str) -> None:
    """Make a new name durable. Windows and the boards do that by themselves."""
    folder = path[: path.rfind("/") + 1] or "."
    if hasattr(os, "O_DIRECTORY"):
        descriptor = _os.open(folder, _os.O_RDONLY)
        try:
            _os.fsync(descriptor)
        finally:
            _os.close(descriptor)
    elif not _CPYTHON and filesystem_type(path) == "VfsPosix":
        descriptor = _libc.func("i", "open", "si")(folder, 0) if _libc else -1
        if descriptor >= 0:
            _libc.func("i", "fsync", "i")(descriptor)
            _libc.func("i", "close", "i")(descriptor)


def _lock(descriptor: int) -> bool:
    if not _CPYTHON:
        if _libc is None:
            print(
                "perdure: without ffi, nothing keeps a second process off the journal"
            )
            return True
        return not _libc.func("i", "flock", "ii")(descriptor, _LOCK_EXCLUSIVE_OR_FAIL)
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl  # type: ignore[import-not-found, unused-ignore]

            fcntl.flock(descriptor, _LOCK_EXCLUSIVE_OR_FAIL)
    except OSError:
        return False
    return True
