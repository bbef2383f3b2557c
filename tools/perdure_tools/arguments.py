"""Arguments that several commands take."""

import argparse
import math
from pathlib import Path

from perdure_tools.deploy.bundle import Packing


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


def add_ignore_heap(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ignore-heap",
        action="store_true",
        help="go ahead although the app is estimated not to fit the board's heap",
    )


def add_packing(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--whole",
        dest="packing",
        action="store_const",
        const=Packing.WHOLE,
        default=Packing.FOR_THE_APP,
        help="leave nothing out of the library's packages that the app uses",
    )
    choice.add_argument(
        "--unpacked",
        dest="packing",
        action="store_const",
        const=Packing.NONE,
        default=Packing.FOR_THE_APP,
        help="the same, with each module compiled as it is, at a further cost in heap",
    )
