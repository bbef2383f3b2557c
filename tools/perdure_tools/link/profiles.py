"""The facts in boards/, by which firmware and dumps of a board's flash are recognised."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from perdure_tools.errors import CommandError

_PACKAGE = Path(__file__).resolve().parents[1]
_ESP_IMAGE_MAGIC = b"\xe9"


@dataclass(frozen=True)
class Board:
    # The folder's name, which is what perdure.json calls the board.
    key: str
    name: str
    chip: str
    filesystem_offset: int
    filesystem_kib: int | None = None
    # Its folder in the `boards` of MicroPython's port.
    micropython_board: str | None = None
    # Free at boot on stock firmware, with the radio on. None if that is not known.
    heap_kib: int | None = None
    # Only for Espressif's chips. An RP2 firmware file tells these itself.
    bootloader_offset: int | None = None
    chip_id: int | None = None
    architecture: str | None = None

    def boots(self, header: bytes) -> bool:
        """Whether `header` starts a bootloader or a program for this Espressif chip."""
        chip_id = int.from_bytes(header[12:14], "little")
        return header[:1] == _ESP_IMAGE_MAGIC and chip_id == self.chip_id

    def made(self, dump: bytes, filesystem_offset: int) -> bool:
        if self.bootloader_offset is not None:
            return self.boots(dump[self.bootloader_offset :][:14])
        size = filesystem_offset + 1024 * (self.filesystem_kib or 0)
        return (filesystem_offset, len(dump)) == (self.filesystem_offset, size)


def known_boards() -> list[Board]:
    # A wheel holds the folder inside the package; a checkout has it at the top.
    for folder in (_PACKAGE / "boards", _PACKAGE.parents[1] / "boards"):
        if paths := sorted(folder.glob("*/board.toml")):
            return [_read(path) for path in paths]
    return []


def board_named(key: str) -> Board:
    boards = {board.key: board for board in known_boards()}
    if key not in boards:
        raise CommandError(f"no board is called {key}. There are {', '.join(boards)}.")
    return boards[key]


def _read(path: Path) -> Board:
    try:
        return Board(path.parent.name, **tomllib.loads(path.read_text("utf-8-sig")))
    except (TypeError, ValueError) as error:
        raise CommandError(f"{path} does not describe a board: {error}")
