"""Turns entries into the series of points that a chart shows."""

import math
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from perdure.store import LogEntry
from perdure_tools.journal.fields import FieldPath, column_names, fields_of, require_few

# Text is drawn as levels, such as "open" and "shut", if there are at most this many.
MAX_LEVELS = 12
# Beyond this, the arithmetic of an axis overflows.
_LARGEST = 1e300
# A pause is an interval this many times as long as three in four of them are.
_PAUSE = 5


@dataclass
class Series:
    """One field. The arrays have an item for each entry that has the field."""

    numbers: "array[int]" = field(default_factory=lambda: array("Q"))
    # NaN where the entry is undated, and where the field is not a number.
    times_ms: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    # How many gaps in the numbers came before the entry.
    gaps: "array[int]" = field(default_factory=lambda: array("Q"))
    # The field's place in `levels`, or NaN where it is neither text nor a bool.
    places: "array[float]" = field(default_factory=lambda: array("d"))
    levels: list[str] = field(default_factory=list)
    has_numbers: bool = False

    @property
    def has_levels(self) -> bool:
        return not self.has_numbers and 0 < len(self.levels) <= MAX_LEVELS

    def add(self, entry: LogEntry, value: Any, gaps: int) -> None:
        is_number = type(value) in (int, float) and abs(value) < _LARGEST
        self.has_numbers |= is_number
        self.numbers.append(entry.sequence_nr)
        self.times_ms.append(entry.time_ms or math.nan)
        self.values.append(value if is_number else math.nan)
        self.gaps.append(gaps)
        self.places.append(self._place(value))

    def points(self, by_time: bool, holds: bool) -> Iterator[tuple[float, float]]:
        """With a NaN wherever the line is to break.

        It breaks at a gap, and where time goes back. Unless the value `holds` until its
        next entry, it also breaks at a pause.
        """
        xs = self.times_ms if by_time else self.numbers
        ys = self.places if self.has_levels else self.values
        intervals = sorted(b - a for a, b in zip(xs, xs[1:]) if b > a)
        longest = math.inf
        if by_time and intervals and not holds:
            longest = _PAUSE * intervals[(len(intervals) - 1) * 3 // 4]
        last_x = last_gaps = math.nan
        for x, y, gaps in zip(xs, ys, self.gaps):
            if not math.isnan(x):
                if not (gaps == last_gaps and 0 <= x - last_x <= longest):
                    yield math.nan, math.nan
                yield x, y
            last_x, last_gaps = x, gaps

    def _place(self, value: Any) -> float:
        if isinstance(value, bool):
            self.levels = self.levels or ["false", "true"]
            value = "true" if value else "false"
        if not isinstance(value, str) or len(self.levels) > MAX_LEVELS:
            return math.nan
        if value not in self.levels:
            self.levels.append(value)
        return self.levels.index(value)


def read_series(entries: Iterable[LogEntry]) -> tuple[dict[str, Series], int]:
    """Each field that can be drawn, by its column's name, and how many entries are
    undated."""
    found: dict[FieldPath, Series] = {}
    undated = gaps = expected = 0
    for entry in entries:
        undated += entry.time_ms is None
        # A reading that failed is often logged as None, in place of all its fields.
        gaps += entry.sequence_nr != expected or entry.value is None
        expected = entry.sequence_nr + 1
        for path, value in fields_of(entry.value):
            if path not in found:
                found[path] = Series()
                require_few(found)
            found[path].add(entry, value, gaps)
    names = column_names(found)
    drawn = {names[p]: x for p, x in found.items() if x.has_numbers or x.has_levels}
    return drawn, undated
