"""Rewrites the names and line numbers that an .mpy file gives to tracebacks.

The format is that of MicroPython's py/persistentcode.c and py/bc.h, version 6.
"""

import io
from collections.abc import Callable

VERSION = 6
# Marks a dummy name, which reserves a low index in the table for a new name.
SPARE_NAME = "spare__"
# Pairs of an offset in a function's bytecode, and the line that begins there.
Lines = list[tuple[int, int]]
# Given a function's lines, and whether it is the module's own code: its name and lines.
Relabel = Callable[[Lines, bool], tuple[str, Lines] | None]

_HEADER_BYTES = 4
# Kinds of constant: those before STR have no value, and TUPLE holds others.
_STR, _BYTES, _TUPLE = 5, 6, 10
_HAS_CHILDREN = 4


class _Reader(io.BytesIO):
    def number(self) -> int:
        value = 0
        while (byte := self.read(1)[0]) & 0x80:
            value = value << 7 | byte & 0x7F
        return value << 7 | byte

    def since(self, start: int) -> bytes:
        return self.getbuffer()[start : self.tell()].tobytes()


def _number(value: int) -> bytes:
    digits = [value & 0x7F]
    while value := value >> 7:
        digits.append(value & 0x7F | 0x80)
    return bytes(reversed(digits))


class Mpy:
    """A compiled module, whose functions have been given the labels of `relabel`."""

    def __init__(self, data: bytes, relabel: Relabel) -> None:
        self._relabel = relabel
        # As the file has them, each with its length.
        self._names: list[bytes] = []
        # Its constants that are text.
        self.strings: list[bytes] = []
        self._spare: list[int] = []
        self._file = file = _Reader(data)
        self._header = file.read(_HEADER_BYTES)
        name_count, self._constant_count = file.number(), file.number()
        for _ in range(name_count):
            self._read_name()
        start = file.tell()
        for _ in range(self._constant_count):
            self._read_constant()
        self._constants = file.since(start)
        self._code = self._function(True)

    def to_bytes(self) -> bytes:
        counts = _number(len(self._names)) + _number(self._constant_count)
        return b"".join(
            [self._header, counts, *self._names, self._constants, self._code]
        )

    def spelt_names(self) -> list[bytes]:
        """The names that the file spells out, which are all but the built-in ones."""
        entries = map(_Reader, self._names)
        return [entry.read()[:-1] for entry in entries if not entry.number() & 1]

    def index_of(self, name: bytes) -> int:
        """The index of `name` in the table of names. It is added if it is missing."""
        entry = _number(len(name) << 1) + name + b"\0"
        if entry not in self._names:
            at = self._spare.pop() if self._spare else len(self._names)
            self._names[at : at + 1] = [entry]
        return self._names.index(entry)

    def _read_name(self) -> None:
        start, length = self._file.tell(), self._file.number()
        # An odd number stands for a name that is built in.
        if SPARE_NAME.encode() in self._file.read(0 if length & 1 else length // 2 + 1):
            self._spare.append(len(self._names))
            self._names.append(self._names[0])
        else:
            self._names.append(self._file.since(start))

    def _read_constant(self) -> None:
        if (kind := self._file.read(1)[0]) == _TUPLE:
            for _ in range(self._file.number()):
                self._read_constant()
        elif kind >= _STR:
            value = self._file.read(self._file.number() + (kind in (_STR, _BYTES)))
            self.strings += [value[:-1]] * (kind == _STR)

    def _function(self, is_module: bool) -> bytes:
        heading = self._file.number()
        assert not heading & 3, "the library has no native code"
        code = self._with_new_labels(_Reader(self._file.read(heading >> 3)), is_module)
        written = _number(len(code) << 3 | heading & _HAS_CHILDREN) + code
        if heading & _HAS_CHILDREN:
            written += _number(count := self._file.number())
            written += b"".join(self._function(False) for _ in range(count))
        return written

    def _with_new_labels(self, code: _Reader, is_module: bool) -> bytes:
        parameter_count = _read_signature(code)
        signature = code.since(0)
        info_bytes, cell_count = _read_sizes(code)
        info = _Reader(code.read(info_bytes))
        info.number()
        start = info.tell()
        for _ in range(parameter_count):
            info.number()
        parameters = info.since(start)
        labels = self._relabel(_read_lines(info.read()), is_module)
        if labels is None:
            return code.getvalue()
        new = (
            _number(self.index_of(labels[0].encode())) + parameters + _lines(labels[1])
        )
        return signature + _sizes(len(new), cell_count) + new + code.read()


def _read_signature(code: _Reader) -> int:
    """Returns the number of named parameters."""
    byte = code.read(1)[0]
    positional, keyword_only, shift = byte & 3, 0, 0
    while byte & 0x80:
        byte = code.read(1)[0]
        positional |= (byte & 4) << shift
        keyword_only |= (byte >> 3 & 1) << shift
        shift += 1
    return positional + keyword_only


def _read_sizes(code: _Reader) -> tuple[int, int]:
    info_bytes = cell_count = shift = 0
    while True:
        byte = code.read(1)[0]
        cell_count |= (byte & 1) << shift
        info_bytes |= (byte >> 1 & 0x3F) << 6 * shift
        if not byte & 0x80:
            return info_bytes, cell_count
        shift += 1


def _sizes(info_bytes: int, cell_count: int) -> bytes:
    byte = (info_bytes & 0x3F) << 1 | cell_count & 1
    rest = info_bytes >> 6, cell_count >> 1
    return bytes([byte | 0x80]) + _sizes(*rest) if any(rest) else bytes([byte])


def _read_lines(table: bytes) -> Lines:
    found: dict[int, int] = {}
    offset, line, codes = 0, 1, iter(table)
    for code in codes:
        if code & 0x80:
            skipped, lines = code & 0xF, code << 4 & 0x700 | next(codes)
        else:
            skipped, lines = code & 0x1F, code >> 5
        offset, line = offset + skipped, line + lines
        if lines:
            found[offset] = line
    return list(found.items())


def _lines(entries: Lines) -> bytes:
    """Lines only ever go forward, so an entry that goes back is left out."""
    table, offset, line = bytearray(), 0, 1
    for next_offset, next_line in entries:
        while line < next_line:
            skipped, lines = next_offset - offset, next_line - line
            if lines > 6 and skipped <= 0xF:
                lines = min(lines, 0x7FF)
                table += bytes([0x80 | skipped | lines >> 4 & 0x70, lines & 0xFF])
            else:
                skipped, lines = min(skipped, 0x1F), min(lines, 3) * (skipped <= 0x1F)
                table.append(skipped | lines << 5)
            offset, line = offset + skipped, line + lines
    return bytes(table)
