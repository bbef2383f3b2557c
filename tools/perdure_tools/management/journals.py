"""The journals of the boards that a command's --to names."""

import argparse
import re
from collections.abc import Callable
from urllib.parse import quote

from perdure_tools.errors import CommandError
from perdure_tools.journal.image import Image
from perdure_tools.management.fleet import is_pattern
from perdure_tools.management.journal_copy import copy_journal
from perdure_tools.management.reach import fleet_of, visit
from perdure_tools.management.remote_board import RemoteBoard
from perdure_tools.terminal import complain

# Windows takes these for devices, whatever follows their dot.
_DEVICE = re.compile(r"(?i)con|prn|aux|nul|(com|lpt)\d")


def names_several(args: argparse.Namespace) -> bool:
    return bool(args.to) and (len(args.to) > 1 or is_pattern(args.to[0]))


def journal_on(board: RemoteBoard) -> Image:
    image = copy_journal(board)
    if image is None:
        raise CommandError(
            f"{board.name} has no journal open on its flash. Its actors may keep theirs "
            "on JetStream."
        )
    return image


def one_journal(args: argparse.Namespace) -> Image:
    with fleet_of(args) as fleet:
        if len(names := fleet.discover()) > 1:
            raise CommandError(
                f"this needs one board, and --to names {len(names)}, such as {names[0]} "
                f"and {names[1]}. `perdure export -o FOLDER` takes several."
            )
        found = visit(fleet, args, journal_on)[names[0]]
    if isinstance(found, CommandError):
        raise found
    return found


def for_each_journal(args: argparse.Namespace, use: Callable[[Image], object]) -> int:
    """Goes on after a board that fails. Returns the exit status."""
    with fleet_of(args) as fleet:
        journals = visit(fleet, args, journal_on)
    status = 0
    for name, found in journals.items():
        try:
            if isinstance(found, CommandError):
                raise found
            use(found)
        except CommandError as error:
            complain(str(error) if name in str(error) else f"{name}: {error}")
            status = 1
    return status


def file_stem(name: str) -> str:
    """A board's name as that of a file, on any system."""
    stem = quote(name, safe=" ").replace(".", "%2E")
    return f"%{ord(stem[0]):02X}{stem[1:]}" if _DEVICE.fullmatch(stem) else stem
