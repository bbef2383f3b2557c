"""The facts in boards/, by which a dump of a board's flash is recognised."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_ESP_IMAGE_MAGIC = b"\xe9"


@dataclass(frozen=True)
class Board:
    name: str
    filesystem_offset: int
    filesystem_kib: int | None = None
    bootloader_offset: int | None = None
    chip_id: int | None = None

    def made(self, dump: bytes, filesystem_offset: int) -> bool:
        if self.bootloader_offset is not None:
            header = dump[self.bootloader_offset : self.bootloader_offset + 14]
            chip_id = int.from_bytes(header[12:], "little")
            return header[:1] == _ESP_IMAGE_MAGIC and chip_id == self.chip_id
        size = filesystem_offset + 1024 * (self.filesystem_kib or 0)
        return (filesystem_offset, len(dump)) == (self.filesystem_offset, size)


def known_boards() -> list[Board]:
    # A wheel holds the folder inside the package; a checkout has it at the top.
    for folder in (_PACKAGE / "boards", _PACKAGE.parents[1] / "boards"):
        paths = sorted(folder.glob("*/board.toml"))
        if paths:
            return [Board(**tomllib.loads(path.read_text("utf-8"))) for path in paths]
    return []
