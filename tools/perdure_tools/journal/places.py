"""Turns what the user named, a port, a folder or a file, into a journal."""

import argparse
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from perdure_tools.deploy.maps import files_of
from perdure_tools.deploy.preflight import settings_on
from perdure_tools.errors import CommandError
from perdure_tools.journal.crashes import decoded_log
from perdure_tools.journal.image import Image
from perdure_tools.journal.on_board import BoardJournal
from perdure_tools.journal.on_laptop import AppJournal, lock_app, read_path
from perdure_tools.link.board_link import BoardLink
from perdure_tools.link.connection import connect
from perdure_tools.management.journals import one_journal

_PORT_WITHOUT_A_FILE = re.compile(r"auto|(?i:COM)[0-9]+|(socket|rfc2217)://.+")


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        nargs="?",
        default="auto",
        help="a board's port, an app's folder, a folder of reserved files, a backup "
        "or a flash dump (default: the one attached board)",
    )
    _add_board_options(parser)


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        nargs="?",
        default="auto",
        help="a board's port or an app's folder (default: the one attached board)",
    )
    _add_board_options(parser)


def _add_board_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-restart", action="store_true", help="leave a board's app stopped"
    )


def read_journal(args: argparse.Namespace) -> Image:
    """For a command that takes both a source and --to."""
    return (
        one_journal(args) if args.to else read_source(args.source, not args.no_restart)
    )


def read_source(source: str, restart: bool) -> Image:
    if not _is_port(source):
        return read_path(Path(source))
    with connect(source, restart) as link:
        journal = BoardJournal(link)
        image = journal.read()
        if image is None:
            raise CommandError(f"{journal.name} has no journal{_why_none(link)}")
        crash_log = decoded_log(journal.crash_log(), files_of(link))
    return replace(image, crash_log=crash_log)


def _why_none(link: BoardLink) -> str:
    with suppress(CommandError):  # `perdure doctor` explains bad settings.
        nats = settings_on(link, {}).nats
        if nats and nats.journal == "jetstream":
            return (
                " on its flash: its actors keep theirs on JetStream, and it has no "
                "counter, dict or log."
            )
    return ". perdure.boot() or open_store() makes one."


@contextmanager
def open_target(target: str, restart: bool) -> Iterator[BoardJournal | AppJournal]:
    if _is_port(target):
        with connect(target, restart) as link:
            yield BoardJournal(link)
    elif os.path.isdir(target):
        with lock_app(Path(target)) as journal:
            yield journal
    else:
        raise CommandError(f"{target} is a file. Name a port or an app's folder.")


def exists(name: str) -> bool:
    """Whether this names a folder, a file or what may be a port."""
    return bool(os.path.exists(name) or _PORT_WITHOUT_A_FILE.fullmatch(name))


def _is_port(name: str) -> bool:
    path = Path(name)
    if path.is_dir() or path.is_file():
        return False
    if _PORT_WITHOUT_A_FILE.fullmatch(name) or path.is_char_device():
        return True
    raise CommandError(f"there is no port, folder or file named {name}")
