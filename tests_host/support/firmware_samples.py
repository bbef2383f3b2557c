"""Firmware files with the layout of the official ones, and readers for the images.

No registry has MicroPython for an ESP32 or a Pico 2, so these hold no real program.
Nothing here uses the code under test.
"""

import hashlib
import struct
from pathlib import Path

from esptool.bin_image import (
    ESP32C3FirmwareImage,
    ESP32FirmwareImage,
    ESP32S3FirmwareImage,
    ImageSegment,
)
from littlefs import LittleFS
from littlefs.context import UserContext

BLOCK = 4096
MIB = 1 << 20
XIP = 0x10000000
RP2040, RP2350, RISCV, ABSOLUTE = 0xE48BFF56, 0xE48BFF59, 0xE48BFF5A, 0xE48BFF57
# From ports/rp2/boards: the family, the flash's size and the filesystem's.
PICOS = {
    "Pico": (RP2040, 2 * MIB, 1408 * 1024),
    "Pico W": (RP2040, 2 * MIB, 848 * 1024),
    "Pico 2": (RP2350, 4 * MIB, 3 * MIB),
    "Pico 2 W": (RP2350, 4 * MIB, 2560 * 1024),
}
ESPS = {
    "ESP32": ESP32FirmwareImage,
    "ESP32-S3": ESP32S3FirmwareImage,
    "ESP32-C3": ESP32C3FirmwareImage,
}
# From ports/esp32/partitions-4MiB.csv. From 1.26 on, the table has no vfs.
TABLE_1_26 = {
    "nvs": (1, 2, 0x9000, 0x6000),
    "phy_init": (1, 1, 0xF000, 0x1000),
    "factory": (0, 0, 0x10000, 0x1F0000),
}
TABLE_1_25 = TABLE_1_26 | {"vfs": (1, 0x81, 0x200000, 0x200000)}
TABLE_OTA = {
    "nvs": (1, 2, 0x9000, 0x4000),
    "otadata": (1, 0, 0xD000, 0x2000),
    "phy_init": (1, 1, 0xF000, 0x1000),
    "ota_0": (0, 0x10, 0x10000, 0x180000),
    "ota_1": (0, 0x11, 0x190000, 0x180000),
    "vfs": (1, 0x81, 0x310000, 0xF0000),
}

COUNTER = """\
import perdure
from perdure.persistence import PersistentActor

class Boots(PersistentActor):
    persistence_id = "boots"
    count = 0

    def receive_recover(self, event):
        self.count += event

    def receive_command(self, command):
        self.persist(1, lambda event: print("boot", self.count + event))

system = perdure.boot()
system.spawn(Boots).tell("count")
system.run_until_idle()
"""


def app_with(folder, **files):
    """`main_py=...` makes main.py."""
    Path(folder).mkdir(exist_ok=True)
    for name, data in ({"main_py": "print('hello')\n"} | files).items():
        path = Path(folder, ".".join(name.rsplit("_", 1)))
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    return Path(folder)


def _program(version, extra):
    return b"MicroPython v%s on 2025-04-15\0" % version.encode() + extra


def uf2_block(family, address, payload, number, count, flags=0x2000):
    header = b"UF2\n" + struct.pack(
        "<7I", 0x9E5D5157, flags, address, 256, number, count, family
    )
    return (header + payload).ljust(508, b"\0") + struct.pack("<I", 0x0AB16F30)


# As picotool makes it: a page of 0xEF, and a tag that says to ignore the page.
E10_BLOCK = uf2_block(
    ABSOLUTE, 0x10FFFF00, b"\xef" * 256 + struct.pack("<I", 0x9957E304), 0, 2, 0xA000
)


def rp2_firmware(family, flash_size, filesystem_size, version="1.25.0", extra=b""):
    code = bytearray(b"\x55" * 0x1300)
    info = 0x7188EBF2, XIP + 0x200, XIP + 0x20C, 0, 0xE71AA390
    struct.pack_into("<5I", code, 0x1D4, *info)
    struct.pack_into("<3I", code, 0x200, XIP + 0x300, XIP + 0x320, XIP + 0x340)
    struct.pack_into("<H2s", code, 0x300, 6, b"RP")
    start = XIP + flash_size - filesystem_size
    # A ROMFS, which can only be read, and then the filesystem.
    struct.pack_into("<H2s4IH", code, 0x320, 7, b"MP", 0, start - BLOCK, BLOCK, 0, 1)
    struct.pack_into("<H2s4IH", code, 0x340, 7, b"MP", 0, start, filesystem_size, 0, 3)
    text = _program(version, extra)
    code[0x400 : 0x400 + len(text)] = text
    pages = [code[at : at + 256] for at in range(0, len(code), 256)]
    return E10_BLOCK * (family in (RP2350, RISCV)) + b"".join(
        uf2_block(family, XIP + 256 * number, page, number, len(pages))
        for number, page in enumerate(pages)
    )


def flash_from_uf2(data, family):
    """Requires every page from the first on, in order."""
    count, pages = len(data) // 512, []
    for number in range(count):
        block = data[512 * number : 512 * number + 512]
        pages.append(block[32:288])
        assert block == uf2_block(family, XIP + 256 * number, pages[-1], number, count)
    return b"".join(pages)


def bootloader_offset(chip):
    return ESPS[chip].ROM_LOADER.BOOTLOADER_FLASH_OFFSET


def _esp_program(chip, flash_mib, data):
    image = ESPS[chip]()
    image.chip_id = image.ROM_LOADER.IMAGE_CHIP_ID
    image.flash_size_freq = image.ROM_LOADER.FLASH_SIZES[f"{flash_mib}MB"] | 0xF
    image.segments = [ImageSegment(0x3FFB0000, data.ljust(256, b"\0"))]
    image.segments[0].name = ""
    return image.save(None)


def table_bytes(table):
    entries = b"".join(
        struct.pack("<HBBII16sI", 0x50AA, *fields, label.encode(), 0)
        for label, fields in table.items()
    )
    digest = b"\xeb\xeb" + b"\xff" * 14 + hashlib.md5(entries).digest()
    return (entries + digest).ljust(0xC00, b"\xff")


def esp_firmware(chip, table=TABLE_1_25, flash_mib=4, version="1.25.0", extra=b""):
    """As ports/esp32/makeimg.py joins it."""
    flash = b"\xff" * bootloader_offset(chip) + _esp_program(chip, flash_mib, b"boot")
    flash = flash.ljust(0x8000, b"\xff") + table_bytes(table)
    program = _esp_program(chip, flash_mib, _program(version, extra))
    return (flash.ljust(0x10000, b"\xff") + program)[bootloader_offset(chip) :]


def table_in(flash):
    """Checked as esp_partition_table_verify does, and for overlaps."""
    table = {}
    while (entry := flash[0x8000 + 32 * len(table) :][:32])[:2] == b"\xaa\x50":
        *fields, label, _ = struct.unpack("<2xBBII16sI", entry)
        table[label.rstrip(b"\0").decode()] = tuple(fields)
    assert flash[0x8000:0x8C00] == table_bytes(table)
    end = 0x9000
    for _, _, offset, size in table.values():
        assert offset >= end and not offset % BLOCK and not size % BLOCK
        end = offset + size
    return table


def files_in(volume):
    filesystem = LittleFS(
        UserContext(buffer=bytearray(volume)),
        mount=False,
        block_size=BLOCK,
        block_count=len(volume) // BLOCK,
    )
    filesystem.mount()
    found = {}
    for folder, _, names in filesystem.walk("/"):
        for name in names:
            path = f"{folder}/{name}".lstrip("/")
            with filesystem.open(path, "rb") as file:
                found[path] = file.read()
    return found
