"""Tells a board from a laptop, and one port from another."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def is_laptop() -> bool:
    # Not by a module's name: laptops have stand-ins for machine, rp2 and esp32.
    if "virtual_board" in sys.modules:
        return False
    return sys.implementation.name != "micropython" or any(
        path == "/" and type(filesystem).__name__ == "VfsPosix"
        for filesystem, path in __import__("vfs").mount()
    )


def is_there(path: str) -> bool:
    """Not the flash layer's `exists`, since an app on JetStream never loads that."""
    try:
        return bool(os.stat(path))
    except OSError as error:
        if error.errno != 2:  # ENOENT
            raise
        return False


def is_rp2() -> bool:
    return not is_laptop() and port_module("rp2") is not None


def port_module(name: str) -> "Any":
    # An import alone could run a user's esp32.py on a Pico.
    return __import__(name) if sys.platform == name else sys.modules.get(name)


def board_module(name: str) -> "Any":
    """The firmware's module of this name. None on a laptop, or if there is none."""
    try:
        return None if is_laptop() else __import__(name)
    except ImportError:
        return None
