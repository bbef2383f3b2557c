"""Show a journal's values, events, snapshots, space and wear, and the last crashes.

It never writes, and needs none of the app's classes. Over USB a board's app is stopped
while its journal is read, and then restarted. The exit status is 1 if the journal is
damaged.
"""

import argparse
import io
import json
import sys
from datetime import UTC

from rich.console import Console

from perdure_tools.arguments import positive_number
from perdure_tools.errors import CommandError
from perdure_tools.journal.ids import find_id
from perdure_tools.journal.image import Image
from perdure_tools.journal.payloads import as_json, decode
from perdure_tools.journal.places import add_source, read_journal
from perdure_tools.journal.report import Report
from perdure_tools.journal.salvage import History
from perdure_tools.journal.times import Times, iso_time
from perdure_tools.journal.values import is_value
from perdure_tools.management.journals import for_each_journal, names_several
from perdure_tools.management.reach import add_reach
from perdure_tools.terminal import printable

_LAST = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument("--id", help="show this value or persistence id only")
    parser.add_argument(
        "--all",
        action="store_true",
        help=f"show every event in full, not the last {_LAST}",
    )
    parser.add_argument(
        "--json", action="store_true", help="print every event as one line of JSON"
    )
    parser.add_argument(
        "--rate",
        type=positive_number,
        default=1.0,
        help="events a second, for the expected flash life (default: 1)",
    )
    parser.add_argument(
        "--cycles",
        type=positive_number,
        default=100_000,
        help="erases that the flash is rated for (default: %(default)s)",
    )
    add_reach(parser)


def run(args: argparse.Namespace) -> int:
    if names_several(args):
        return for_each_journal(args, lambda image: _show(image, args))
    _show(read_journal(args), args)
    return 0


def _show(image: Image, args: argparse.Namespace) -> None:
    found = image.survey()
    histories = found.ids
    if args.id is not None:
        histories = [find_id(found, args.id, image.origin)]
    if args.json:
        _print_json(histories, Times(found), image.origin if args.to else None)
        for line in found.damage:
            print(f"perdure: {printable(line)}", file=sys.stderr)
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        report = Report(Console(), found)
        report.summary(image.origin)
        report.ids(histories)
        for history in histories:
            report.history(history, None if args.all else _LAST)
        report.blocks()
        report.life(args.rate, int(args.cycles))
        report.flaws(image.crash_log)
    if found.damage:
        raise CommandError(
            "the journal is damaged. `perdure repair` salvages the rest."
        )


def _print_json(histories: list[History], times: Times, board: str | None) -> None:
    for history in histories:
        for event in history.events:
            line = {
                "persistence_id": history.persistence_id,
                "sequence_nr": event.sequence_nr,
                "payload": as_json(decode(event.payload)),
            }
            if is_value(history):
                line |= {"kind": history.kind, "time": iso_time(times.of(event), UTC)}
            print(json.dumps({"board": board} | line if board else line))
