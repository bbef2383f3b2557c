"""A running board, as its requests show it: its status, its files and its log."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from perdure.management import protocol
from perdure.management.protocol import IN_SAFE_MODE, MAX_PIECE_BYTES, STAGING
from perdure_tools.errors import CommandError
from perdure_tools.journal.crashes import MAX_LOG_BYTES
from perdure_tools.link.board_link import Facts, digest_of
from perdure_tools.management.fleet import Hello
from perdure_tools.management.session import Cancelled, NoHeap, Session, SessionLost

_T = TypeVar("_T")

FOLDER = -1
_SMALLEST_PIECE = 128
# Below each of these in free heap, pieces are halved, or their copies would starve the app.
_SCARCE_HEAP_BYTES = 16 * 1024, 9 * 1024
# What a request has room for besides its other fields.
_PATH_AND_PIECE_BYTES = 1160
_MAX_ENTRIES = 10_000
_MAX_MARK_BYTES = 1 << 18
_MAX_READINGS = 5
_MOST_SILENCES = 4
_RESTART_SECONDS = 120


@dataclass(frozen=True)
class Status:
    release: str
    facts: Facts
    # The class of its filesystem, such as "VfsLfs2".
    filesystem: str
    standing: int
    uptime_ms: int
    # Free and allocated bytes. None where CPython stands in for a board.
    heap: tuple[int, int] | None
    # The filesystem's block size, and how many of its blocks are free.
    space: tuple[int, int]
    journal_blocks: int
    # Used bytes and capacity, if the journal is mounted.
    journal_usage: tuple[int, int] | None
    crash_file: str
    chip_id: bytes


class RemoteBoard(Session):
    """`status` is that of the session's start. Any method may raise `SessionLost`."""

    status: Status
    _piece_bytes = MAX_PIECE_BYTES
    # Whether this command has stopped the board's app, and must start it again.
    _has_stopped_app = False

    @property
    def facts(self) -> Facts:
        return self.status.facts

    def connect(
        self,
        deadline: float,
        in_safe_mode: bool = False,
        accepts: Callable[[Hello], bool] = lambda _: True,
    ) -> None:
        """Opens a session, or raises `Away` if the board says no hello by then."""
        silent_boots: list[bytes] = []
        while True:
            hello = self.await_hello(deadline, accepts)
            if silent_boots.count(hello.boot_id) == _MOST_SILENCES:
                raise CommandError(
                    f"{self.name} says hello, but opens no session. Its link may lose "
                    "the larger messages."
                )
            silent_boots = [*silent_boots[-_MOST_SILENCES:], hello.boot_id]
            with contextlib.suppress(SessionLost):
                if in_safe_mode and hello.standing != IN_SAFE_MODE:
                    hello = self._enter_safe_mode(hello)
                self.open(hello)
                self.status = self._read_status()
                if heap := self.status.heap:
                    halvings = sum(heap[0] < each for each in _SCARCE_HEAP_BYTES)
                    size = MAX_PIECE_BYTES >> halvings
                    self._piece_bytes = min(self._piece_bytes, size)
                return
            # A hello in time earns a second chance.
            deadline = max(deadline, time.monotonic() + 5)

    def persevere(
        self, work: Callable[[], _T], deadline: float, in_safe_mode: bool = False
    ) -> _T:
        """What `work` returns in a session. It starts over if the session is lost, for
        as long as the board comes back as soon as it first had to."""
        patience_s = deadline - time.monotonic()
        try:
            while True:
                self.connect(time.monotonic() + patience_s, in_safe_mode)
                with contextlib.suppress(SessionLost):
                    return work()
                patience_s = max(patience_s, 60)
        finally:
            self.leave()

    def leave(self) -> None:
        """Ends the session, and any safe mode that this command asked for."""
        if self._has_stopped_app:
            with contextlib.suppress(SessionLost, Cancelled, CommandError):
                if self.ask(protocol.CLAIM) is None:
                    self.restart_with(protocol.RESTART)
        self.close()

    def restart_with(self, request: int) -> None:
        """The session ends with it."""
        self._has_stopped_app = False
        self.ask(request)
        self.forget_session()

    def space(self) -> tuple[int, int]:
        return self._read_status().space

    def sizes(self, folder: str) -> dict[str, int] | None:
        """Each entry's size, or `FOLDER`. None if there is no such folder."""
        found: dict[str, int] = {}
        skipped = 0

        def read(size: int) -> Any:
            return self.ask(protocol.LIST, folder, skipped, size // 2)

        while (page := self.in_pieces(read)[0]) is not None:
            found.update(zip(page[1::2], page[2::2]))
            skipped += max(len(page) // 2, 1)
            if not page[0]:
                return found
            if skipped > _MAX_ENTRIES:
                raise CommandError(f"{folder} on {self.name} has too many files")
        return None

    def entries(self, folder: str) -> dict[str, bool] | None:
        sizes = self.sizes(folder)
        return None if sizes is None else {n: sizes[n] == FOLDER for n in sizes}

    def digests(self, paths: Iterable[str]) -> dict[str, bytes]:
        waiting, found = list(paths), dict[str, bytes]()

        def read(size: int) -> dict[str, bytes]:
            lengths = itertools.accumulate(len(path.encode()) for path in waiting)
            some = waiting[: max(1, sum(each <= size // 3 for each in lengths))]
            return dict(zip(some, self.ask(protocol.DIGEST, *some), strict=True))

        while waiting:
            found.update(some := self.in_pieces(read)[0])
            del waiting[: len(some)]
        return found

    def read_file(self, path: str, max_bytes: int) -> bytes:
        for _ in range(_MAX_READINGS):
            data, is_one_piece = self._read_all(max_bytes, path, protocol.READ, path)
            # The app runs meanwhile, and may have written to it between two pieces.
            if is_one_piece or self.digests([path])[path] == digest_of(data):
                return data
        raise CommandError(f"{path} on {self.name} keeps changing")

    def read_if_there(self, path: str, max_bytes: int) -> bytes:
        """Empty if there is no such file. `path` is from the board's root, or absolute."""
        try:
            whole = path if path[:1] == "/" else self.facts.root + path
            return self.read_file(whole, max_bytes)
        except CommandError as error:
            if getattr(error, "errno", None) not in (2, 20):
                raise
            return b""

    def crash_log(self) -> bytes:
        return self.read_if_there(self.status.crash_file, MAX_LOG_BYTES)

    def frozen_mark(self) -> bytes:
        what = "the firmware's mark"
        return self._read_all(_MAX_MARK_BYTES, what, protocol.FROZEN_MARK)[0]

    def in_pieces(self, ask_for: Callable[[int], _T]) -> tuple[_T, int]:
        """Calls `ask_for` with a size, and returns its result and that size. Pieces
        shrink if the board's heap or its link is too poor for them."""
        while True:
            size = self._piece_bytes
            try:
                return ask_for(size), size
            except (NoHeap, SessionLost) as error:
                self._piece_bytes = max(size // 2, _SMALLEST_PIECE)
                if size == _SMALLEST_PIECE or isinstance(error, SessionLost):
                    raise

    def stage(self, name: str, data: bytes, offset: int) -> Iterator[int]:
        """Writes the rest of a staged file, and yields the size of each piece."""

        def write(size: int) -> Any:
            size = min(size, _PATH_AND_PIECE_BYTES - len(name.encode()))
            return self.ask(protocol.WRITE, name, offset, data[offset : offset + size])

        if len(name.encode()) > _PATH_AND_PIECE_BYTES - _SMALLEST_PIECE:
            raise CommandError(f"the path {name} is too long")
        while True:
            end = self.in_pieces(write)[0]
            if not (offset < end <= len(data) or end == len(data)):
                raise CommandError(f"{STAGING}/{name} on {self.name} has been changed")
            yield end - offset
            if (offset := end) == len(data):
                return

    def _read_all(self, limit: int, what: str, *request: object) -> tuple[bytes, bool]:
        """Also says whether it came in one piece."""
        pieces: list[bytes] = []
        offset = 0

        def read(size: int) -> Any:
            return self.ask(*request, offset, size)

        while True:
            piece, size = self.in_pieces(read)
            pieces.append(piece)
            offset += len(piece)
            if offset > limit:
                raise CommandError(f"{what} on {self.name} is over {limit:,} bytes")
            if len(piece) < size:
                return b"".join(pieces), len(pieces) == 1

    def _enter_safe_mode(self, hello: Hello) -> Hello:
        self.request_safe_mode(hello)
        self._has_stopped_app = True
        deadline = time.monotonic() + _RESTART_SECONDS
        again = self.await_hello(deadline, lambda each: each.boot_id != hello.boot_id)
        if again.standing != IN_SAFE_MODE:
            self._has_stopped_app = False
            raise CommandError(
                f"{self.name} came back with its app. A DutyCycle has no safe mode."
            )
        return again

    def _read_status(self) -> Status:
        release, machine, platform, version, mpy, root, *rest = self.ask(
            protocol.STATUS
        )
        facts = Facts(machine, platform, tuple(version), mpy, root)
        return Status(release, facts, *rest[:9])
