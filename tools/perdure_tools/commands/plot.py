"""Draw a value's entries, or an actor's events, in a window or to a file.

It needs matplotlib: pip install "perdure[plot]". Each field gets a panel, and a line
breaks where entries are missing. The exit status is 1 if damage has cost any of the
history; the rest is still drawn.
"""

import argparse
from pathlib import Path

from perdure_tools.errors import CommandError
from perdure_tools.journal.excerpt import add_excerpt, read_excerpt
from perdure_tools.journal.ids import listed
from perdure_tools.journal.report import count
from perdure_tools.journal.series import MAX_LEVELS, Series, read_series
from perdure_tools.terminal import complain, printable

_MAX_PANELS = 8


def configure(parser: argparse.ArgumentParser) -> None:
    add_excerpt(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="a .png, .svg or .pdf file (default: a window)",
    )
    parser.add_argument(
        "--field",
        action="append",
        default=[],
        help="draw this column of `perdure export`; may be repeated (default: all)",
    )
    parser.add_argument(
        "--by-number",
        action="store_true",
        help="draw by sequence number, not by time, which shows undated entries too",
    )


def run(args: argparse.Namespace) -> int:
    try:
        from perdure_tools.journal.chart import Chart, require_window
    except ModuleNotFoundError as error:
        raise CommandError(
            f'plotting needs {error.name}, which pip install "perdure[plot]" brings'
        )
    path = args.output
    if path is None:
        require_window()
    elif path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise CommandError(f"{path} does not end in .png, .svg or .pdf")
    elif not path.parent.is_dir():
        raise CommandError(f"there is no folder {path.parent}")
    excerpt = read_excerpt(args)
    name, kind = excerpt.history.persistence_id, excerpt.history.kind
    found, undated = read_series(excerpt)
    if not found:
        excerpt.report()
        lacks = f"no numbers, and no field with up to {MAX_LEVELS} different texts"
        if not excerpt.length:
            lacks = "no entries" + " in that range" * bool(args.since or args.until)
        raise CommandError(f"nothing to draw: {name!r} has {lacks}")
    by_time = not args.by_number and 2 * undated <= excerpt.length
    notes, drawn = [], excerpt.length
    if by_time and undated:
        drawn -= undated
        notes.append(count(undated, "undated entry", "undated entries") + " not shown")
        complain("undated entries are drawn only with --by-number")
    if excerpt.is_damaged:
        notes.append("the journal is damaged, so entries may be missing")
    chart = Chart(
        f"{name} ({kind})" if kind else name,
        _chosen(found, args.field),
        by_time,
        kind in ("counter", "dict"),
        args.zone,
        notes,
    )
    if path:
        chart.save(path)
        entries = count(drawn, "entry", "entries")
        print(printable(f"Drew {entries} of {name!r} to {path}"), flush=True)
    else:
        chart.show()
    excerpt.report()
    return 0


def _chosen(found: dict[str, Series], typed: list[str]) -> dict[str, Series]:
    names = [name if name in found else name.strip() for name in typed]
    for name in names:
        if name not in found:
            raise CommandError(
                f"no field {name!r} can be drawn; those that can are {listed([*found])}"
            )
    if len(set(names)) > _MAX_PANELS:
        raise CommandError(f"a chart has room for {_MAX_PANELS} fields")
    if not names:
        names = sorted(found, key=lambda name: not found[name].has_numbers)
        if rest := names[_MAX_PANELS:]:
            complain(f"no room for {listed(rest)}; choose with --field")
    return {name: found[name] for name in names[:_MAX_PANELS]}
