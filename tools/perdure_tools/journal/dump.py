"""Finds the journal in a dump of a whole flash chip, or of its filesystem."""

import functools
from dataclasses import replace

from littlefs import LittleFS
from littlefs.context import UserContext
from littlefs.errors import LittleFSError

from perdure.device import crashes
from perdure.device.storage import FOLDER_NAME, PARTITION_LABEL
from perdure.flash.layout import HEADER_SIZE
from perdure.flash.regions.region import BLOCK_SIZE
from perdure_tools.errors import CommandError
from perdure_tools.firmware.partitions import TABLE_OFFSET, TABLE_SIZE, decode_table
from perdure_tools.journal.crashes import MAX_LOG_BYTES, decoded_log
from perdure_tools.journal.fat_volume import volume_in_dump
from perdure_tools.journal.image import Image, from_reserved_files
from perdure_tools.journal.survey import read_label
from perdure_tools.link.profiles import known_boards

_SECTOR_SIZE = 512  # FAT puts files at multiples of this.


def from_dump(name: str, dump: bytes) -> Image | None:
    """The journal that the board would boot with, or None if none is found."""
    partitions = decode_table(dump[TABLE_OFFSET : TABLE_OFFSET + TABLE_SIZE])
    offset, filesystem = _mount(dump) or (0, None)
    volume = volume_in_dump(dump)
    if filesystem is None and volume is None and not partitions:
        return None
    boards = [board.name for board in known_boards() if board.made(dump, offset)]
    origin = f"{name}, a flash dump" + (f" ({boards[0]})" if boards else "")
    folder = _folder(origin, filesystem) if filesystem else None
    if volume and folder is None:
        # Any LittleFS that mounted was the small one that holds the crash log.
        filesystem = None
        data = b"".join(map(volume.block, volume.journal_blocks()))
        folder = Image(f"the FAT volume in {origin}", data)
    partition = None
    if listed := partitions.get(PARTITION_LABEL):
        if listed.end > len(dump):
            raise CommandError(f"{name} ends before partition '{PARTITION_LABEL}' does")
        where = f"partition '{PARTITION_LABEL}' in {origin}"
        partition = Image(where, dump[listed.offset : listed.end])
    image = choose(origin, folder, partition)
    if image and filesystem:
        read = functools.partial(_read, filesystem)
        log = decoded_log(read(crashes.FILE_NAME, MAX_LOG_BYTES), read)
        return replace(image, crash_log=log)
    if image and volume:
        return replace(image, crash_log=decoded_log(volume.crash_log()))
    return image


def carve(name: str, dump: bytes) -> Image | None:
    """Gathers a journal's blocks by their headers, where no filesystem leads to them.

    This is what is left after a Pico has reformatted a damaged filesystem.
    """
    stores: dict[tuple[int, int], dict[int, list[memoryview]]] = {}
    in_place = True
    for at in range(0, len(dump) - BLOCK_SIZE + 1, _SECTOR_SIZE):
        label = read_label(dump[at : at + HEADER_SIZE])
        if label and 1 << label.size_bits == BLOCK_SIZE:
            in_place &= at == label.position * BLOCK_SIZE
            copies = stores.setdefault((label.store_id, label.block_count), {})
            block = memoryview(dump)[at : at + BLOCK_SIZE]
            copies.setdefault(label.position, []).append(block)
    if in_place:
        return None
    (_, count), copies = max(stores.items(), key=lambda store: len(store[1]))
    if count * BLOCK_SIZE >= len(dump):
        return None  # The region itself, with blocks out of place.
    flaws = ["no filesystem leads to this journal; it may be old or incomplete"]
    if len(stores) > 1:
        flaws.append(f"it is the largest of {len(stores)} that have left blocks there")
    blank = [memoryview(b"\xff" * BLOCK_SIZE)]
    blocks = (
        max(map(bytes, copies.get(at, blank)), key=_recency) for at in range(count)
    )
    return Image(f"blocks found in {name}", b"".join(blocks), tuple(flaws))


def _recency(block: bytes) -> tuple[int, int]:
    label = read_label(block)
    return label.stamp if label else 0, len(block.rstrip(b"\xff"))


def choose(origin: str, folder: Image | None, partition: Image | None) -> Image | None:
    """Chooses as `perdure.boot()` does: the folder, else the partition. Raises if both
    hold a journal."""
    if folder and partition and not partition.is_blank:
        raise CommandError(
            f"{origin} has two journals, in {folder.origin} and in {partition.origin}. "
            "Copy the folder off with mpremote, and remove it from the board."
        )
    return folder or partition


def _mount(dump: bytes) -> tuple[int, LittleFS] | None:
    def has_superblock(offset: int) -> bool:
        return dump[offset + 8 : offset + 16] == b"littlefs"

    offsets = [board.filesystem_offset for board in known_boards()]
    for offset in range(0, len(dump), BLOCK_SIZE):
        if has_superblock(offset):
            # The dump may have been taken while the pair's first block was erased.
            offsets += [offset, max(0, offset - BLOCK_SIZE)]
    for offset in list(dict.fromkeys(offsets))[:32]:
        if has_superblock(offset) or has_superblock(offset + BLOCK_SIZE):
            context = UserContext(buffer=bytearray(dump[offset:]))
            # A count of 0 is read from the superblock.
            filesystem = LittleFS(
                context, mount=False, block_size=BLOCK_SIZE, block_count=0
            )
            try:
                filesystem.mount()
            except LittleFSError:
                continue
            return offset, filesystem
    return None


def _read(filesystem: LittleFS, path: str, max_bytes: int) -> bytes:
    try:
        with filesystem.open(path, "rb") as file:
            return bytes(file.read(max_bytes))
    except (LittleFSError, OSError):
        return b""


def _folder(origin: str, filesystem: LittleFS) -> Image | None:
    def read(name: str) -> bytes:
        return _read(filesystem, f"{folder}/{name}", BLOCK_SIZE + 1)

    for folder in (f"/{FOLDER_NAME}", f"/{FOLDER_NAME}.old"):
        try:
            names = filesystem.listdir(folder)
        except (LittleFSError, OSError, UnicodeError):
            continue
        return from_reserved_files(f"{folder} in {origin}", names, read)
    return None
