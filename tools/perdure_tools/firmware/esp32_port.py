"""Writes an image through an Espressif chip's serial bootloader, with esptool."""

import contextlib
import io
from collections.abc import Callable, Iterator
from typing import Any

from esptool import cmds
from esptool.util import FatalError
from littlefs import LittleFS
from littlefs.context import UserContext
from littlefs.errors import LittleFSError

from perdure.device.storage import FOLDER_NAME, PARTITION_LABEL
from perdure.flash.layout import HEADER_SIZE
from perdure.flash.regions.region import BLOCK_SIZE
from perdure_tools.errors import CommandError
from perdure_tools.firmware.consent import Consent
from perdure_tools.firmware.esp32 import FILESYSTEM_LABEL, Esp32Firmware
from perdure_tools.firmware.partitions import (
    TABLE_OFFSET,
    TABLE_SIZE,
    Partition,
    decode_table,
)
from perdure_tools.journal.survey import read_label
from perdure_tools.link import ports
from perdure_tools.terminal import remark

_BAUD_RATE = 460_800

Read = Callable[[int, int], bytes]


def write(image: Esp32Firmware, port: str, consent: Consent) -> None:
    port = ports.choose(port)
    with _bootloader(port) as chip:
        if chip.CHIP_NAME != image.chip:
            raise CommandError(
                f"{image.path} is for an {image.chip}, and the board on {port} has an "
                f"{chip.CHIP_NAME}"
            )
        chip_size = _flash_size(chip)
        needed = max(each.end for each in image.table.values())
        if chip_size and chip_size < needed:
            raise CommandError(
                f"{image.path} needs {needed / 2**20:g} MiB of flash, and the board on "
                f"{port} has {chip_size >> 20}. Make it again with --flash-mib."
            )

        def read(offset: int, size: int) -> bytes:
            return bytes(cmds.read_flash(chip, offset, size, no_progress=True) or b"")

        journal = image.table[PARTITION_LABEL]
        with contextlib.redirect_stdout(io.StringIO()):
            keep, endangered = False, None
            if not consent.given:
                keep, endangered = _find_journal(read, journal, chip_size or needed)
        if endangered:
            consent.ask(f"the board on {port} {endangered}")
        pieces = [(image.offset, image.flash[image.offset :])]
        if keep:
            remark(f"the board keeps its journal, in partition '{PARTITION_LABEL}'")
            pieces = [(image.offset, image.flash[image.offset : journal.offset])]
            pieces += [(journal.end, image.flash[journal.end :])]
        cmds.write_flash(chip, [(at, data) for at, data in pieces if data])


@contextlib.contextmanager
def _bootloader(port: str) -> Iterator[Any]:
    """Stops the board's app, which starts again afterwards."""
    try:
        with contextlib.ExitStack() as stack:
            with contextlib.redirect_stdout(io.StringIO()):
                chip = stack.enter_context(cmds.detect_chip(port))
                stack.callback(lambda: _restart(chip))
                chip = cmds.run_stub(chip)
                chip.change_baud(_BAUD_RATE)
                cmds.attach_flash(chip)
            yield chip
    except (FatalError, OSError, StopIteration) as error:
        reason = str(error).strip().partition("\n")[0] or "it stopped answering"
        raise CommandError(f"esptool failed on {port}: {reason}")


def _flash_size(chip: Any) -> int | None:
    size = cmds.detect_flash_size(chip)  # Such as "512KB" or "4MB".
    return int(size[:-2]) << (20 if size.endswith("MB") else 10) if size else None


def _restart(chip: Any) -> None:
    with contextlib.suppress(FatalError, OSError, StopIteration):
        with contextlib.redirect_stdout(io.StringIO()):
            cmds.reset_chip(chip)


def _find_journal(
    read: Read, new: Partition, chip_size: int
) -> tuple[bool, str | None]:
    """Whether a journal is in the partition `new` already, or else what is at risk."""
    table = decode_table(read(TABLE_OFFSET, TABLE_SIZE))
    if not table:
        # A write that was interrupted can leave a journal without its table.
        data = read(new.offset, new.size)
        starts = range(0, new.size, BLOCK_SIZE)
        labels = filter(
            None, (read_label(data[at : at + HEADER_SIZE]) for at in starts)
        )
        return any(label.block_count == len(starts) for label in labels), None
    old = table.get(PARTITION_LABEL)
    if old and old.end <= chip_size and read(old.offset, old.size).strip(b"\xff"):
        if (old.offset, old.size) == (new.offset, new.size):
            return True, None
        return False, "has a journal in a partition of another size or place"
    filesystem = table.get(FILESYSTEM_LABEL) or table.get("ffat")
    offset = filesystem.offset if filesystem else max(p.end for p in table.values())
    if offset >= chip_size or not read(offset, 2 * BLOCK_SIZE).strip(b"\xff"):
        return False, None
    names = _Volume(read, offset, chip_size).names()
    if names is None:
        return False, "has files that cannot be listed, and may have a journal"
    if FOLDER_NAME in names or FOLDER_NAME + ".old" in names:
        return False, f"has a journal in /{FOLDER_NAME}"
    return False, None


class _Volume(UserContext):
    """Reads only the blocks that LittleFS asks for, as all of them would take minutes."""

    def __init__(self, read: Read, offset: int, chip_size: int) -> None:
        super().__init__(0)
        self._read, self._offset, self._chip_size = read, offset, chip_size
        self._blocks: dict[int, bytes] = {}
        self._failure: BaseException | None = None

    def names(self) -> list[str] | None:
        # A count of 0 is read from the superblock.
        filesystem = LittleFS(self, mount=False, block_size=BLOCK_SIZE, block_count=0)
        try:
            filesystem.mount()
            names = filesystem.listdir("/")
        except (LittleFSError, UnicodeError):
            names = None
        if self._failure:
            raise self._failure
        return names

    def read(self, cfg: object, block: int, off: int, size: int) -> bytearray:
        at = self._offset + block * BLOCK_SIZE
        try:
            if block not in self._blocks and at < self._chip_size and not self._failure:
                self._blocks[block] = self._read(at, BLOCK_SIZE)
        # An exception cannot pass through LittleFS's C code.
        except BaseException as error:
            self._failure = error
        return bytearray(self._blocks.get(block, bytes(BLOCK_SIZE))[off : off + size])
