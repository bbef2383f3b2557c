"""A UF2 file for an RP2040 or RP2350, to which a filesystem can be added."""

import struct
from pathlib import Path

from uf2utils.block import DataBlock
from uf2utils.constants import BlockSize, Flags, Magic
from uf2utils.header import Header

from perdure.flash.regions.folder import blocks_needed
from perdure.flash.regions.region import BLOCK_SIZE, PAGE_SIZE
from perdure_tools.errors import CommandError
from perdure_tools.firmware.filesystem import is_volume, make_volume
from perdure_tools.link.profiles import Board, known_boards

UF2_MAGIC = struct.pack("<II", Magic.START0, Magic.START1)

# From the Pico SDK's boot/uf2.h, with mpy-cross's name for each processor.
_FAMILIES = {
    0xE48BFF56: ("RP2040", "armv6m"),
    0xE48BFF59: ("RP2350", "armv7emsp"),
    0xE48BFF5A: ("RP2350", "rv32imc"),
}
_ABSOLUTE_FAMILY = 0xE48BFF57
_FLASH_ADDRESS = 0x10000000
_MAX_FLASH_BYTES = 16 << 20

# From its pico/binary_info, where ports/rp2/rp2_flash.c declares the filesystem.
_INFO_START = struct.pack("<I", 0x7188EBF2)
_INFO_HEADER = struct.Struct("<4xII8x")
_BLOCK_DEVICE = struct.Struct("<8xII4xH")
_MICROPYTHONS_BLOCK_DEVICE = b"\x07\x00MP"
_WRITABLE = 2  # A flag. Later releases also declare a ROMFS, which lacks it.
# The name of the USB interface, in firmware that formats its flash as FAT to offer it.
_USB_DRIVE = b"Board MSC\0"


class TooLarge(CommandError):
    def __init__(self, message: str, excess_bytes: int) -> None:
        super().__init__(message)
        self.excess_bytes = excess_bytes


def uf2_of_program(program: bytes, platform: str) -> bytes:
    """`platform` is as the Pico SDK names it: "rp2040", "rp2350-arm-s", "rp2350-riscv"."""
    (family,) = (
        family
        for family, (chip, processor) in _FAMILIES.items()
        if chip.lower() in platform and ("rv" in processor) == ("riscv" in platform)
    )
    return _uf2(program + bytes(-len(program) % PAGE_SIZE), family)


def _uf2(flash: bytes, family: int) -> bytes:
    count, blocks = len(flash) // PAGE_SIZE, []
    for number in range(count):
        at = number * PAGE_SIZE
        place = _FLASH_ADDRESS + at, PAGE_SIZE, number, count
        header = Header(Flags.FamilyIDPresent, *place, family)
        blocks.append(DataBlock(bytearray(flash[at : at + PAGE_SIZE]), header))
    return b"".join(block.as_bytes for block in blocks)


class Rp2Firmware:
    suffix = ".uf2"

    def __init__(self, path: Path, data: bytes) -> None:
        self.path = path
        # picotool starts an RP2350's file with a block for erratum E10. It is kept as
        # it is, since uf2utils would drop the tag that tells the ROM not to write it.
        has_preamble = data[28:32] == struct.pack("<I", _ABSOLUTE_FAMILY)
        self._preamble = data[: BlockSize * has_preamble]
        blocks = self._blocks(data[len(self._preamble) :])
        self._family = blocks[0].header.board_family
        self.chip, self.architecture = _FAMILIES[self._family]
        flash = self._flatten(blocks)
        self._filesystem_offset, self._filesystem_size = self._find_filesystem(flash)
        self.code = flash[: self._filesystem_offset]
        self.has_app = is_volume(flash[self._filesystem_offset :])
        excess = len(flash) - self._filesystem_offset
        if excess > 0 and not self.has_app:
            # The port's build does not check this.
            raise TooLarge(
                f"{path} runs {-(-excess // 1024):,} KiB into its own filesystem, and "
                "would not start. Freeze less into it, as `perdure firmware` does.",
                excess,
            )
        known = [board.name for board in known_boards() if self.suits(board)]
        self.board_name = known[0] if known else f"{self.chip} board"

    def suits(self, board: Board) -> bool:
        ours = self.chip, self._filesystem_offset, self._filesystem_size // 1024
        return ours == (board.chip, board.filesystem_offset, board.filesystem_kib)

    def with_app(
        self, files: dict[str, bytes], journal_kib: int, flash_mib: int | None
    ) -> tuple[bytes, int]:
        """The image, and the bytes that its filesystem has to spare."""
        if flash_mib is not None:
            raise CommandError("--flash-mib is for an ESP32; RP2 firmware fixes that")
        if _USB_DRIVE in self.code:
            raise CommandError(
                f"{self.path} uses FAT, and would format an image's files away. Install "
                "it as it is, and use `perdure deploy`."
            )
        volume = make_volume(files, self._filesystem_size, PAGE_SIZE)
        spare_blocks = volume.free_blocks
        if journal_kib:
            spare_blocks -= blocks_needed(journal_kib // 4)
        if spare_blocks < 0:
            raise CommandError(
                f"the app and a journal of {journal_kib:,} KiB need "
                f"{-spare_blocks * 4:,} KiB more than a {self.board_name} has. Leave "
                'out some files, or lower "journal_kib" in perdure.json.'
            )
        # Every page is written. The RP2040's ROM mishandles gaps (erratum E14), and
        # LittleFS could take a block of an earlier filesystem for a newer revision.
        flash = self.code.ljust(self._filesystem_offset, b"\xff") + volume.data
        return self._preamble + _uf2(flash, self._family), spare_blocks * BLOCK_SIZE

    def _blocks(self, data: bytes) -> list[DataBlock]:
        pieces = [data[at : at + BlockSize] for at in range(0, len(data), BlockSize)]
        ending = struct.pack("<I", Magic.END)
        # uf2utils checks none of the three magic numbers.
        if not pieces or any(
            piece[:8] != UF2_MAGIC or piece[BlockSize - 4 :] != ending
            for piece in pieces
        ):
            raise self._damaged()
        blocks = [DataBlock.fromBlock(piece) for piece in pieces]
        families = {block.header.board_family for block in blocks}
        if len(families) > 1 or not families <= _FAMILIES.keys():
            raise CommandError(
                f"{self.path} is not for an RP2040 or RP2350. For an ESP32, use the "
                ".bin file."
            )
        numbers = [(b.header.block_number, b.header.total_blocks) for b in blocks]
        if numbers != [(number, len(blocks)) for number in range(len(blocks))]:
            raise self._damaged()
        return blocks

    def _flatten(self, blocks: list[DataBlock]) -> bytes:
        flash = bytearray()
        for block in sorted(blocks, key=lambda block: block.header.address):
            offset = block.header.address - _FLASH_ADDRESS
            if not len(flash) <= offset < _MAX_FLASH_BYTES:
                raise self._foreign()
            flash += b"\xff" * (offset - len(flash)) + block.payload
        return bytes(flash)

    def _find_filesystem(self, flash: bytes) -> tuple[int, int]:
        try:
            header_at = flash.index(_INFO_START, 0, BLOCK_SIZE)
            start, end = _INFO_HEADER.unpack_from(flash, header_at)
            table = flash[start - _FLASH_ADDRESS : end - _FLASH_ADDRESS]
            for (pointer,) in struct.iter_unpack("<I", table):
                at = pointer - _FLASH_ADDRESS
                if flash[at : at + 4] == _MICROPYTHONS_BLOCK_DEVICE:
                    address, size, flags = _BLOCK_DEVICE.unpack_from(flash, at)
                    offset = address - _FLASH_ADDRESS
                    fits = at < offset < offset + size <= _MAX_FLASH_BYTES
                    if fits and flags & _WRITABLE:
                        return offset, size
        except (ValueError, struct.error):
            pass
        raise self._foreign()

    def _damaged(self) -> CommandError:
        return CommandError(f"{self.path} is damaged or incomplete")

    def _foreign(self) -> CommandError:
        return CommandError(f"{self.path} is not a release of MicroPython")
