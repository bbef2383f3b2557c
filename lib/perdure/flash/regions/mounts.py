"""Tells whether a path exists and on which filesystem, and warns of a bad choice."""

import os
import sys

if sys.implementation.name == "micropython":
    import vfs

# Places in the result of `os.stat`, which has no named fields on a board.
ST_INO = 1
ST_SIZE = 6


def exists(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        if error.errno != 2:  # Only ENOENT may lead to a new, empty journal.
            raise
        return False
    return True


def mount_points() -> "dict[str, str]":
    """The type of each mounted filesystem, by its path."""
    if sys.implementation.name != "micropython":
        return {"/": "VfsPosix"}
    return {path: type(filesystem).__name__ for filesystem, path in vfs.mount()}


def filesystem_type(path: str) -> "str | None":
    mounts = mount_points()
    if not path.startswith("/"):
        path = os.getcwd().rstrip("/") + "/" + path
    return mounts.get("/".join(path.split("/")[:2])) or mounts.get("/")


def warn_if_on_a_board(path: str) -> None:
    kind = filesystem_type(path)
    if kind != "VfsPosix":
        print(
            "perdure: %s is written through the filesystem, which is slower and wears "
            "the flash more than writing it directly" % path
        )
    if kind == "VfsFat":
        print("perdure: %s is on FAT, which is not safe against power cuts" % path)
