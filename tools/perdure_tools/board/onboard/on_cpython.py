"""Makes CPython stand in for a board: a folder for its files, raw flash for the log."""

import builtins
import errno
import functools
import io
import linecache
import math
import os
import posixpath
import select
import selectors
import shutil
import signal
import sys
import threading
import time
import traceback
from collections import namedtuple
from collections.abc import Callable, Iterator
from importlib.machinery import FileFinder, PathFinder, SourceFileLoader
from types import SimpleNamespace
from typing import Any

from . import clock, hardware, wire
from .flash import Flash

BANNER = "CPython %d.%d.%d" % sys.version_info[:3]
PASTE_WINDOW = 4096

_TICKS_PERIOD = 1 << 30
_host_open = open
_host_select = vars(select)
_Uname = namedtuple("_Uname", "sysname nodename release version machine")
_MAX_NAME_BYTES = 255


class _Files:
    """The functions of a board's `os`, with a folder of the laptop as the root."""

    def __init__(self, root: str) -> None:
        self.root = root
        os.makedirs(root, exist_ok=True)
        os.chdir(root)

    def getcwd(self) -> str:
        inside = os.path.relpath(os.getcwd(), self.root).replace(os.sep, "/")
        return posixpath.normpath("/" + inside)

    def host_path(self, path: str) -> str:
        absolute = posixpath.normpath(posixpath.join(self.getcwd(), path))
        return os.path.join(self.root, *absolute.split("/"))

    def confine(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def confined(path: str = "", *args: Any, **kwargs: Any) -> Any:
            try:
                return function(self.host_path(path), *args, **kwargs)
            except OSError as error:
                error.filename = path
                raise

        return confined

    def rename(self, old: str, new: str) -> None:
        os.replace(self.host_path(old), self.host_path(new))


def _ilistdir(path: str) -> Iterator[tuple[str, int, int, int]]:
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if entry.is_dir():
            yield entry.name, 0x4000, 0, 0
        else:
            yield entry.name, 0x8000, 0, entry.stat().st_size


def _statvfs(path: str) -> tuple[int, ...]:
    total, _, free = (size // wire.BLOCK_SIZE for size in shutil.disk_usage(path))
    sizes = wire.BLOCK_SIZE, wire.BLOCK_SIZE, total, free, free
    return *sizes, 0, 0, 0, 0, _MAX_NAME_BYTES


def _open(path: str, mode: str = "r", *args: Any, **options: Any) -> Any:
    if "b" not in mode:
        options.setdefault("newline", "\n")  # A board translates no line ends.
    return _host_open(path, mode, *args, **options)


def _ticks_diff(later: int, earlier: int) -> int:
    half = _TICKS_PERIOD // 2
    return (later - earlier + half) % _TICKS_PERIOD - half


def _by_the_clock(wait: Callable[[float], Any], seconds: float | None) -> Any:
    """What `wait(seconds)` returns, with those seconds passing on the board's clock."""

    def is_ready(ms: int) -> bool:
        found[:] = [wait(ms / 1000)]
        return any(found[0])

    found: list[Any] = []
    ms = -1 if seconds is None else math.ceil(seconds * 1000)
    clock.wait(ms, SimpleNamespace(is_ready=is_ready))
    return found[0]


class _Poll:
    def __init__(self) -> None:
        self._poll = _host_select["poll"]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._poll, name)

    def poll(self, ms: float | None = None) -> Any:
        seconds = None if ms is None or ms < 0 else ms / 1000
        return _by_the_clock(lambda s: self._poll.poll(s * 1000), seconds)


class _Selector(selectors.DefaultSelector):
    def select(self, timeout: float | None = None) -> Any:
        return _by_the_clock(super().select, timeout and max(timeout, 0))


def _select(read: Any, write: Any, fail: Any, seconds: float | None = None) -> Any:
    wait = functools.partial(_host_select["select"], read, write, fail)
    return _by_the_clock(wait, seconds)


def _install_clock() -> None:
    skipped_ms, monotonic = 0, time.monotonic

    def on_jump(ms: int) -> None:
        nonlocal skipped_ms
        skipped_ms += ms

    clock.on_jump = on_jump
    vars(time).update(
        clock.time_functions(),
        monotonic=lambda: monotonic() + skipped_ms / 1000,  # asyncio's clock
        sleep_us=lambda us: clock.real_sleep_ms(us / 1000),
        ticks_add=lambda ticks, delta: (ticks + delta) % _TICKS_PERIOD,
        ticks_diff=_ticks_diff,
    )
    waits = {"select": _select, "poll": _Poll}
    hardware.module(
        "select", select, **{name: waits[name] for name in waits.keys() & _host_select}
    )
    vars(selectors)["DefaultSelector"] = _Selector


def _find_cryptography(name: str, *_: object) -> Any:
    """The one package of the laptop's that the library needs, as it has no AES of its own."""
    if name in ("cryptography", "_cffi_backend"):
        return PathFinder.find_spec(name, [os.environ["PERDURE_CRYPTOGRAPHY"]])
    return None


def open_orders(descriptor: int) -> Any:
    if sys.platform == "win32":
        import msvcrt

        descriptor = msvcrt.open_osfhandle(descriptor, os.O_RDONLY)
    return _host_open(descriptor, "rb", buffering=0)


def install(flash: Flash, flash_path: str) -> None:
    files = _Files(os.path.realpath(flash_path + ".files"))
    by_path = ("chdir", "listdir", "mkdir", "remove", "rmdir", "stat", "unlink")
    hardware.module(
        "os",
        os,
        getcwd=files.getcwd,
        ilistdir=files.confine(_ilistdir),
        rename=files.rename,
        replace=files.rename,
        # Windows has none of these three, and a board has all.
        statvfs=files.confine(_statvfs),
        sync=lambda: None,
        uname=lambda: _Uname(
            "virtual", "virtual", BANNER.split()[1], BANNER, "virtual"
        ),
        **{name: files.confine(getattr(os, name)) for name in by_path},
    )
    vars(builtins)["open"] = files.confine(_open)
    vars(linecache)["getline"] = lambda *_: ""  # A board's tracebacks quote no source.
    _install_clock()
    hardware.install_machine(None, flash_path)
    hardware.module("virtual_board", flash=None, region=flash)
    sys.path[:1] = ["", "/lib"]  # in place of the firmware's folder
    sys.path_importer_cache["/lib"] = FileFinder(
        files.host_path("/lib"), (SourceFileLoader, [".py"])
    )
    sys.meta_path.append(SimpleNamespace(find_spec=_find_cryptography))
    # Unbuffered, so that input which nobody has read yet outlives a soft reset.
    sys.stdin = io.TextIOWrapper(io.FileIO(0, closefd=False), encoding="utf-8")
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(newline="\n")
    signal.signal(signal.SIGINT, signal.default_int_handler)


def wait_for_input() -> None:
    """Nothing to do: a blocking read does not hold up the pin interrupts' thread."""


def read_some(most: int) -> bytes:
    """A read for each byte would be slow, above all on Windows."""
    return sys.stdin.buffer.read(most)


def run_file(path: str, scope: dict[str, Any]) -> None:
    with open(path, "rb") as file:
        source = file.read()
    exec(compile(source, path, "exec"), scope)


def format_error(error: BaseException) -> str:
    lines = ["Traceback (most recent call last):\n"]
    for frame, number in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        if os.path.dirname(code.co_filename) != os.path.dirname(__file__):
            lines.append(
                f'  File "{code.co_filename}", line {number}, in {code.co_name}\n'
            )
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        # mpremote tells a missing file from a failure by this form.
        lines.append(f"OSError: [Errno {error.errno}] {errno.errorcode[error.errno]}\n")
    else:
        lines += traceback.format_exception_only(error)
    return "".join(lines)


def schedule(function: Callable[[object], None]) -> None:
    function(None)


def interrupt() -> None:
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def die() -> None:
    os._exit(1)
