"""Put the library's real files, names and texts back into a board's console log.

It takes what a terminal such as mpremote showed. The map that this needs is on the
laptop that deployed the app, and on the board as /lib/perdure/source.map. The exit
status is 1 if a map is missing.
"""

import argparse
import codecs
import io
import sys
from pathlib import Path
from typing import cast

from perdure_tools.deploy.maps import MAP_PATHS, decoder_for, files_of
from perdure_tools.errors import CommandError
from perdure_tools.link.connection import connect
from perdure_tools.packing.source_map import MAX_BYTES, read_map
from perdure_tools.terminal import printable

_MAX_LINE_LENGTH = 1 << 14


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "log",
        metavar="FILE",
        nargs="?",
        type=Path,
        help="the log (default: standard input)",
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--map", metavar="FILE", type=Path, help="a copy of source.map")
    source.add_argument(
        "--port", help="read the map from the board on this port, whose app restarts"
    )


def run(args: argparse.Namespace) -> int:
    given = _given_map(args)
    decoder = decoder_for(lambda path, max_bytes: given)
    with args.log.open("rb") if args.log else sys.stdin.buffer as file:
        log = _as_text(cast(io.BufferedReader, file))
        while line := log.readline(_MAX_LINE_LENGTH):
            decoded = decoder.decode(line.rstrip("\r\n"))
            print(printable(decoded.expandtabs()), flush=True)
    if decoder.missing:
        advice = "Use --port or --map with the board that printed this."
        if given:
            advice = "The map that was given is of another deploy."
        raise CommandError(
            f"there is no map of {', '.join(sorted(decoder.missing))}. {advice}"
        )
    return 0


def _as_text(file: io.BufferedReader) -> io.TextIOWrapper:
    """UTF-8, or the UTF-16 that `>` writes in Windows PowerShell."""
    is_utf16 = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    encoding = "utf-16" if is_utf16 else "utf-8-sig"
    return io.TextIOWrapper(file, encoding, "replace", newline="\n")


def _given_map(args: argparse.Namespace) -> bytes:
    if args.port:
        with connect(args.port) as link:
            data = b"".join(files_of(link)(path, MAX_BYTES) for path in MAP_PATHS)
    elif args.map:
        with args.map.open("rb") as file:
            data = file.read(MAX_BYTES)
    else:
        return b""
    if read_map(data) is None:
        raise CommandError(
            f"{args.port or args.map} has no map that this release can read"
        )
    return data
