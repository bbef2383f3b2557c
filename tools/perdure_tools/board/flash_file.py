"""The file that holds a virtual board's flash, which one board at a time may use."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from littlefs import LittleFS, LittleFSError
from littlefs.context import UserContext

from perdure.testkit.nor_flash import PowerCut, SimulatedFlash
from perdure_tools.board.onboard.wire import BLOCK_SIZE
from perdure_tools.errors import CommandError

FILESYSTEM_SIZE = 1408 * 1024  # a Pico's
FALLBACK_SIZE = 256 * 1024  # under CPython it holds the log alone


def _lock(file: BinaryIO) -> None:
    if sys.platform == "win32":
        import msvcrt

        file.seek(FILESYSTEM_SIZE)  # past the end: a lock there blocks no access
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _unlock(file: BinaryIO) -> None:
    """Closing is not enough while another board's starting process shares the file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_UN)


def _check_size(path: Path, found: int, wanted: int) -> None:
    # The board formats what it cannot mount, so it must never be given another file.
    if found == wanted:
        return
    if found in (FILESYSTEM_SIZE, FALLBACK_SIZE):
        maker = "MicroPython" if found == FILESYSTEM_SIZE else "CPython"
        raise CommandError(
            f"'{path}' belongs to a board that runs on {maker}, and this one does not."
            " Name another file."
        )
    raise CommandError(
        f"'{path}' is not a virtual board's flash: it has {found} bytes, not {wanted}."
        " Name a new file to get a blank board."
    )


@contextlib.contextmanager
def claim(path: Path, size: int) -> Iterator[BinaryIO]:
    """Opens and locks the file. A new file starts out erased."""
    try:
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
        file = open(os.open(path, flags, 0o666), "r+b", buffering=0)
    except OSError as error:
        raise CommandError(f"cannot use '{path}' as flash: {error.strerror}") from error
    with file:
        if not path.is_file():
            raise CommandError(f"cannot use '{path}' as flash: it is not a plain file")
        try:
            _lock(file)
        except OSError:
            raise CommandError(
                f"another virtual board is using '{path}'. Stop it, or name another file."
            ) from None
        try:
            if file.seek(0, os.SEEK_END) == 0:
                file.write(b"\xff" * size)
            _check_size(path, file.tell(), size)
            yield file
        finally:
            _unlock(file)


def tear(file: BinaryIO, address: int, data: bytes | None, how: str, seed: int) -> None:
    """Leaves what a cut leaves of programming `data` or, given None, of an erase."""
    blocks = file.seek(0, os.SEEK_END) // BLOCK_SIZE
    flash = SimulatedFlash(blocks, BLOCK_SIZE, seed=seed, file=file, chip="rp2")
    flash.cut_power(1, how)
    block, offset = divmod(address, BLOCK_SIZE)
    with contextlib.suppress(PowerCut):
        if data is None:
            flash.ioctl(6, block)
        else:
            flash.writeblocks(block, data, offset)


def _mounted_copy(flash: Path) -> LittleFS:
    context = UserContext(buffer=bytearray(flash.read_bytes()))
    filesystem = LittleFS(context, mount=False, block_size=BLOCK_SIZE, block_count=0)
    filesystem.mount()
    return filesystem


def has_no_files(flash: Path) -> bool:
    try:
        return not _mounted_copy(flash).listdir("/")
    except LittleFSError:
        return True  # The board would format it.


def read_file(flash: Path, path: str, max_bytes: int) -> bytes:
    """From a copy of the board's filesystem as it is now. Empty if it cannot be read."""
    try:
        filesystem = _mounted_copy(flash)  # An open file does not keep it alive.
        with filesystem.open(path, "rb") as file:
            return bytes(file.read(max_bytes))
    except (LittleFSError, OSError):
        return b""
