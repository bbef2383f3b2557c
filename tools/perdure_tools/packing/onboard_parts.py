"""Lets MicroPython import a part out of a joined file; see joining.py.

It imports only from filesystems, so this is one, for the moment of an import. Its name
ends in "s", so that it is given back like the code that only `boot()` runs.
"""

import sys

if False:  # For type checkers. To name it TYPE_CHECKING would take heap.
    from typing import Any

# Each part's name and its offset, with spaces around. The packer fills it in.
_INDEX = b""


class Part:
    def __init__(self, name: str) -> None:
        self.name = name
        self.path = None
        at = _INDEX.find((" " + name + " ").encode())
        if at >= 0:
            at += len(name) + 2
            self.offset = int(_INDEX[at : _INDEX.find(b" ", at)])
            __import__("vfs").mount(self, "/_")
            package: Any = sys.modules["perdure"]
            self.path, package.__path__ = package.__path__, "/_"

    def close(self) -> None:
        if self.path is not None:
            package: Any = sys.modules["perdure"]
            package.__path__, self.path = self.path, None
            __import__("vfs").umount(self)

    def mount(self, *_: object) -> None:
        pass

    umount = mount

    def stat(self, path: str) -> "tuple[int, ...]":
        # With no allocation, as MicroPython would take a MemoryError for "not there".
        if not path.endswith(".mpy"):
            raise OSError(2)
        return 0x8000, 0, 0, 0, 0, 0, 0, 0, 0, 0

    def open(self, *_: object) -> "Any":
        """The loader reads no further than the part's end."""
        name = "/_start_up.mpy" if self.name[-1] == "s" else "/_staying.mpy"
        file = open(str(self.path) + name, "rb")
        file.seek(self.offset)
        self.close()  # Now, since the part's own imports come next.
        return file
