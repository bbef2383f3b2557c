"""Times of day on days of the week: how people write them, and when they fall in a zone."""

import re
from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.device.zones import TimeZone

EVERY_DAY = 0b1111111
_DAY_S = 86_400
_DAY_MS = 86_400_000
_MAX_TIMES = 48
_MAX_TEXT = 1024
_DAYS = "monday tuesday wednesday thursday friday saturday sunday"
_GROUPS = {"daily": EVERY_DAY, "weekday": 0b0011111, "weekend": 0b1100000}
_TIME = "([0-9][0-9]?)(:([0-5][0-9])(:([0-5][0-9]))?)? *(([ap])[.]?m[.]?)?$"

# `local_s` is what the clocks should show, in seconds from 1970. It names the occurrence
# in every zone.
Occurrence = namedtuple("Occurrence", ("time_ms", "local_s"))


class WeeklyTimes:
    """`seconds` count from midnight, in order. Bit 0 of `days` is Monday."""

    def __init__(self, seconds: "list[int]", days: int) -> None:
        self.seconds = seconds
        self.days = days

    def time_texts(self) -> "list[str]":
        return [
            "%02d:%02d" % divmod(second // 60, 60)
            + (":%02d" % (second % 60) if second % 60 else "")
            for second in self.seconds
        ]

    def day_names(self) -> "list[str]":
        return [day[:3] for at, day in enumerate(_DAYS.split()) if self.days >> at & 1]

    def last(self, zone: "TimeZone", time_ms: int) -> "Occurrence | None":
        """The latest occurrence at or before `time_ms`."""
        return self._nearest(zone, time_ms, -1)

    def following(self, zone: "TimeZone", time_ms: int) -> "Occurrence | None":
        """The first occurrence after `time_ms`."""
        return self._nearest(zone, time_ms, 1)

    def _nearest(
        self, zone: "TimeZone", time_ms: int, step: int
    ) -> "Occurrence | None":
        if not self.seconds or not self.days:
            return None
        offset_ms = zone.local_time(time_ms).utc_offset_ms
        # A change of the clocks can move a time into the next day, so the search takes in
        # one more day at each end.
        day = (time_ms + offset_ms) // _DAY_MS - step
        best: Occurrence | None = None
        while True:
            is_last_day = best is not None
            for each in self._on(zone, day):
                if (each.time_ms > time_ms) == (step > 0):
                    # Of two at one instant, both directions take the later on the clock.
                    gain_ms = (best.time_ms - each.time_ms) * step if best else 1
                    if gain_ms > 0 or best and not gain_ms and each > best:
                        best = each
            if is_last_day:
                return best
            day += step

    def _on(self, zone: "TimeZone", day: int) -> "list[Occurrence]":
        """`day` counts from 1970."""
        if not self.days >> (day + 3) % 7 & 1:
            return []
        # Asking the zone is slow on a board, and needless on a day of 24 hours.
        start_ms = zone.timestamp_ms(1970, 1, day + 1)
        is_plain = zone.timestamp_ms(1970, 1, day + 2) - start_ms == _DAY_MS
        found = []
        for second in self.seconds:
            time_ms = start_ms + 1000 * second
            if not is_plain:
                time_ms = zone.timestamp_ms(1970, 1, day + 1, 0, second // 60)
                time_ms += second % 60 * 1000
            found.append(Occurrence(time_ms, day * _DAY_S + second))
        return found


def parse_times(at: object) -> "list[int]":
    """Seconds from midnight, from "6:00, 6pm" or a list of such texts."""
    seconds: list[int] = []
    for text in _texts(at, "at", '"06:00"'):
        second = _second_of(text)
        if second not in seconds:
            seconds.append(second)
        if len(seconds) > _MAX_TIMES:
            raise ValueError("a schedule has %d times a day at most" % _MAX_TIMES)
    return sorted(seconds)


def parse_days(days: object) -> int:
    """Bits from Monday, from "mon-wed, Sunday" or a list of such texts."""
    bits = 0
    for text in _texts(days, "days", '"mon"'):
        words = "-".join(part.strip() for part in text.split("-")).split()
        for word in words:
            bits |= _bits_of(word)
    return bits


def _texts(given: "Any", what: str, example: str) -> "list[str]":
    """The parts between commas, in lower case and without the spaces around them."""
    texts = given if isinstance(given, (list, tuple)) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(
            "%s is text such as %s, or a list of texts, not %r" % (what, example, given)
        )
    if sum(len(text) + 1 for text in texts) > _MAX_TEXT:
        raise ValueError("%s is longer than %d characters" % (what, _MAX_TEXT))
    if not texts:
        return []
    whole = ",".join(texts).lower().replace(";", ",")
    # Browsers and word processors put in no-break spaces and dashes.
    whole = whole.replace("\u00a0", " ").replace("\u202f", " ").replace("\u2013", "-")
    parts = [part.strip() for part in whole.split(",") if part.strip()]
    if not parts:
        raise ValueError("%s is blank; give %s, or [] for none" % (what, example))
    return parts


def _second_of(text: str) -> int:
    found = re.match(_TIME, text)
    if found:
        hour, minute, second = [int(found.group(at) or 0) for at in (1, 3, 5)]
        half = found.group(7)
        if half and 1 <= hour <= 12:
            return (hour % 12 + 12 * (half == "p")) * 3600 + minute * 60 + second
        second += hour * 3600 + minute * 60
        if not half and found.group(2) and second <= _DAY_S:
            return second
    raise ValueError(
        '%r is no time of day like "06:00", "18:30:15" or "6:30pm"' % (text,)
    )


def _bits_of(word: str) -> int:
    if word.rstrip("s") in _GROUPS:
        return _GROUPS[word.rstrip("s")]
    ends = [_weekday_of(name, word) for name in word.split("-", 1)]
    count = (ends[-1] - ends[0]) % 7 + 1
    return sum(1 << (ends[0] + later) % 7 for later in range(count))


def _weekday_of(name: str, word: str) -> int:
    name = name.rstrip(".").rstrip("s")
    for weekday, day in enumerate(_DAYS.split()):
        if len(name) > 1 and day.startswith(name):
            return weekday
    raise ValueError(
        '%r is no day like "mon", "Tuesday", "mon-fri" or "weekends"' % (word,)
    )
