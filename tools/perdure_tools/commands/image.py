"""Make one flashable file from MicroPython's firmware, the library and an app.

FILE is a download from micropython.org, or your own build: the .uf2 for a Pico, the
.bin for an ESP32. `perdure flash` writes the result to a board. Like the board, the
image holds the app's secrets as plain text.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from pathlib import Path

from perdure.device.settings import FILE_NAME, SECRETS_FILE_NAME
from perdure.flash.regions.region import DEFAULT_BLOCKS
from perdure_tools.arguments import add_app_folder, add_ignore_heap, add_packing
from perdure_tools.deploy import authorities, heap
from perdure_tools.deploy.app import App, read_app
from perdure_tools.deploy.compiler import Compiler, compiler_for
from perdure_tools.deploy.inventory import inventory
from perdure_tools.deploy.placing import bundle_for
from perdure_tools.errors import CommandError
from perdure_tools.firmware.esp32 import FLASH_SIZES_MIB
from perdure_tools.firmware.files import (
    Firmware,
    micropython_version,
    read_firmware,
)
from perdure_tools.firmware.frozen import read_mark
from perdure_tools.link.profiles import board_named, known_boards
from perdure_tools.terminal import complain, printable
from perdure_tools.toolchain.interpreters import OLDEST_VERSION

# Of .mpy files, in every release from MicroPython 1.23 to at least 1.29.
_MPY_VERSION = 6


def configure(parser: argparse.ArgumentParser) -> None:
    add_app_folder(parser)
    add_packing(parser)
    add_ignore_heap(parser)
    parser.add_argument(
        "--firmware",
        metavar="FILE",
        type=Path,
        required=True,
        help="MicroPython for the board",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="IMAGE",
        type=Path,
        help="the file to write (default: build/image.uf2 or .bin in the app's folder)",
    )
    parser.add_argument(
        "--flash-mib",
        metavar="N",
        type=int,
        choices=FLASH_SIZES_MIB,
        help="an ESP32's flash size (default: what the firmware was built for)",
    )


def run(args: argparse.Namespace) -> int:
    app, firmware = read_app(args.folder), read_firmware(args.firmware)
    output = args.output or args.folder / "build" / f"image{firmware.suffix}"
    if firmware.has_app:
        raise CommandError(f"{firmware.path} has an app already. Name plain firmware.")
    _check_output(output, firmware, app)
    if app.settings.board and not firmware.suits(board_named(app.settings.board)):
        raise CommandError(
            f"{firmware.path} is for the {firmware.board_name}, and {FILE_NAME} says "
            f'"board": "{app.settings.board}"'
        )
    authorities.check_for_board(app.settings, app.files)
    version = micropython_version(firmware)
    compiler = _compiler(firmware, version)
    files = bundle_for(read_mark(firmware.code), app, compiler, args.packing)
    _check_heap(app, firmware, heap.code_sizes(files, compiler), args.ignore_heap)
    journal_kib = app.settings.journal_kib or DEFAULT_BLOCKS * 4
    on_jetstream = app.settings.jetstream
    # An ESP32 keeps its partition, which only another image could add.
    if on_jetstream and firmware.suffix == ".uf2":
        journal_kib = 0
    image, spare = firmware.with_app(
        files | inventory(files), journal_kib, args.flash_mib
    )
    if args.output is None and not output.parent.exists():
        output.parent.mkdir()
        (output.parent / ".gitignore").write_text("*\n")
    _save(output, image, app)
    summary = (
        f"Wrote {output} for the {firmware.board_name}: MicroPython {version[0]}."
        f"{version[1]}, {len(files)} file{'s' * (len(files) != 1)}"
        f"{', a journal' if journal_kib else ''} and {spare // 1024:,} KiB to spare"
    )
    print(printable(summary))
    return 0


def _check_output(output: Path, firmware: Firmware, app: App) -> None:
    inputs = [firmware.path, *(app.folder / name for name in app.files)]
    if output.exists() and (output.is_dir() or any(map(output.samefile, inputs))):
        raise CommandError(f"the image cannot replace {output}. Name another file.")
    if output.suffix.lower() != firmware.suffix:
        raise CommandError(f"name a {firmware.suffix} file for the image, not {output}")


def _compiler(firmware: Firmware, version: tuple[int, int]) -> Compiler | None:
    if version < OLDEST_VERSION:
        raise CommandError(
            f"{firmware.path} is MicroPython {version[0]}.{version[1]}, and Perdure "
            f"needs {OLDEST_VERSION[0]}.{OLDEST_VERSION[1]} or later"
        )
    compiler = compiler_for(_MPY_VERSION) if version[0] == 1 else None
    if compiler is None:
        complain("warning: no mpy-cross here suits this firmware, so source is used")
    elif firmware.architecture:
        return replace(compiler, options=(f"-march={firmware.architecture}",))
    return compiler


def _check_heap(
    app: App, firmware: Firmware, sizes: dict[str, int], ignore: bool
) -> None:
    need = heap.need_of(app, sizes)
    for board in filter(firmware.suits, known_boards()):
        if need and board.heap_kib:
            # An ESP32's firmware does not tell whether the board has PSRAM.
            is_certain = firmware.suffix == ".uf2"
            name = f"a {board.name}" if is_certain else f"an {board.name} without PSRAM"
            refuse = is_certain and not ignore
            heap.check_fit(need, board.heap_kib, name, refuse, heap.WAY_PAST)


def _save(output: Path, image: bytes, app: App) -> None:
    """Writes the file atomically, since half an image would look like firmware."""
    if not output.parent.is_dir():
        raise CommandError(f"there is no folder {output.parent}")
    warnings = app.warnings()
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".") as folder:
        unfinished = Path(folder, "image")
        unfinished.write_bytes(image)
        if app.secrets():
            unfinished.chmod(0o600)
            source = SECRETS_FILE_NAME if SECRETS_FILE_NAME in app.files else FILE_NAME
            warnings.append(f"whoever gets {output} can read the secrets of {source}")
        os.replace(unfinished, output)
    for warning in warnings:
        complain(f"warning: {warning}")
