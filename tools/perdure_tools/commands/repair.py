"""Salvage what can be read of a journal into a new file, and list what cannot.

The source is left as it is; `perdure restore` puts the new file in its place.
With --kib this also resizes a sound journal.
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

from perdure.flash.regions.folder import MAX_BLOCKS, MIN_BLOCKS
from perdure.flash.survey import Survey, identify
from perdure_tools.errors import CommandError
from perdure_tools.journal.image import Image
from perdure_tools.journal.on_laptop import require_new, write_new_file
from perdure_tools.journal.places import add_source, read_source
from perdure_tools.journal.rebuild import rebuild
from perdure_tools.journal.report import contents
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


def run(args: argparse.Namespace) -> int:
    require_new(args.file)
    image = read_source(args.source, restart=not args.no_restart)
    found = image.survey()
    for old, new in args.name:
        _rename(found, old, new)
    original_count = _original_block_count(image, found)
    block_count = args.kib // 4 if args.kib else original_count
    write_new_file(args.file, rebuild(found, block_count))
    print(printable(f"Wrote {contents(found)} to {args.file} ({block_count * 4} KiB)"))
    print("Damage:" if found.damage else "No damage was found.")
    for line in (*found.damage, *_reused_numbers(found)):
        print("  " + printable(line))
    incomplete = image.flaws or image.block_count < original_count
    if found.damage and (incomplete or not found.capacity_bytes):
        print(
            "  any id's last events may be gone without being listed here, and their "
            "numbers will then be used again"
        )
    for each in found.ids:
        if not each.named:
            print(
                f"Warning: the name of {each.persistence_id!r} is lost, so its actor "
                "would recover with nothing. Find out whose events these are with "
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
        owner = identify(block)
        if owner and owner.store_id == found.store_id:
            return owner.block_count * owner.block_size // 4096
    return image.block_count


def _reused_numbers(found: Survey) -> Iterator[str]:
    for each in found.ids:
        kept = [item.sequence_nr for item in each.events]
        kept += [item.sequence_nr for item in each.snapshots]
        last = max([each.deleted_to, *kept])
        if last < each.highest:
            yield f"{each.persistence_id!r} will use the numbers after {last} again"
