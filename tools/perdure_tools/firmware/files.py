"""Tells which chip a firmware file is for, and what has been built into it."""

import re
from pathlib import Path

from perdure_tools.errors import CommandError
from perdure_tools.firmware.esp32 import Esp32Firmware
from perdure_tools.firmware.rp2 import UF2_MAGIC, Rp2Firmware
from perdure_tools.link.profiles import known_boards

Firmware = Rp2Firmware | Esp32Firmware

_MAX_FILE_BYTES = 64 << 20


def read_firmware(path: Path) -> Firmware:
    if not path.is_file():
        raise CommandError(f"there is no file {path}")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise CommandError(f"{path} is too large to be firmware")
    data = path.read_bytes()
    if data.startswith(UF2_MAGIC):
        return Rp2Firmware(path, data)
    for board in known_boards():
        if board.boots(data):
            return Esp32Firmware(path, data, board)
    chips = ", ".join(dict.fromkeys(board.chip for board in known_boards()))
    raise CommandError(f"{path} is not firmware for any of these chips: {chips}")


def micropython_version(firmware: Firmware) -> tuple[int, int]:
    banner = re.search(rb"MicroPython (?:\(.{,40}\) )?v(\d+)\.(\d+)", firmware.code)
    if banner is None:
        raise CommandError(f"{firmware.path} is not a release of MicroPython")
    return int(banner[1]), int(banner[2])
