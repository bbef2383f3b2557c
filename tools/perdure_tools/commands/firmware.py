"""Build MicroPython for a board, with the library frozen into it.

Frozen code runs from flash, which leaves the heap to the app. This runs MicroPython's own
build, so it needs that source and the chip's compiler, and names what is missing. It
freezes all of the library if that fits, and otherwise leaves out what the app can spare.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from perdure_tools.deploy.app import read_app
from perdure_tools.deploy.bundle import usage_by
from perdure_tools.deploy.layers import layers_used
from perdure_tools.errors import CommandError
from perdure_tools.firmware.building import Build
from perdure_tools.firmware.files import Firmware, micropython_version
from perdure_tools.firmware.frozen import FrozenLibrary, freeze
from perdure_tools.firmware.rp2 import TooLarge
from perdure_tools.firmware.source_tree import find_target
from perdure_tools.link.profiles import board_named
from perdure_tools.packing.usage import Usage
from perdure_tools.terminal import printable, remark

# Without an app to go by, each of these is left out in turn, until the rest fits.
_WITHOUT = (
    frozenset({"nats"}),
    frozenset({"nats", "cluster", "remote"}),
    frozenset({"nats", "cluster", "remote", "management"}),
)
_OPTIONAL = frozenset({"cluster", "management", "mqtt", "nats", "remote"})

# What to pack the library for, if it is packed, and the packages to leave out.
_Choice = tuple[Usage | None, frozenset[str]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("board", metavar="BOARD", help="such as pico_w or esp32")
    parser.add_argument(
        "--micropython",
        metavar="DIR",
        type=Path,
        required=True,
        help="MicroPython's source, with the board's submodules",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        help="the file to write (default: build/perdure-BOARD.uf2 or .bin)",
    )
    parser.add_argument(
        "--app",
        metavar="DIR",
        type=Path,
        help="the app that it must suit (default: this folder, if that has a main.py)",
    )
    parser.add_argument(
        "--unpacked",
        action="store_true",
        help="freeze each module as it is, which takes a fifth more flash",
    )
    parser.add_argument("--variant", metavar="NAME", help="such as SPIRAM")
    parser.add_argument(
        "--board-dir",
        metavar="DIR",
        type=Path,
        help="MicroPython's definition of another board with the same chip",
    )


def run(args: argparse.Namespace) -> int:
    board = board_named(args.board)
    folder = args.app or (Path(".") if Path("main.py").is_file() else None)
    usage = usage_by(read_app(folder)) if folder else None
    target = find_target(board, args.micropython, args.board_dir, args.variant)
    suffix = ".uf2" if target.port.name == "rp2" else ".bin"
    output = args.output or Path("build", f"perdure-{board.key}{suffix}")
    if output.suffix.lower() != suffix or output.is_dir():
        raise CommandError(f"name a {suffix} file for the firmware, not {output}")
    if args.output and not output.parent.is_dir():
        raise CommandError(f"there is no folder {output.parent}")
    build = Build(target)
    remark(f"building, for some minutes the first time; the log is {build.log}")
    with build.locked():
        firmware, library = _largest_that_fits(build, usage, args.unpacked)
        if firmware.chip != board.chip:
            raise CommandError(
                f"{target.definition} is for the {firmware.chip}, and a {board.name} "
                f"has the {board.chip}"
            )
        _save(firmware.path, output)
    version = "%d.%d" % micropython_version(firmware)
    print(printable(f"Wrote {output}: MicroPython {version} and {library}"))
    return 0


def _choices(usage: Usage | None, unpacked: bool) -> Iterator[_Choice]:
    """The one that suits the most apps comes first."""
    whole = replace(usage or Usage(), whole=True, absent_settings=frozenset())
    for without in _packages_to_leave_out(usage):
        yield None if unpacked else whole, without
    if usage and not unpacked:
        yield usage, frozenset()


def _packages_to_leave_out(usage: Usage | None) -> Iterator[frozenset[str]]:
    yield frozenset()
    if usage is None:
        yield from _WITHOUT
    elif unused := _OPTIONAL - layers_used(usage):
        yield unused


def _largest_that_fits(
    build: Build, usage: Usage | None, unpacked: bool
) -> tuple[Firmware, FrozenLibrary]:
    compiler = build.compiler()
    for packed_for, without in _choices(usage, unpacked):
        library, modules = freeze(compiler, packed_for, without)
        try:
            return build.run(modules), library
        except TooLarge as error:
            excess_kib = -(-error.excess_bytes // 1024)
            remark(f"with {library}, the firmware is {excess_kib:,} KiB too large")
    if unpacked:
        advice = "Build without --unpacked."
    elif usage is None:
        advice = "With --app DIR, only what that app uses is frozen."
    else:
        advice = "Freeze less in the board's own manifest, or take a larger board."
    raise CommandError(f"the library does not fit this board's flash. {advice}")


def _save(built: Path, output: Path) -> None:
    """Writes the file atomically, since half of it would look like firmware."""
    if not output.parent.exists():
        output.parent.mkdir()
        (output.parent / ".gitignore").write_text("*\n")
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".") as folder:
        os.replace(shutil.copyfile(built, Path(folder, "firmware")), output)
