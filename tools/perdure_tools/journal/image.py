"""A journal's bytes, and how they are put together from a folder of reserved files."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from perdure.flash.regions.region import BLOCK_SIZE
from perdure_tools.errors import CommandError

MAX_IMAGE_SIZE = 64 << 20  # Twice the largest flash that an ESP32-S3 module has.

_FILE_NAME = re.compile(r"([0-9]{3})-of-([0-9]{3})")


@dataclass(frozen=True)
class Image:
    """`flaws` tells what was already wrong with the place that `data` came from."""

    origin: str
    data: bytes
    flaws: tuple[str, ...] = ()

    @property
    def block_count(self) -> int:
        return len(self.data) // BLOCK_SIZE

    @property
    def is_blank(self) -> bool:
        return not self.flaws and not self.data.strip(b"\xff")

    def blocks(self) -> list[bytes]:
        return split_blocks(self.data)


def split_blocks(data: bytes) -> list[bytes]:
    return [data[at : at + BLOCK_SIZE] for at in range(0, len(data), BLOCK_SIZE)]


def reserved_names(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if _FILE_NAME.fullmatch(name))


def from_reserved_files(
    origin: str, names: Iterable[str], read: Callable[[str], bytes]
) -> Image:
    """What is missing becomes zeros, which the log takes for damage, not free space."""
    present = reserved_names(names)
    counts = {int(name[7:]) for name in present}
    if len(counts) > 1:
        sizes = " and ".join(map(str, sorted(counts)))
        raise CommandError(f"{origin} mixes the files of journals of {sizes} blocks")
    count = counts.pop() if counts else 0
    flaws = [] if count else ["the folder has no files"]
    blocks = []
    for index in range(count):
        name = f"{index:03}-of-{count:03}"
        block = read(name) if name in present else b""
        if name not in present:
            flaws.append(f"file {name} is missing")
        elif len(block) != BLOCK_SIZE:
            too = "short" if len(block) < BLOCK_SIZE else "long"
            flaws.append(f"file {name} is too {too}")
        blocks.append(block[:BLOCK_SIZE].ljust(BLOCK_SIZE, b"\0"))
    return Image(origin, b"".join(blocks), tuple(flaws))
