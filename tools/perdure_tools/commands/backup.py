"""Copy a journal, byte for byte, to a new file.

Over USB a board's app is stopped while its journal is read, and then restarted. With --to
it runs on. If that is a pattern, FILE is a new folder, which gets a file for each board.
"""

import argparse
import sys
from pathlib import Path

from perdure_tools.errors import CommandError
from perdure_tools.journal.image import Image
from perdure_tools.journal.on_laptop import require_new, write_new_file
from perdure_tools.journal.places import add_source, read_journal
from perdure_tools.journal.report import contents
from perdure_tools.management.journals import file_stem, for_each_journal, names_several
from perdure_tools.management.reach import add_reach
from perdure_tools.terminal import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument("file", metavar="FILE", type=Path, help="the backup to make")
    add_reach(parser)


def run(args: argparse.Namespace) -> int:
    require_new(args.file)
    if names_several(args):
        return for_each_journal(args, lambda image: _save_in(args.file, image))
    _save(args.file, read_journal(args))
    return 0


def _save_in(folder: Path, image: Image) -> None:
    folder.mkdir(exist_ok=True)
    _save(folder / f"{file_stem(image.origin)}.journal", image)


def _save(path: Path, image: Image) -> None:
    # First, since even bytes that make no sense here may be somebody's only copy.
    write_new_file(path, image.data)
    try:
        found = image.survey()
    except CommandError as error:
        raise CommandError(f"{path} is saved, but cannot be restored: {error}")
    print(printable(f"Saved {contents(found)} from {image.origin} to {path}"))
    for line in found.damage:
        print(f"perdure: {printable(line)}", file=sys.stderr)
    if found.damage:
        raise CommandError("the journal is damaged, and so is its copy. Repair that.")
