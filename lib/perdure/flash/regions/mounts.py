"""Tells which filesystem a path is on, and warns where that is slow or unsafe."""

import os
import sys


def mount_points() -> "dict[str, str]":
    """The type of each mounted filesystem, by its path."""
    if sys.implementation.name != "micropython":
        return {"/": "VfsPosix"}
    mounts = __import__("vfs").mount()
    return {path: type(filesystem).__name__ for filesystem, path in mounts}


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
