"""Show what boards have printed, and follow them, while their apps run.

A board keeps the start of its boot and its latest lines. Tracebacks have their real
names and lines, and secrets show as ***. Ctrl-C leaves.
"""

import argparse
import contextlib
import math
import threading
import time

from perdure.management import protocol
from perdure_tools.arguments import positive_number
from perdure_tools.deploy.log import Log
from perdure_tools.errors import CommandError
from perdure_tools.management.fleet import Fleet
from perdure_tools.management.reach import add_reach, fleet_of
from perdure_tools.management.remote_board import RemoteBoard
from perdure_tools.management.rollout import ANSWER_SECONDS
from perdure_tools.management.session import Cancelled, SessionLost
from perdure_tools.terminal import complain, remark

_POLL_SECONDS = 0.5
# Shorter than usual, so that a knock is waiting when a board that has slept wakes.
_SILENCE_SECONDS = 6


def configure(parser: argparse.ArgumentParser) -> None:
    add_reach(parser, f"until Ctrl-C; with --no-follow, {ANSWER_SECONDS}")
    until = parser.add_mutually_exclusive_group()
    until.add_argument(
        "--no-follow", action="store_true", help="end after what the boards have kept"
    )
    until.add_argument(
        "--seconds",
        metavar="N",
        type=positive_number,
        default=math.inf,
        help="stop following after N seconds",
    )


def run(args: argparse.Namespace) -> int:
    if not args.to:
        raise CommandError(
            "name a board with --to. Over USB, `deploy` follows the log."
        )
    followers: dict[str, _Follower] = {}
    with fleet_of(args) as fleet, contextlib.suppress(KeyboardInterrupt):
        fleet.discover()
        end = time.monotonic() + args.seconds
        try:
            while True:
                for name in set(fleet.members()).difference(followers):
                    followers[name] = _Follower(fleet, name, args)
                    followers[name].start()
                time.sleep(0.05)
                if time.monotonic() > end or not any(
                    each.is_alive() for each in followers.values()
                ):
                    break
        finally:
            fleet.is_closed.set()
            for each in followers.values():
                each.join()
    for each in followers.values():
        if not (each.has_answered or each.has_failed):
            complain(f"{each.name} has not answered")
    return int(
        any(each.has_failed or not each.has_answered for each in followers.values())
    )


class _Follower(threading.Thread):
    has_answered = has_failed = False
    # Keeps the lines of several boards apart.
    _printing = threading.Lock()

    def __init__(self, fleet: Fleet, name: str, args: argparse.Namespace) -> None:
        super().__init__(name=name, daemon=True)
        self._board, self._args = RemoteBoard(fleet, name), args
        is_one_of_many = fleet.has_pattern or len(fleet.wanted) > 1
        self._log = Log(f"{name} | " * is_one_of_many)
        self._log.hide(list(fleet.settings.secret_texts))
        self._boot_id, self._position = b"", 0

    def run(self) -> None:
        board, args = self._board, self._args
        is_patient = not args.no_follow and board.fleet.is_known(board.name)
        wait_s = args.wait or (math.inf if is_patient else ANSWER_SECONDS)
        try:
            while True:
                board.connect(time.monotonic() + wait_s, args.safe_mode)
                self.has_answered = True
                with contextlib.suppress(SessionLost):
                    return self._follow()
                wait_s = args.wait or (ANSWER_SECONDS if args.no_follow else math.inf)
        except CommandError as error:
            self.has_failed = True
            complain(str(error))
        except Cancelled:
            pass
        finally:
            board.leave()

    def _follow(self) -> None:
        board = self._board
        if board.boot_id != self._boot_id:
            if self._boot_id:
                self._remark("has restarted")
            self._boot_id, self._position = board.boot_id, 0
            self._log.forget_unfinished_line()
            self._log.decode_from(board.read_if_there)
            if board.status.standing == protocol.IN_SAFE_MODE:
                self._remark("is in safe mode; `perdure inspect` shows its crashes")
        end = None
        while True:
            start, text, printed = board.in_pieces(self._read)[0]
            if start > self._position:
                # The first line would lack its beginning, and a secret's with it.
                cut, newline, rest = text.partition(b"\n")
                self._remark(
                    f"no longer has {start - self._position + len(cut + newline):,} bytes"
                )
                self._log.forget_unfinished_line()
                start, text = start + len(cut + newline), rest
            with self._printing:
                self._log.add(text)
            self._position, end = start + len(text), end or printed
            if self._args.no_follow and self._position >= end:
                return
            if not text:
                time.sleep(_POLL_SECONDS)

    def _read(self, size: int) -> tuple[int, bytes, int]:
        request = protocol.LOG, self._position, size
        start, text, printed = self._board.ask(*request, silence_s=_SILENCE_SECONDS)[:3]
        return start, text, printed

    def _remark(self, text: str) -> None:
        with self._printing:
            remark(f"{self._board.name} {text}")
