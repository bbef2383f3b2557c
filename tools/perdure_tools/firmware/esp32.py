"""A .bin file for one of Espressif's chips, to which two partitions can be added.

Such a file holds the bootloader, the partition table and the program. It starts at the
bootloader's offset in flash, and so does the image that is made from it.
"""

import contextlib
import io
import struct
from dataclasses import replace
from pathlib import Path

from perdure.device.storage import PARTITION_LABEL
from perdure.flash.regions.region import BLOCK_SIZE
from perdure_tools.errors import CommandError
from perdure_tools.firmware import partitions
from perdure_tools.firmware.filesystem import make_volume
from perdure_tools.firmware.partitions import TABLE_OFFSET, TABLE_SIZE, Partition
from perdure_tools.link.profiles import Board

FILESYSTEM_LABEL = "vfs"
FLASH_SIZES_MIB = (2, 4, 8, 16, 32)

_FAT_SUBTYPE = 0x81  # What the port calls vfs, though it holds LittleFS.
_JOURNAL_SUBTYPE = 0x40
_PROGRAM_SIZE = 32
_MIN_FILESYSTEM_BYTES = 16 * BLOCK_SIZE


class Esp32Firmware:
    suffix = ".bin"

    def __init__(self, path: Path, data: bytes, board: Board) -> None:
        self.path = path
        self.chip, self.architecture = board.chip, board.architecture
        self.board_name, self.offset = board.name, board.bootloader_offset or 0
        self.flash = b"\xff" * self.offset + data
        self.table = partitions.decode_table(self.flash[TABLE_OFFSET:][:TABLE_SIZE])
        programs = [each for each in self.table.values() if each.type == partitions.APP]
        if not programs:
            raise CommandError(
                f"{path} has no partition table. Use the whole firmware's .bin file, "
                "not the .app-bin."
            )
        self.code = self.flash[programs[0].offset : programs[0].end]
        # The header's fourth byte ends with the flash's speed and starts with its size.
        self._flash_size = 1 << 20 + (self._check(data) >> 4)
        self._check(self.code)
        ours = [self.table.get(label) for label in (FILESYSTEM_LABEL, PARTITION_LABEL)]
        self.has_app = all(each and each.end <= len(self.flash) for each in ours)

    def suits(self, board: Board) -> bool:
        return board.chip == self.chip

    def with_app(
        self, files: dict[str, bytes], journal_kib: int, flash_mib: int | None
    ) -> tuple[bytes, int]:
        """The image, and the bytes that its filesystem has to spare."""
        from esptool.cmds import merge_bin

        flash_size = flash_mib << 20 if flash_mib else self._flash_size
        filesystem, journal = self._lay_out(journal_kib * 1024, flash_size)
        table = self.table | {filesystem.label: filesystem, journal.label: journal}
        volume = make_volume(files, filesystem.size, _PROGRAM_SIZE)
        end = max(filesystem.end, journal.end, len(self.flash.rstrip(b"\xff")))
        flash = bytearray(self.flash[:end].ljust(end, b"\xff"))
        for offset, data in (
            (TABLE_OFFSET, partitions.encode_table(list(table.values()))),
            (filesystem.offset, volume.data),
            (journal.offset, b"\xff" * journal.size),
        ):
            flash[offset : offset + len(data)] = data
        # The bootloader refuses partitions beyond the size in its own header, which
        # esptool rewrites along with the digest over it.
        with contextlib.redirect_stdout(io.StringIO()):
            image = merge_bin(
                [(self.offset, bytes(flash[self.offset :]))],
                chip=self.chip.lower().replace("-", ""),
                flash_size=f"{flash_size >> 20}MB",
                target_offset=self.offset,
            )
        return bytes(image or b""), volume.free_blocks * BLOCK_SIZE

    def _lay_out(self, journal_size: int, flash_size: int) -> tuple[Partition, ...]:
        """The journal goes last, where stock firmware would not format over it."""
        if "ffat" in self.table:
            raise CommandError(f"{self.path} uses FAT, which power cuts damage")
        table = dict(self.table)
        filesystem = table.pop(FILESYSTEM_LABEL, None)
        journal = table.pop(PARTITION_LABEL, None)
        taken = max(each.end for each in table.values())
        if filesystem is None:
            # From 1.26 on, the port would give vfs whatever follows the last partition.
            start = max(taken, journal.end if journal else 0)
            start += -start % BLOCK_SIZE
            size = flash_size - start
            filesystem = Partition("vfs", partitions.DATA, _FAT_SUBTYPE, start, size)
        if journal is None:
            end = flash_size if filesystem.offset >= taken else filesystem.end
            place = end - journal_size, journal_size
            journal = Partition(
                PARTITION_LABEL, partitions.DATA, _JOURNAL_SUBTYPE, *place
            )
            filesystem = replace(filesystem, size=journal.offset - filesystem.offset)
        too_long = max(taken, filesystem.end, journal.end) > flash_size
        if too_long or filesystem.size < _MIN_FILESYSTEM_BYTES:
            raise CommandError(
                f"{flash_size >> 20} MiB of flash cannot hold {self.path}, an app and "
                f"a journal of {journal.size // 1024:,} KiB. Give the board's size "
                'with --flash-mib, or lower "journal_kib" in perdure.json.'
            )
        return filesystem, journal

    def _check(self, program: bytes) -> int:
        """Raises if `program` is damaged. Returns the flash parameters in its header."""
        # Imported here, since importing esptool takes longer than most other commands
        # run.
        from esptool.bin_image import LoadFirmwareImage
        from esptool.util import FatalError

        try:
            found = LoadFirmwareImage(self.chip, program)
            sound = found.checksum == found.calculate_checksum() and (
                not found.append_digest or found.stored_digest == found.calc_digest
            )
        except (FatalError, RuntimeError, struct.error, TypeError):
            sound = False
        if not sound or found.flash_size_freq >> 4 > len(FLASH_SIZES_MIB):
            raise CommandError(f"{self.path} is damaged or incomplete")
        return int(found.flash_size_freq)
