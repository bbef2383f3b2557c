"""Copy a journal, byte for byte, to a new file.

A board's app is stopped while its journal is read, and then restarted.
"""

import argparse
import sys
from pathlib import Path

from perdure_tools.errors import CommandError
from perdure_tools.journal.on_laptop import require_new, write_new_file
from perdure_tools.journal.places import add_source, read_source
from perdure_tools.journal.report import contents
from perdure_tools.terminal import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument("file", type=Path, help="the backup to make")


def run(args: argparse.Namespace) -> int:
    require_new(args.file)
    image = read_source(args.source, restart=not args.no_restart)
    # First, since even bytes that make no sense here may be somebody's only copy.
    write_new_file(args.file, image.data)
    try:
        found = image.survey()
    except CommandError as error:
        raise CommandError(f"{args.file} is saved, but cannot be restored: {error}")
    print(printable(f"Saved {contents(found)} from {image.origin} to {args.file}"))
    for line in found.damage:
        print(f"perdure: {printable(line)}", file=sys.stderr)
    if found.damage:
        raise CommandError("the journal is damaged, and so is its copy. Repair that.")
    return 0
