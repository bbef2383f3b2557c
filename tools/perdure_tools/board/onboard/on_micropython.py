"""Makes MicroPython's unix port look like a Pico: LittleFS at /, and nothing else."""

import io
import os
import sys

from . import clock, hardware, wire
from .flash import Flash

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# This file is typed against CPython, which has other modules under these names.
_asyncio: "Any" = __import__("_asyncio")
_builtins: "Any" = __import__("builtins")
_micropython: "Any" = __import__("micropython")
_select: "Any" = __import__("select")
_sys: "Any" = sys
_time: "Any" = __import__("time")
_vfs: "Any" = __import__("vfs")

_STREAM_POLL = 3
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
    hardware.module("time", _time, **clock.time_functions())
    hardware.module("select", _select, poll=_Poll)
    _sys.modules["_asyncio"] = _AsyncioTasks()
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
    __import__("gc").threshold(-1)


class _Poll:
    """`select.poll()`, with its timeouts by the board's clock.

    It asks streams that are written in Python itself. Given one of those, the port's
    own poll takes a millisecond even when its timeout is 0.
    """

    def __init__(self) -> None:
        self._poll = _select.poll()
        self._own: "list[_PythonStream]" = []
        self._quiet = 0

    def register(self, stream: object, events: int = 5) -> None:
        if hasattr(stream, "ioctl") and not hasattr(stream, "fileno"):
            self.unregister(stream)
            self._own.append(_PythonStream(stream, events))
        else:
            self._poll.register(stream, events)

    def modify(self, stream: object, events: int) -> None:
        for each in self._own:
            if each.stream is stream:
                each.events = events
                return
        self._poll.modify(stream, events)

    def unregister(self, stream: object) -> None:
        for each in self._own:
            if each.stream is stream:
                return self._own.remove(each)
        self._poll.unregister(stream)

    def is_ready(self, ms: int) -> bool:
        quiet, self._quiet = self._quiet, 0
        for each in self._own:
            if each.poll():
                return True
        # Such a stream cannot end the wait. A board that has been idle looks less often,
        # or a hundred would fill two cores.
        for _ in self._poll.ipoll(1 if ms and self._own and quiet < 100 else ms):
            return True
        self._quiet = min(quiet + 1, 100)
        return False

    def ipoll(self, timeout: "int | None" = -1, flags: int = 0) -> "Any":
        """Like the real one it needs no heap, unless several kinds are ready at once."""
        if timeout != 0:
            clock.wait(timeout or -1, self)
        found: Any = None
        for each in self._own:
            if each.poll():
                found = found + each.result if found else each.result
        if not found:
            return self._poll.ipoll(0, flags)
        for stream, events in self._poll.ipoll(0, flags):
            found += ((stream, events),)
        return found

    def poll(self, timeout: "int | None" = -1) -> "list[tuple[object, int]]":
        return [(stream, events) for stream, events in self.ipoll(timeout)]


class _PythonStream:
    def __init__(self, stream: "Any", events: int) -> None:
        self.stream, self.events = stream, events
        self.result = ([stream, 0],)

    def poll(self) -> bool:
        ready: int = self.stream.ioctl(_STREAM_POLL, self.events)
        self.result[0][1] = ready
        return ready > 0


class _AsyncioTasks:
    """Stands for `_asyncio`, whose queue reads the port's own ticks, in C.

    So asyncio keeps those ticks, and its tasks are brought forward at each jump.
    """

    def __getattr__(self, name: str) -> object:
        if core := _sys.modules.get("asyncio.core"):
            core.ticks = _time.ticks_ms
            self._core, self._spare = core, _asyncio.TaskQueue()
            clock.on_jump = self._bring_forward
        return getattr(_asyncio, name)

    def _bring_forward(self, ms: int) -> None:
        if queue := getattr(self._core, "_task_queue", None):
            _move_tasks(queue, self._spare, ms)
            _move_tasks(self._spare, queue, 0)


def _move_tasks(source: "Any", target: "Any", sooner_ms: int) -> None:
    now = _time.ticks_ms()
    while source.peek():
        task = source.pop()
        left_ms = max(0, _time.ticks_diff(task.ph_key, now) - sooner_ms)
        cancellation = task.data  # which a push clears
        target.push(task, _time.ticks_add(now, left_ms))
        task.data = cancellation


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
