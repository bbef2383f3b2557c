"""Finds an id's name, or a value's kind, in what is left of the record that held it."""

import re
from binascii import crc32
from collections.abc import Iterator

from perdure.flash.layout import (
    CRC_RESIDUE,
    HEADER_SIZE,
    KIND_MASK,
    OVERHEAD,
    SIZE_MASK,
    STATE,
    WIDE,
)
from perdure_tools.journal.survey import Survey, blocks_of

_MAX_RECORD = 0x3FE
# How many damaged records are tried. Each costs some 8,000 checksums, and an image with
# more has worse damage than flipped bits.
_MAX_REMAINS = 256
# A value's writer id, which lies within a record's first bytes.
_VALUE_WRITER = re.compile(rb"\$(counter|dict|log):[0-9]+:([0-9a-f]{8})")
_WRITER_END = 64


def recover_names(data: bytes, found: Survey) -> dict[int, str]:
    """By id number, each lost name that a checksum confirms and no other id has."""
    guesses: dict[int, set[str]] = {
        each.number: set() for each in found.ids if not each.named
    }
    if not guesses:
        return {}
    for _, (remains, seed) in zip(range(_MAX_REMAINS), _unreadable(data, found)):
        if mended := _mend_one_bit(remains, seed):
            tag, name = int.from_bytes(mended[2:4], "little"), _name_in(mended)
            number = tag >> 2 if tag & KIND_MASK == STATE else -1
        else:
            name = _name_in(remains)
            number = crc32(name.encode()) & 0x3FFF
        if name.strip() and number in guesses:
            guesses[number].add(name)
    taken = {each.persistence_id for each in found.ids}
    return {
        number: names.pop()
        for number, names in guesses.items()
        if len(names) == 1 and not names & taken
    }


def recover_kinds(data: bytes, found: Survey) -> None:
    """Gives a kind to each value whose only writer id is in a damaged record."""
    unknown = {
        each.number << 2: each
        for each in found.ids
        if each.damage
        and not each.kind
        and not any(event.writer_uuid for event in each.events)
    }
    if not unknown:
        return
    for _, (remains, seed) in zip(range(_MAX_REMAINS), _unreadable(data, found)):
        record = _mend_one_bit(remains, seed) or remains
        history = unknown.get(int.from_bytes(record[2:4], "little"))
        if history and (writer := _VALUE_WRITER.search(record[:_WRITER_END])):
            history.kind, history.origin = writer[1].decode(), writer[2].decode()


def _unreadable(data: bytes, found: Survey) -> Iterator[tuple[bytes, int]]:
    """The bytes wherever a record is due but fails its CRC, and their CRC's seed."""
    blocks = blocks_of(data, found.block_size, found.store_id or 0)
    for block in range(blocks.count):
        _, stop = blocks.trailer(block) or (0, blocks.size)
        records = blocks.records(block, HEADER_SIZE, stop)
        readable = [(record.offset, record.end) for record in records]
        due = HEADER_SIZE
        for start, end in [*readable, (stop, stop)]:
            remains = bytes(blocks.read(block, due, min(start - due, _MAX_RECORD)))
            if len(remains) >= OVERHEAD and remains.strip(b"\xff"):
                yield remains, blocks.salt + due
            due = end


def _mend_one_bit(remains: bytes, seed: int) -> bytes | None:
    record = bytearray(remains)
    for bit in range(8 * len(record)):
        record[bit // 8] ^= 1 << bit % 8
        size = int.from_bytes(record[:2], "little") & SIZE_MASK
        if (
            OVERHEAD <= size <= len(record)
            and crc32(record[:size], seed) == CRC_RESIDUE
        ):
            return bytes(record[:size])
        record[bit // 8] ^= 1 << bit % 8
    return None


def _name_in(record: bytes) -> str:
    body = 16 if int.from_bytes(record[:2], "little") & WIDE else 12
    length = int.from_bytes(record[body + 1 : body + 2], "little")
    try:
        return record[body + 14 : body + 14 + length].decode()
    except UnicodeError:
        return ""
