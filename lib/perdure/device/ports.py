"""Tells a board from a laptop, and one port of MicroPython from another."""

import sys

from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def virtual_board() -> "Any":
    """The module that the tools' virtual board installs, or None anywhere else."""
    return sys.modules.get("virtual_board")


def is_laptop() -> bool:
    # Not by a module's name: laptops have stand-ins for machine, rp2 and esp32.
    return not virtual_board() and filesystem_at("/") == "VfsPosix"


def filesystem_at(mount_point: str) -> "str | None":
    """The name of the class that is mounted there, such as "VfsFat"."""
    if not MICROPYTHON:
        return "VfsPosix" if mount_point == "/" else None
    for filesystem, path in __import__("vfs").mount():
        if path == mount_point:
            return type(filesystem).__name__
    return None


def is_rp2() -> bool:
    return not is_laptop() and port_module("rp2") is not None


def port_module(name: str) -> "Any":
    """`rp2` or `esp32` on that port, and None on any other."""
    # An import alone could run a user's esp32.py on a Pico.
    return __import__(name) if sys.platform == name else sys.modules.get(name)


def board_module(name: str) -> "Any":
    """The firmware's module of this name. None on a laptop, or if there is none."""
    try:
        return None if is_laptop() else __import__(name)
    except ImportError:
        return None
