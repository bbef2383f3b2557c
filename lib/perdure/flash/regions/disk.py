"""Locking and flushing files, which each operating system does in its own way."""

import os
import sys

from perdure.flash.regions.mounts import filesystem_type
from perdure.persistence.errors import JournalError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CPYTHON = sys.implementation.name != "micropython"
_LOCK_EXCLUSIVE_OR_FAIL = 2 | 4  # LOCK_EX | LOCK_NB, on Linux, macOS and the BSDs

# CPython's os has more than the boards' stubs admit.
_os: "Any" = os
_locked_paths: "set[str]" = set()


class FileLock:
    """Keeps other users off `path`. It ends with the process, however that ends."""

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
        _locked_paths.add(self._path)

    def release(self) -> None:
        _locked_paths.discard(self._path)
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
        fcntl: "Any" = __import__("fcntl") if sys.platform == "darwin" else None
        if fcntl:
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
        libc = _libc()
        descriptor = libc.func("i", "open", "si")(folder, 0) if libc else -1
        if descriptor >= 0:
            libc.func("i", "fsync", "i")(descriptor)
            libc.func("i", "close", "i")(descriptor)


def _lock(descriptor: int) -> bool:
    if not _CPYTHON:
        libc = _libc()
        if libc is None:
            print(
                "perdure: without ffi, nothing keeps a second process off the journal"
            )
            return True
        return not libc.func("i", "flock", "ii")(descriptor, _LOCK_EXCLUSIVE_OR_FAIL)
    windows = sys.platform == "win32"
    locks: "Any" = __import__("msvcrt" if windows else "fcntl")
    try:
        if windows:
            locks.locking(descriptor, locks.LK_NBLCK, 1)
        else:
            locks.flock(descriptor, _LOCK_EXCLUSIVE_OR_FAIL)
    except OSError:
        return False
    return True


def _libc() -> "Any":
    try:
        ffi: "Any" = __import__("ffi")
        return ffi.open(None)
    except (ImportError, OSError):
        return None
