"""Write an image from `perdure image` to a board.

This replaces the board's firmware and all its files. An ESP32 keeps its journal if the
image has the same partition for it. Before any other journal is erased, you are asked.
"""

import argparse
from pathlib import Path

from perdure_tools.errors import CommandError
from perdure_tools.firmware import rp2_drive
from perdure_tools.firmware.consent import Consent
from perdure_tools.firmware.files import read_firmware
from perdure_tools.firmware.rp2 import Rp2Firmware
from perdure_tools.link.ports import add_port_option
from perdure_tools.terminal import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", type=Path, help="a .uf2 or .bin file")
    add_port_option(parser)
    parser.add_argument(
        "--drive",
        metavar="FOLDER",
        type=Path,
        help="where a Pico's BOOTSEL drive is mounted (default: the usual places)",
    )
    parser.add_argument(
        "--erase-journal",
        action="store_true",
        help="start with an empty journal, without being asked",
    )


def run(args: argparse.Namespace) -> int:
    image, consent = read_firmware(args.image), Consent(args.erase_journal)
    if not image.has_app:
        raise CommandError(f"{args.image} has no whole app. Add one: `perdure image`.")
    if isinstance(image, Rp2Firmware):
        rp2_drive.write(image, args.port, args.drive, consent)
    elif args.drive:
        raise CommandError(f"--drive is for a Pico; an {image.chip} has only a port")
    else:
        # Imported here, since importing esptool takes longer than most other commands
        # run.
        from perdure_tools.firmware import esp32_port

        esp32_port.write(image, args.port, consent)
    print(printable(f"Wrote {args.image} to the {image.board_name}"))
    return 0
