"""Writes entries as CSV that a spreadsheet will not run, or as JSON Lines."""

import csv
import json
import math
import re
import struct
from collections.abc import Iterable
from datetime import tzinfo
from typing import Any, TextIO

from perdure.store import LogEntry
from perdure_tools.journal.fields import (
    FIXED_COLUMNS,
    FieldPath,
    column_names,
    fields_of,
    require_few,
)
from perdure_tools.journal.payloads import Undecodable, as_json, as_text
from perdure_tools.journal.times import iso_time
from perdure_tools.terminal import printable

# What begins a formula, also at full width, after whatever a spreadsheet may strip.
_SIGNS = "-=+@\uff0d\uff1d\uff0b\uff20"
_FORMULA = rf'(?:[^\S\t\r\n]|["\x00\ufeff])*[{_SIGNS}]'
# Where lists are separated by semicolons, a spreadsheet splits there and ignores our
# quotes. So a cell can also begin in the middle of a text.
_NEEDS_APOSTROPHE = re.compile(rf"\A(?=['\t\r\n])|(?:\A|(?<=[;\t\r\n]))(?={_FORMULA})")
_LARGEST_SINGLE = 3.4e38


def write_json_lines(
    entries: Iterable[LogEntry], zone: tzinfo | None, file: TextIO
) -> None:
    for entry in entries:
        line = {
            "sequence_nr": entry.sequence_nr,
            "time": iso_time(entry.time_ms, zone),
            "value": as_json(entry.value),
        }
        file.write(json.dumps(line) + "\n")


def write_csv(
    entries: Iterable[LogEntry], zone: tzinfo | None, file: TextIO, mark: bool = False
) -> None:
    """Goes through `entries` twice, since the last may bring a new field.

    With `mark`, text beyond ASCII gets the byte order mark without which Excel garbles it.
    """
    paths: dict[FieldPath, None] = {}
    is_ascii = True
    for entry in entries:
        for path, value in fields_of(entry.value):
            paths[path] = None
            is_ascii = is_ascii and (type(value) is not str or value.isascii())
        require_few(paths)
    header = [*FIXED_COLUMNS, *map(_inert, column_names(paths).values())]
    if mark and not (is_ascii and "".join(header).isascii()):
        file.write("\ufeff")
    writer, is_terminal = csv.writer(file), file.isatty()

    def write(row: list[str]) -> None:
        writer.writerow(map(printable, row) if is_terminal else row)

    write(header)
    for entry in entries:
        fields = dict(fields_of(entry.value))
        cells = (_cell(fields.get(path)) for path in paths)
        write([str(entry.sequence_nr), iso_time(entry.time_ms, zone) or "", *cells])


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return _inert(value)
    if isinstance(value, bytes):
        return "0x" + value.hex()  # Bare, "1e10" would be read as a number.
    if isinstance(value, float) and math.isfinite(value):
        return _decimal(value)
    if type(value) is int:
        text = as_text(value)
        return _inert(text) if "x" in text else text
    if isinstance(value, Undecodable):
        return as_text(value)
    return _inert(json.dumps(value if isinstance(value, float) else as_json(value)))


def _inert(text: str) -> str:
    return _NEEDS_APOSTROPHE.sub("'", text)


def _decimal(value: float) -> str:
    """A board's 21.3 is a single, which as a double would read 21.299999237060547."""
    if abs(value) < _LARGEST_SINGLE and float(f"{value:.12g}") != value == _single(
        value
    ):
        for digits in range(6, 10):
            if _single(short := float(f"{value:.{digits}g}")) == value:
                return repr(short)
    return repr(value)


def _single(value: float) -> float:
    single: float = struct.unpack("f", struct.pack("f", value))[0]
    return single
