"""A journal's bytes, and how they are put together from a folder of reserved files."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from perdure.errors import JournalError
from perdure.flash.regions.region import BLOCK_SIZE
from perdure_tools.errors import CommandError
from perdure_tools.journal.lost_names import recover_kinds, recover_names
from perdure_tools.journal.survey import Survey, survey

MAX_IMAGE_SIZE = 64 << 20  # Twice the largest flash that an ESP32-S3 module has.

_FILE_NAME = re.compile(r"([0-9]{3})-of-([0-9]{3})")


@dataclass(frozen=True)
class Image:
    """A journal's bytes. `flaws` are faults of its source, such as missing files."""

    origin: str
    data: bytes
    flaws: tuple[str, ...] = ()
    # The file of crashes that lay beside it.
    crash_log: bytes = b""

    @property
    def block_count(self) -> int:
        return len(self.data) // BLOCK_SIZE

    @property
    def is_blank(self) -> bool:
        return not self.flaws and not self.data.strip(b"\xff")

    def blocks(self) -> list[bytes]:
        starts = range(0, len(self.data), BLOCK_SIZE)
        return [self.data[at : at + BLOCK_SIZE] for at in starts]

    def survey(self, outline: bool = False) -> Survey:
        """All that can be read, with `flaws` counted as damage."""
        if not self.data:
            raise CommandError(f"{self.origin} is empty")
        try:
            found = survey(self.data, None, outline)
            if names := recover_names(self.data, found):
                found = survey(self.data, names, outline)
            recover_kinds(self.data, found)
        except JournalError as error:
            raise CommandError(f"{self.origin}: {error}")
        found.damage[:0] = self.flaws
        if len(self.data) % BLOCK_SIZE:
            found.damage.insert(0, "it ends in the middle of a block")
        return found


def reserved_names(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if _FILE_NAME.fullmatch(name))


def from_reserved_files(
    origin: str, names: Iterable[str], read: Callable[[str], bytes]
) -> Image:
    """Joins the files. Missing bytes become zeros, which read as damage, not free
    space."""
    present = reserved_names(names)
    counts = {int(name[7:]) for name in present}
    if len(counts) > 1:
        sizes = " and ".join(map(str, sorted(counts)))
        raise CommandError(
            f"{origin} mixes the files of journals of {sizes} blocks, as the ends of "
            "their names show. Move one set elsewhere."
        )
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
