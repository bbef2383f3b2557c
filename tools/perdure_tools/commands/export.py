"""Write a value's entries, or an actor's events, as CSV or JSON Lines.

It needs none of the app's classes. Over USB a board's app is stopped while its journal is
read, and then restarted. Gaps are listed on stderr. The exit status is 1 if damage has
cost any of the history; the rest is still written. If --to is a pattern and --output a
folder's name, each board gets a file there.
"""

import argparse
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from perdure_tools.errors import CommandError
from perdure_tools.journal.excerpt import Excerpt, add_excerpt, read_excerpt
from perdure_tools.journal.image import Image
from perdure_tools.journal.on_laptop import require_new
from perdure_tools.journal.report import count
from perdure_tools.journal.tables import write_csv, write_json_lines
from perdure_tools.management.journals import file_stem, for_each_journal, names_several
from perdure_tools.terminal import printable

_FORMATS = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


def configure(parser: argparse.ArgumentParser) -> None:
    add_excerpt(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="a new .csv or .jsonl file (default: standard output)",
    )
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("csv", "jsonl"),
        help="(default: by the file's name, or else csv)",
    )


def run(args: argparse.Namespace) -> int:
    path = None if args.output == Path("-") else args.output
    if names_several(args) and path and path.suffix.lower() not in _FORMATS:
        require_new(path)
        return for_each_journal(args, lambda image: _write_in(path, image, args))
    form = args.format or (_FORMATS.get(path.suffix.lower()) if path else "csv")
    if form is None:
        raise CommandError(f"{path} ends in neither .csv nor .jsonl. Give a --format.")
    if path:
        # An earlier export may hold entries that the board has since evicted.
        require_new(path)
    _write(read_excerpt(args), path, form, args)
    return 0


def _write_in(folder: Path, image: Image, args: argparse.Namespace) -> None:
    excerpt, form = read_excerpt(args, image), args.format or "csv"
    folder.mkdir(exist_ok=True)
    _write(excerpt, folder / f"{file_stem(image.origin)}.{form}", form, args)


def _write(
    excerpt: Excerpt, path: Path | None, form: str, args: argparse.Namespace
) -> None:
    with _opened(path) as file:
        if form == "csv":
            write_csv(excerpt, args.zone, file, mark=path is not None)
        else:
            write_json_lines(excerpt, args.zone, file)
    if path:
        entries = count(excerpt.length, "entry", "entries")
        name = excerpt.history.persistence_id
        print(printable(f"Wrote {entries} of {name!r} to {path}"), flush=True)
    excerpt.report()


@contextmanager
def _opened(path: Path | None) -> Iterator[TextIO]:
    """A file that was not finished is removed."""
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        yield sys.stdout
        sys.stdout.flush()
        return
    file = path.open("x", encoding="utf-8", newline="")
    try:
        with file:
            yield file
    except BaseException:
        path.unlink()
        raise
