"""What a laptop may do with a board's files: read any, and write only to the staging folder."""

import os
import sys
from hashlib import sha256

from perdure.management.protocol import (
    FINISHER,
    FLEET_SECRET_FILE,
    MAX_PIECE_BYTES,
    STAGED_MAP,
    STAGING,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_os: "Any" = os

_ENOENT, _ENOTDIR = 2, 20
_IS_FOLDER = 0x4000
# In place of a size.
_FOLDER = -1
_LISTING_BYTES = 600
# An open file of an RP2's LittleFS is one block of 1,148 bytes, which a fragmented heap
# lacks. So a session sets one aside, as a list: `clear` frees all but four words at once.
_ROOM_WORDS = 292
# What no update may replace, by the start of its staged name.
_NOT_THE_APPS = "files/perdure-journal", "files/perdure-crashes.", "files/" + STAGING

_room: "list[None] | None" = None


def keep_room() -> None:
    """Set the heap for the next open file aside, if there is any."""
    global _room
    try:
        _room = _room or [None] * _ROOM_WORDS
    except MemoryError:
        pass


def fleet_secret(root: str) -> bytes:
    path = root + FLEET_SECRET_FILE
    return b"" if _size_of(path) is None else read_piece(path, 0, 64)


def list_folder(folder: str, skipped: int, limit: int) -> "list[Any] | None":
    """Whether more follow, and then each entry's name and size. None for no folder."""
    if _size_of(folder) != _FOLDER:
        return None
    listing: list[Any] = [False]
    size = 0
    for entry in _os.ilistdir(folder):
        if skipped:
            skipped -= 1
        elif size > min(limit, _LISTING_BYTES):
            listing[0] = True
            break
        else:
            listing += entry[0], _FOLDER if entry[1] == _IS_FOLDER else entry[3]
            size += len(entry[0].encode()) + 8
    return listing


def digest_file(path: str) -> bytes:
    # One buffer, or a library's garbage would take a full heap seconds of collections.
    digest, piece = sha256(), bytearray(128)
    with _opened(path) as file:
        while size := file.readinto(piece):
            digest.update(piece if size == len(piece) else piece[:size])
    return bytes(digest.digest()[:16])


def read_piece(path: str, offset: int, size: int) -> bytes:
    with _opened(path) as file:
        file.seek(offset)
        piece: bytes = file.read(min(size, MAX_PIECE_BYTES))
        return piece


def stage_piece(root: str, name: str, offset: int, piece: bytes) -> int:
    """Append `piece` if the file ends at `offset`. Returns where the file now ends."""
    path = _staged(root, name)
    if len(piece) > MAX_PIECE_BYTES:
        raise ValueError("a piece of %d bytes is oversize" % len(piece))
    if name.endswith(".mpy") and not offset:
        version = getattr(sys.implementation, "_mpy", 0) & 0xFF
        if piece[:2] != b"M" + bytes((version,)):
            raise ValueError("%s is not of .mpy version %d" % (name[6:], version))
    size = _size_of(path)
    if size is None:
        size, at = 0, len(root)
        while (at := path.find("/", at + 1)) > 0:
            if _size_of(path[:at]) is None:
                os.mkdir(path[:at])
    if size == offset:
        with _opened(path, "ab") as file:
            size += file.write(piece)
    return size


def discard_staged(root: str, name: str) -> None:
    """A file or an empty folder. "" is the staging folder itself."""
    path = _staged(root, name) if name else root + STAGING
    size = _size_of(path)
    if size is not None:
        (os.rmdir if size == _FOLDER else os.remove)(path)


def begin_switch(root: str) -> None:
    """From this rename on, the next boot makes the switch."""
    os.rename(_staged(root, FINISHER), root + "boot.py")


def place_map(root: str, is_in_lib: bool) -> None:
    folder = root + "lib/perdure" if is_in_lib else root + "perdure"
    os.rename(_staged(root, STAGED_MAP), folder + "/source.map")


def _opened(path: str, mode: str = "rb") -> "Any":
    global _room
    # A number would be taken for a descriptor, and 0 would wait for the console.
    path = str(path)
    try:
        return open(path, mode)
    except MemoryError:
        if not _room:
            raise
    # Only now, after a collection, is there other space for what `open` allocates first.
    _room.clear()
    _room = None
    return open(path, mode)


def _staged(root: str, name: str) -> str:
    is_outside = "\\" in name or "\0" in name
    for part in name.split("/"):
        # FAT would drop the dots and spaces at a name's end.
        is_outside = is_outside or not part.strip(". ")
    for start in _NOT_THE_APPS:
        is_outside = is_outside or name.lower().startswith(start)
    if is_outside:
        raise ValueError("the path %r is outside the app" % name[:100])
    return root + STAGING + "/" + name


def _size_of(path: str) -> "int | None":
    try:
        status = os.stat(path)
    except OSError as error:
        if error.errno not in (_ENOENT, _ENOTDIR):
            raise
        return None
    return _FOLDER if status[0] & _IS_FOLDER else int(status[6])
