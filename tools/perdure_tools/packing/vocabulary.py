"""Names that mean something outside the library, and so keep their spelling."""

import functools
from importlib.resources import files

# The methods that MicroPython calls on a block device, a stream, a coroutine or a mapping.
CALLED_BY_FIRMWARE = frozenset(
    "readblocks writeblocks ioctl read readinto write close send throw keys".split()
)


@functools.cache
def manual_names() -> frozenset[str]:
    """Those that the manual shows. `make package` writes the list."""
    return _words("manual_names.txt")


@functools.cache
def firmware_names() -> frozenset[str]:
    """Those of MicroPython's own modules and types."""
    return _words("firmware_names.txt")


def _words(name: str) -> frozenset[str]:
    lines = (files(__package__) / name).read_text("utf-8").splitlines()
    return frozenset(w for line in lines if line[:1] != "#" for w in line.split())
