"""Measures Perdure beside its peers, and prints the table.

A run of all the rows also rewrites the table in docs/figures.md and the chart in
docs/bench.svg. A missed target is shown, and does not change the exit status.
"""

import argparse
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from dev.bench import chart
from dev.bench.row import Figures, Result, Row, judge
from dev.bench.rows import ROWS, one_round
from dev.bench.table import table
from dev.environment import ROOT
from perdure_tools.errors import CommandError

_PAGE = ROOT / "docs/figures.md"
_CHART = ROOT / "docs/bench.svg"
_TABLE_IN_PAGE = re.compile(r"(?m)^\| Work \| Where \|.*\n(\|.*\n)+")


def _measure(rows: list[Row]) -> list[Result]:
    began, results = time.monotonic(), {}

    def finish(row: Row, rounds: list[Figures]) -> None:
        results[row.name] = judge(row, rounds[::2], rounds[1::2])
        print(f"{time.monotonic() - began:4.0f} s  {row.name}", file=sys.stderr)

    # Rows that are timed by the wall clock run one at a time.
    for row in rows:
        if row.rounds > 1:
            finish(
                row, [one_round(row.name, big) for big in (False, True) * row.rounds]
            )
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        started = [
            (row, [pool.submit(one_round, row.name, big) for big in (False, True)])
            for row in rows
            if row.rounds == 1
        ]
        for row, rounds in started:
            finish(row, [future.result() for future in rounds])
    return [results[row.name] for row in rows]


def main() -> int | str:
    known = [row.name for row in ROWS]
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(known)}")
    names = parser.parse_args().rows
    if unknown := set(names) - set(known):
        parser.error(f"there is no row {min(unknown)!r}. Try {', '.join(known)}")
    try:
        if not names:
            chart.install_matplotlib()
        results = _measure([row for row in ROWS if row.name in (names or known)])
    except CommandError as error:
        return str(error)
    text = table(results)
    print(text, end="")
    if not names:
        page = _TABLE_IN_PAGE.sub(lambda _: text, _PAGE.read_text("utf-8"), count=1)
        _PAGE.write_text(page, "utf-8")
        chart.draw(results, _CHART)
    held = sum(result.holds for result in results)
    print(f"\n{held} of {len(results)} rows meet every target.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
