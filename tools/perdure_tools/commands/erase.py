"""Remove the journal of a board or a laptop app, so that it starts afresh.

A journal that holds anything is first saved to a file in the working folder. If this is
interrupted, run it again.
"""

import argparse
from pathlib import Path

from perdure_tools.journal.on_laptop import save_aside
from perdure_tools.journal.places import add_target, open_target
from perdure_tools.terminal import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)


def run(args: argparse.Namespace) -> int:
    with open_target(args.target, restart=not args.no_restart) as target:
        # Whatever was interrupted had saved the journal before it began.
        old = None if target.interrupted else target.read()
        if old is not None and old.data and not old.is_blank:
            save_aside(old, Path.cwd(), "erased")
        target.erase()
    print(printable(f"Erased the journal of {target.name}"))
    return 0
