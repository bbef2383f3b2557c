"""Makes MicroPython's unix port look like a Pico: LittleFS at /, and nothing else."""

import io
import os
import sys

from . import hardware, wire
from .flash import Flash

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# This file is typed against CPython, which has other modules under these names.
_builtins: "Any" = __import__("builtins")
_micropython: "Any" = __import__("micropython")
_select: "Any" = __import__("select")
_sys: "Any" = sys
_time: "Any" = __import__("time")
_vfs: "Any" = __import__("vfs")

_byte = bytearray(1)
_stdin = _select.poll()
_stdin.register(sys.stdin, _select.POLLIN)

BANNER = "MicroPython v%d.%d.%d" % sys.implementation.version[:3]
PASTE_WINDOW = 256


def open_orders(descriptor: int) -> "Any":
    return open(descriptor, "rb")


def install(flash: Flash, flash_path: str) -> None:
    hardware.install_machine(__import__("machine"), flash_path)
    hardware.module("virtual_board", flash=flash, region=None)
    hardware.module("micropython", _micropython, kbd_intr=_set_interrupt_character)
    # The port's own sleep() would hold back pin interrupts until it ends.
    hardware.module("time", _time, sleep=lambda s: _time.sleep_ms(int(s * 1000)))
    # Code that sees "linux" takes it that there are no interrupts to wake it.
    hardware.module("sys", sys, platform="virtual")
    sys.path[:] = ["", ".frozen", "/lib"]
    try:
        filesystem = _vfs.VfsLfs2(flash, progsize=256)
    except OSError:
        _vfs.VfsLfs2.mkfs(flash, progsize=256)
        filesystem = _vfs.VfsLfs2(flash, progsize=256)
    _vfs.umount("/")
    _vfs.mount(filesystem, "/")
    os.chdir("/")


def _set_interrupt_character(character: int) -> None:
    wire.report(wire.CTRL_C_INTERRUPTS if character == 3 else wire.CTRL_C_IS_DATA)


def wait_for_input() -> None:
    # A blocking read would hold back pin interrupts too.
    while not _stdin.poll(20):
        pass


def read_some(most: int) -> bytearray:
    """One byte, since a longer read would wait until it is full. It allocates nothing."""
    return _byte if _sys.stdin.buffer.readinto(_byte) else bytearray()


def run_file(path: str, scope: "dict[str, Any]") -> None:
    _builtins.execfile(path, scope)


def format_error(error: BaseException) -> str:
    text = io.StringIO()
    _sys.print_exception(error, text)
    lines = text.getvalue().split("\n")
    return "\n".join(line for line in lines if "/onboard/" not in line)


def schedule(function: "Callable[[object], None]") -> None:
    while True:
        try:
            _micropython.schedule(function, None)
            return
        except RuntimeError:  # the queue is full
            _time.sleep_ms(1)


def die() -> None:
    os.system("kill -KILL $PPID")  # sys.exit() would end only the calling thread
