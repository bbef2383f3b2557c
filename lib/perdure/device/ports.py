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
    import vfs

    mounts: Any = vfs.mount()
    for filesystem, path in mounts:
        if path == mount_point:
            return type(filesystem).__name__
    return None


def machine_module() -> "Any":
    """`machine`. None on a laptop, or if the firmware has none."""
    if is_laptop():
        return None
    try:
        import machine
    except ImportError:
        return None
    return machine


def is_rp2() -> bool:
    return not is_laptop() and rp2_module() is not None


def rp2_module() -> "Any":
    """`rp2`, or None on another port, where an import could run a user's rp2.py."""
    if sys.platform != "rp2":
        return sys.modules.get("rp2")  # A simulated board's.
    import rp2  # type: ignore[import-not-found,unused-ignore]

    return rp2


def esp32_module() -> "Any":
    """`esp32`, or None on another port, where an import could run a user's esp32.py."""
    if sys.platform != "esp32":
        return sys.modules.get("esp32")  # A simulated board's.
    import esp32  # type: ignore[import-not-found,unused-ignore]

    return esp32
