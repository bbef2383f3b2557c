"""Arguments that several commands take."""

import argparse
import math
from pathlib import Path


def positive_number(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number, not {text!r}")


def add_app_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        metavar="DIR",
        nargs="?",
        type=Path,
        default=Path("."),
        help="the app's folder, which holds main.py (default: this one)",
    )


def add_unpacked(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--unpacked",
        action="store_true",
        help="keep the library's line numbers and private names, at a cost in heap",
    )
