"""Salvage what can be read of a journal into a new file, and list what cannot.

The source is left as it is; `perdure restore` puts the new file in its place.
With --kib this also resizes a sound journal, and with --skip it leaves out an event
that its actor cannot apply.
"""

import argparse
import re
from pathlib import Path

from perdure.flash.regions.region import BLOCK_SIZE, MAX_BLOCKS, MIN_BLOCKS
from perdure_tools.errors import CommandError
from perdure_tools.journal.ids import find_id
from perdure_tools.journal.image import Image
from perdure_tools.journal.on_laptop import require_new, write_new_file
from perdure_tools.journal.outboxes import with_outboxes
from perdure_tools.journal.payloads import as_text, decode
from perdure_tools.journal.places import add_source, read_source
from perdure_tools.journal.rebuild import rebuild
from perdure_tools.journal.report import contents
from perdure_tools.journal.survey import Survey, read_label
from perdure_tools.journal.values import KINDS, end_era, mend_values, set_kind
from perdure_tools.terminal import printable


def _kib(text: str) -> int:
    if text.isdecimal() and int(text) in range(MIN_BLOCKS * 4, MAX_BLOCKS * 4 + 1, 4):
        return int(text)
    raise argparse.ArgumentTypeError(
        f"expected a multiple of 4 from {MIN_BLOCKS * 4} to {MAX_BLOCKS * 4}"
    )


def _naming(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if re.fullmatch("unnamed-[0-9]+", old) and new.strip():
        # Bytes that are not UTF-8 reach us as surrogates, which "replace" changes.
        encoded = new.encode(errors="replace")
        if len(encoded) <= 255 and encoded.decode() == new:
            return old, new
    raise argparse.ArgumentTypeError(
        "expected unnamed-N=ID, with an ID of 1 to 255 bytes of UTF-8"
    )


def _kind(text: str) -> tuple[str, str]:
    name, _, kind = text.rpartition("=")
    if name and kind in KINDS:
        return name, kind
    raise argparse.ArgumentTypeError("expected ID=counter, ID=dict or ID=log")


def _event(text: str) -> tuple[str, int]:
    # The last colon, since an id may hold others.
    if match := re.fullmatch("(.+):([0-9]{1,20})", text, re.DOTALL):
        return match[1], int(match[2])
    raise argparse.ArgumentTypeError("expected ID:NUMBER, such as meter:42")


def configure(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument("file", type=Path, help="the new journal to make")
    parser.add_argument(
        "--kib", type=_kib, help="the new journal's size (default: that of the old)"
    )
    parser.add_argument(
        "--name",
        type=_naming,
        action="append",
        default=[],
        metavar="unnamed-N=ID",
        help="give an id its lost name back; may be repeated",
    )
    parser.add_argument(
        "--kind",
        type=_kind,
        action="append",
        default=[],
        metavar="ID=KIND",
        help="give a counter, dict or log its lost kind back; may be repeated",
    )
    parser.add_argument(
        "--skip",
        type=_event,
        action="append",
        default=[],
        metavar="ID:NUMBER",
        help="leave out this event, and keep all numbers; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    require_new(args.file)
    image = read_source(args.source, restart=not args.no_restart)
    found = image.survey()
    for old, new in args.name:
        _rename(found, old, new)
    for name, kind in args.kind:
        set_kind(find_id(found, name, "the journal"), kind)
    skipped = [_skip(found, *event) for event in dict.fromkeys(args.skip)]
    for history, offset in with_outboxes(found):
        # The outbox's offset may be the only record left of the id's highest number.
        history.highest = max(history.highest, offset)
    mended = mend_values(found)
    original_count = _original_block_count(image, found)
    is_cut_short = image.flaws or image.block_count < original_count
    may_lack_end = found.damage and (is_cut_short or not found.capacity_bytes)
    if may_lack_end:
        end_era(found)  # The board may be in a later one.
    block_count = args.kib // 4 if args.kib else original_count
    rebuilt = Image(str(args.file), rebuild(found, block_count))
    write_new_file(args.file, rebuilt.data)
    kept = contents(rebuilt.survey())
    for line in (f"Wrote {kept} to {args.file} ({block_count * 4} KiB)", *skipped):
        print(printable(line))
    print("Damage:" if found.damage else "No damage was found.")
    for line in found.damage:
        print("  " + printable(line))
    if may_lack_end:
        print(
            "  any id's last events may be gone without being listed here, and their "
            "numbers will then be used again"
        )
    for line in mended:
        print(printable(line))
    for each in found.ids:
        if not each.named:
            loss = "actor would recover with nothing"
            if each.kind:
                loss = f"{each.kind} would start afresh"
            print(
                f"Warning: the name of {each.persistence_id!r} is lost, so its {loss}. "
                "Find out whose events these are with "
                f"`perdure inspect`, and repair again with --name {each.persistence_id}=ID."
            )
    return 0


def _rename(found: Survey, old: str, new: str) -> None:
    by_name = {each.persistence_id: each for each in found.ids}
    if old not in by_name:
        raise CommandError(f"the journal has no id {old!r}")
    if new in by_name:
        raise CommandError(f"the journal has an id {new!r} already")
    by_name[old].persistence_id, by_name[old].named = new, True
    found.damage = [line.replace(repr(old), repr(new)) for line in found.damage]


def _original_block_count(image: Image, found: Survey) -> int:
    """As the headers have it, since the image may have been cut short."""
    for block in image.blocks():
        label = read_label(block)
        if label and label.store_id == found.store_id:
            return (label.block_count << label.size_bits) // BLOCK_SIZE
    return image.block_count


def _skip(found: Survey, name: str, number: int) -> str:
    """Takes an event out of `found`, and describes it."""
    history = find_id(found, name, "the journal")
    event = next((each for each in history.events if each.sequence_nr == number), None)
    if event is None:
        raise CommandError(
            f"the journal has no event {number} of {name!r}. "
            "`perdure inspect --all` lists those that it has."
        )
    history.events.remove(event)
    covered = any(each.sequence_nr >= number for each in history.snapshots)
    return (
        f"Left out event {number} of {name!r}: {as_text(decode(event.payload)):.200}"
        + " (a later snapshot still has its effect)" * covered
    )
