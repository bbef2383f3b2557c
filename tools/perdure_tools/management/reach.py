"""The options that name boards, and a way to read all of those boards at once."""

import argparse
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from perdure_tools.arguments import positive_number
from perdure_tools.errors import CommandError
from perdure_tools.management.fleet import Fleet
from perdure_tools.management.remote_board import RemoteBoard
from perdure_tools.management.rollout import ANSWER_SECONDS
from perdure_tools.management.session import Cancelled

_T = TypeVar("_T")


def add_reach(
    parser: argparse.ArgumentParser,
    wait: str = f"{ANSWER_SECONDS}",
    with_app: bool = True,
) -> Any:
    """Returns their group, for the command's own. `wait` is the default, in words."""
    group = parser.add_argument_group("over the network, after `perdure keygen`")
    group.add_argument(
        "--to",
        metavar="NAME",
        action="append",
        type=_name,
        help="a node's name, or a pattern in quotes such as 'meter-*'; repeatable",
    )
    if with_app:
        group.add_argument(
            "--app",
            dest="folder",
            metavar="DIR",
            type=Path,
            default=Path("."),
            help="the app's folder, with its settings and its key (default: this one)",
        )
    group.add_argument(
        "--wait",
        metavar="SECONDS",
        type=positive_number,
        help=f"how long to wait for a board that is asleep or away (default: {wait})",
    )
    group.add_argument(
        "--via",
        metavar="URL",
        help="also use the broker or server at this address, with the app's credentials",
    )
    group.add_argument(
        "--safe-mode",
        action="store_true",
        help="stop the board's app meanwhile, if that leaves too little heap",
    )
    return group


@contextmanager
def fleet_of(args: argparse.Namespace) -> Iterator[Fleet]:
    if (
        getattr(args, "port", "auto") != "auto"
        or getattr(args, "source", "auto") != "auto"
    ):
        raise CommandError("give either --to, or a port, folder or file")
    with Fleet(args.folder, args.to, args.via) as fleet:
        yield fleet


def visit(
    fleet: Fleet, args: argparse.Namespace, work: Callable[[RemoteBoard], _T]
) -> dict[str, _T | CommandError]:
    """By name, what `work` gives for each board, or why it could not be done."""

    def at(board: RemoteBoard) -> _T | CommandError:
        deadline = time.monotonic() + (args.wait or ANSWER_SECONDS)
        try:
            return board.persevere(lambda: work(board), deadline, args.safe_mode)
        except CommandError as error:
            return error
        except Cancelled:
            return CommandError(f"{board.name} was left")

    boards = [RemoteBoard(fleet, name) for name in fleet.discover()]
    # A thread for each, since they mostly wait, and one that sleeps may take a day.
    with ThreadPoolExecutor(len(boards)) as pool:
        try:
            return dict(zip((each.name for each in boards), pool.map(at, boards)))
        except KeyboardInterrupt:
            fleet.is_closed.set()
            raise


def _name(text: str) -> str:
    if not 0 < len(text.encode(errors="replace")) <= 256 or not text.isprintable():
        raise argparse.ArgumentTypeError(f"expected a name or a pattern, not {text!r}")
    return text
