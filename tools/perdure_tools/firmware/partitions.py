"""ESP-IDF's partition table, as its bootloader checks it in flash_partitions.c."""

import hashlib
import struct
from dataclasses import dataclass

TABLE_OFFSET = 0x8000
TABLE_SIZE = 0xC00
APP, DATA = 0, 1

_ENTRY = struct.Struct("<2sBBII16sI")
_ENTRY_MAGIC = b"\xaa\x50"
_DIGEST_MAGIC = b"\xeb\xeb" + b"\xff" * 14


@dataclass(frozen=True)
class Partition:
    label: str
    type: int
    subtype: int
    offset: int
    size: int
    flags: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.size


def decode_table(table: bytes) -> dict[str, Partition]:
    """By label. Empty if the bootloader would refuse it."""
    found = {}
    for at in range(0, min(len(table), TABLE_SIZE) - _ENTRY.size + 1, _ENTRY.size):
        entry = table[at : at + _ENTRY.size]
        if entry.startswith(_ENTRY_MAGIC):
            _, kind, subtype, offset, size, name, flags = _ENTRY.unpack(entry)
            label = name.partition(b"\0")[0].decode("latin-1")
            found[label] = Partition(label, kind, subtype, offset, size, flags)
        elif entry.startswith(b"\xff" * 4):
            return found
        elif entry != _digest(table[:at]):
            break
    return {}


def encode_table(partitions: list[Partition]) -> bytes:
    entries = b""
    for each in sorted(partitions, key=lambda each: each.offset):
        place = each.type, each.subtype, each.offset, each.size
        label = each.label.encode("latin-1")
        entries += _ENTRY.pack(_ENTRY_MAGIC, *place, label, each.flags)
    return (entries + _digest(entries)).ljust(TABLE_SIZE, b"\xff")


def _digest(entries: bytes) -> bytes:
    return _DIGEST_MAGIC + hashlib.md5(entries, usedforsecurity=False).digest()
