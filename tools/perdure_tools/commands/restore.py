"""Put a backup on a board, or into a laptop app's folder.

A journal that holds anything is replaced only with --replace, and is first saved to a
file beside the backup. If a restore is interrupted, run it again.
"""

import argparse
from pathlib import Path

from perdure.flash.regions.region import BLOCK_SIZE
from perdure_tools.errors import CommandError
from perdure_tools.journal.image import Image
from perdure_tools.journal.on_board import BoardJournal
from perdure_tools.journal.on_laptop import read_path, save_aside
from perdure_tools.journal.outboxes import with_outboxes
from perdure_tools.journal.places import add_target, open_target
from perdure_tools.journal.rebuild import rebuild
from perdure_tools.journal.report import contents
from perdure_tools.journal.survey import Survey
from perdure_tools.journal.values import end_era
from perdure_tools.terminal import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "backup", type=Path, help="a backup, or any file or folder that inspect reads"
    )
    add_target(parser)
    parser.add_argument(
        "--replace", action="store_true", help="replace the journal that is there"
    )


def run(args: argparse.Namespace) -> int:
    if not (args.backup.is_file() or args.backup.is_dir()):
        raise CommandError(f"there is no backup named {args.backup}")
    image = read_path(args.backup)
    found = image.survey()
    if found.damage:
        raise CommandError(
            f"{image.origin} is damaged ({found.damage[0]}). Restore what "
            "`perdure repair` makes of it."
        )
    with open_target(args.target, restart=not args.no_restart) as target:
        # An interrupted restore had saved the journal before it began.
        old = None if target.interrupted else target.read()
        there = _survey_of(old)
        reached = {each.persistence_id: each.highest for each in there.ids}
        forwarding = [history for history, _ in with_outboxes(found)]
        behind = [x for x in forwarding if x.highest < reached.get(x.persistence_id, 0)]
        for history in behind:
            # A receiver has seen these numbers, and would drop new events as repeats.
            history.highest = reached[history.persistence_id]
        # Only a board's clock carries an era through a reset.
        has_ended = isinstance(target, BoardJournal) and end_era(found, there)
        block_count = target.fixed_blocks or image.block_count
        fits = (block_count, BLOCK_SIZE) == (image.block_count, found.block_size)
        if behind or has_ended or not fits:
            image = Image(image.origin, rebuild(found, block_count))
            found = image.survey()
        if old is not None and old.data != image.data and (held := _held(old)):
            if not args.replace:
                raise CommandError(
                    f"{target.name} holds {held}. Add --replace to replace that."
                )
            save_aside(old, args.backup.resolve().parent, "replaced")
        target.replace(image)
    print(printable(f"Restored {contents(found)} to {target.name}"))
    for history in forwarding:
        if reached.get(history.persistence_id, 0) < history.highest:
            print(
                f"Warning: if the outbox of {history.persistence_id!r} has sent events "
                "since this backup, give it a new `source`. Otherwise its receiver takes "
                "the next events for repeats."
            )
    return 0


def _survey_of(image: Image | None) -> Survey:
    try:
        return image.survey() if image else Survey(BLOCK_SIZE)
    except CommandError:
        return Survey(BLOCK_SIZE)


def _held(image: Image) -> str:
    """What would be lost with this journal, if anything."""
    if not image.data or image.is_blank:
        return ""
    try:
        found = image.survey()
    except CommandError:
        return "data that is not a journal of this release"
    if found.damage:
        return f"a damaged journal with {contents(found)}"
    return contents(found) if found.ids else ""
