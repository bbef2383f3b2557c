"""Runs code on a board whose app has been stopped, and reads and writes its files."""

import ast
import base64
import hashlib
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from mpremote.transport import TransportExecError

from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import OLDEST_VERSION

SILENCE_SECONDS = 30
_PIECE_SIZE = 1536
_PATHS_PER_QUESTION = 16

# A file on the board with one of these names would be imported in the firmware's place.
# Once the firmware's are in sys.modules, every later import finds them there.
BUILT_INS = """
import sys
def load_built_ins():
    path = sys.path[:]
    sys.path[:] = []
    try:
        for name in 'binascii', 'hashlib', 'machine', 'os':
            loaded = sys.modules.get(name)
            if not loaded or hasattr(loaded, '__file__') or hasattr(loaded, '__path__'):
                sys.modules[name] = __import__(name)
    finally:
        sys.path[:] = path
if sys.implementation.name == 'micropython':
    load_built_ins()
"""

# Users' paths reach this code only as literals made by repr(). Its loops call feed(),
# which link/watchdog.py defines.
_AGENT = BUILT_INS + """
import binascii, gc, hashlib, os, sys
def entries(folder):
    try:
        return {e[0]: e[1] == 0x4000 for e in os.ilistdir(folder)}
    except OSError as error:
        if error.errno not in (2, 20):
            raise
def find_root():
    try:
        mounts = [path for _, path in __import__('vfs').mount()]
    except (ImportError, TypeError):
        return '/'
    return '/' if '/' in mounts else '/flash/' if '/flash' in mounts else None
def file_digest(path):
    digest = hashlib.sha256()
    with open(path, 'rb') as file:
        while piece := file.read(512):
            feed()
            digest.update(piece)
    return digest.digest()[:16]
def read_piece(path, start, size):
    with open(path, 'rb') as file:
        file.seek(start)
        return binascii.b2a_base64(file.read(size))
def remove_tree(folder):
    found = entries(folder)
    if found is not None:
        for name, is_folder in found.items():
            feed()
            (remove_tree if is_folder else os.remove)(folder + '/' + name)
        os.rmdir(folder)
def free_heap():
    gc.collect()
    return gc.mem_free() if hasattr(gc, 'mem_free') else 0
"""
_FACTS = """(
'the virtual board' if 'virtual_board' in sys.modules else sys.implementation._machine,
sys.platform,
tuple(sys.implementation.version[:3]),
getattr(sys.implementation, '_mpy', 0),
find_root(),
)"""


def digest_of(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


@dataclass(frozen=True)
class Facts:
    machine: str
    platform: str
    version: tuple[int, int, int]
    # sys.implementation._mpy; 0 if the board cannot import .mpy files.
    mpy: int
    # "/", or "/flash/" on ports such as stm32.
    root: str

    @property
    def firmware(self) -> str:
        return "MicroPython " + ".".join(map(str, self.version))

    def require_supported(self) -> None:
        if self.version < OLDEST_VERSION:
            raise CommandError(
                f"the board has {self.firmware}, and Perdure needs "
                f"{OLDEST_VERSION[0]}.{OLDEST_VERSION[1]} or later. Update its firmware."
            )


class BoardFiles(Protocol):
    """What a board lets the tools read, over USB and over the network alike."""

    @property
    def facts(self) -> Facts: ...

    def entries(self, folder: str) -> dict[str, bool] | None: ...

    def space(self) -> tuple[int, int]: ...

    def digests(self, paths: Iterable[str]) -> dict[str, bytes]: ...

    def read_file(self, path: str, max_bytes: int) -> bytes: ...


class BoardLink:
    def __init__(self, port: str, transport: Any) -> None:
        self.port = port
        self._transport = transport
        self._turn = threading.RLock()
        self.run(_AGENT)
        self.facts = Facts(*self.ask(_FACTS))
        if self.facts.root is None:
            raise CommandError(f"the board on {port} has no filesystem mounted")

    def run(self, code: str) -> bytes:
        """Returns what `code` printed."""
        with self._turn:
            output, error = self._transport.exec_raw("feed()\n" + code, SILENCE_SECONDS)
        if error:
            text = error.decode(errors="replace")
            raise TransportExecError(output, text)  # type: ignore[no-untyped-call]
        return bytes(output)

    def feed_if_idle(self) -> None:
        """Feed the watchdog from another thread, unless a command is running and feeds
        it."""
        if self._turn.acquire(blocking=False):
            try:
                self.run("")
            finally:
                self._turn.release()

    def ask(self, expression: str) -> Any:
        # Threads and timers that boot.py started may have printed too.
        answer = self.run(f"print('\\n', repr({expression}))").strip().split(b"\n")[-1]
        try:
            return ast.literal_eval(answer.decode().strip())
        except (SyntaxError, ValueError):
            raise self.garbled()

    def garbled(self) -> CommandError:
        return CommandError(f"bytes were garbled on {self.port}. Try again.")

    def entries(self, folder: str) -> dict[str, bool] | None:
        """Whether each name in `folder` is a folder; None if there is no such folder."""
        found: dict[str, bool] | None = self.ask(f"entries({folder!r})")
        return found

    def space(self) -> tuple[int, int]:
        """The filesystem's block size, and how many of its blocks are free."""
        status = self.ask(f"tuple(os.statvfs({self.facts.root!r}))")
        return int(status[1]), int(status[4])

    def blocks_in(self, paths: Iterable[str]) -> int:
        """How many blocks these files take, at most."""
        block_size, _ = self.space()
        sizes = self._ask_of_each("os.stat(path)[6]", paths).values()
        return sum(-(-size // (block_size - 8)) for size in sizes)

    def digests(self, paths: Iterable[str]) -> dict[str, bytes]:
        """What `digest_of` gives for each of these files."""
        return self._ask_of_each("file_digest(path)", paths)

    def _ask_of_each(self, expression: str, paths: Iterable[str]) -> dict[str, Any]:
        waiting, found = list(paths), list[Any]()
        for start in range(0, len(waiting), _PATHS_PER_QUESTION):
            some = waiting[start : start + _PATHS_PER_QUESTION]
            found += self.ask(f"[{expression} for path in {some!r}]")
        return dict(zip(waiting, found))

    def read_file(self, path: str, max_bytes: int) -> bytes:
        size = self.ask(f"os.stat({path!r})[6]")
        if size > max_bytes:
            raise CommandError(f"{path} on {self.port} is over {max_bytes:,} bytes")
        data = b"".join(
            base64.b64decode(self.ask(f"read_piece({path!r}, {at}, {_PIECE_SIZE})"))
            for at in range(0, size, _PIECE_SIZE)
        )
        if self.digests([path])[path] != digest_of(data):
            raise self.garbled()
        return data

    def write_file(
        self, path: str, data: bytes, sent: Callable[[int], None] = lambda size: None
    ) -> None:
        """Writes a file, telling `sent` of each piece, and checks that it reads back."""
        code = f"file = open({path!r}, 'wb')\n"
        for start in range(0, len(data), _PIECE_SIZE):
            piece = data[start : start + _PIECE_SIZE]
            text = base64.b64encode(piece)
            self.run(f"{code}file.write(binascii.a2b_base64({text!r}))")
            code = ""
            sent(len(piece))
        self.run(code + "file.close()")
        if self.digests([path])[path] != digest_of(data):
            raise CommandError(f"{path} on {self.port} did not read back as written")

    def make_folder(self, folder: str) -> None:
        self.run(f"os.mkdir({folder!r})")

    def remove_folder(self, folder: str) -> None:
        """Removes `folder`, if it exists, with all that it holds."""
        self.run(f"remove_tree({folder!r})")

    def rename(self, old: str, new: str) -> None:
        self.run(f"os.rename({old!r}, {new!r})")
