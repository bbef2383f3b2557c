"""Local time, by a POSIX TZ rule such as "CET-1CEST,M3.5.0,M10.5.0/3".

All of it is integer arithmetic, since `time.gmtime` and `mktime` differ between ports.
"""

import re

from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    # The date's form ("M", "J" or ""), its numbers, and the local time of day in ms.
    Change = tuple[str, list[int], int]

_HOUR_MS = 3_600_000
_DAY_MS = 86_400_000
_NAME_AND_OFFSET = "([A-Za-z][A-Za-z][A-Za-z]+|<[-+A-Za-z0-9]+>)([-+0-9:]*)"


class LocalTime:
    """A date and a time of day in a zone. `weekday` is 0 for Monday. Its text is ISO 8601."""

    def __init__(self, time_ms: int, utc_offset_ms: int) -> None:
        self.time_ms = time_ms
        self.utc_offset_ms = utc_offset_ms
        days, ms = divmod(time_ms + utc_offset_ms, _DAY_MS)
        year = 1970 + days * 400 // 146_097 + 1
        while _days(year, 1, 1) > days:
            year -= 1
        month = (days - _days(year, 1, 1)) // 32 + 1
        month += _days(year, month + 1, 1) <= days
        self.year, self.month, self.day = year, month, days - _days(year, month, 0)
        self.hour, self.minute = divmod(ms // 60_000, 60)
        self.second = ms // 1000 % 60
        self.weekday = (days + 3) % 7

    def __repr__(self) -> str:
        sign = "-" if self.utc_offset_ms < 0 else "+"
        hours, minutes = divmod(abs(self.utc_offset_ms) // 60_000, 60)
        date = "%04d-%02d-%02d" % (self.year, self.month, self.day)
        time = "%02d:%02d:%02d" % (self.hour, self.minute, self.second)
        return "%sT%s%s%02d:%02d" % (date, time, sign, hours, minutes)


class TimeZone:
    """Raises `ValueError` unless `rule` is a POSIX TZ rule or, on CPython, a zone's name."""

    def __init__(self, rule: str) -> None:
        if not MICROPYTHON:
            rule = _rule_of_zone(rule) or rule
        self.rule = rule
        names, *changes = rule.split(",")
        both = _NAME_AND_OFFSET * 2 if changes else _NAME_AND_OFFSET
        found = re.match(both + "$", names)
        try:
            if not found or len(changes) not in (0, 2):
                raise ValueError
            # A rule counts the hours west of Greenwich.
            self._standard_ms = self._summer_ms = -_ms_of(found.group(2), 24)
            if changes:
                self._summer_ms += _HOUR_MS
                if found.group(4):
                    self._summer_ms = -_ms_of(found.group(4), 24)
            self._changes = [_parse_change(change) for change in changes]
        except ValueError:
            raise ValueError(
                'is no rule like "CET-1CEST,M3.5.0,M10.5.0/3", and no name like '
                '"Europe/Berlin" that a laptop knows and `perdure deploy` has converted'
            )
        is_bare_plus = found.group(2)[0] == "+" and not changes
        if self._standard_ms and (
            is_bare_plus or found.group(1).upper() in ("UTC", "GMT")
        ):
            raise ValueError(
                "is ambiguous, as a rule counts hours to the west. Name a place, or write "
                '"<+02>-2" for two hours ahead of UTC'
            )

    def local_time(self, time_ms: int) -> LocalTime:
        """The date and time here, at `time_ms` since 1970 UTC."""
        return LocalTime(time_ms, self._offset_ms(time_ms))

    def timestamp_ms(
        self, year: int, month: int, day: int, hour: int = 0, minute: int = 0
    ) -> int:
        """When the clocks here show this. A field may overflow, so `day + 1` is tomorrow.

        A time that they show twice is the first. One that they skip comes later by as
        much as they skip: 2:30 is at 3:30.
        """
        local_ms = _days(year, month, day) * _DAY_MS + (hour * 60 + minute) * 60_000
        less_ms, more_ms = sorted((self._standard_ms, self._summer_ms))
        is_ahead = self._offset_ms(local_ms - more_ms) == more_ms
        return local_ms - (more_ms if is_ahead else less_ms)

    def _offset_ms(self, time_ms: int) -> int:
        offsets = self._standard_ms, self._summer_ms
        this_year = LocalTime(time_ms, 0).year
        past = [
            (_days_of(form, numbers, year) * _DAY_MS + ms - offsets[at], year, 1 - at)
            for year in range(this_year - 1, this_year + 2)
            for at, (form, numbers, ms) in enumerate(self._changes)
        ]
        past = [change for change in past if change[0] <= time_ms]
        return offsets[max(past)[2] if past else 0]


def _ms_of(text: str, most_hours: int) -> int:
    """From "-3:30", for one."""
    parts = text[text[:1] in ("+", "-") :].split(":")
    if len(parts) > 3 or not all(part.isdigit() for part in parts):
        raise ValueError
    hours, minutes, seconds = ([int(part) for part in parts] + [0, 0])[:3]
    if hours > most_hours or minutes > 59 or seconds > 59:
        raise ValueError
    return (hours * 3600 + minutes * 60 + seconds) * (-1000 if text[0] == "-" else 1000)


def _parse_change(text: str) -> "Change":
    found = re.match("([MJ]?)([.0-9]+)(/([-+0-9:]+))?$", text)
    if not found:
        raise ValueError
    form, numbers = found.group(1), [int(each) for each in found.group(2).split(".")]
    limits = {"M": [(1, 12), (1, 5), (0, 6)], "J": [(1, 365)], "": [(0, 365)]}[form]
    if len(numbers) != len(limits):
        raise ValueError
    for number, (least, most) in zip(numbers, limits):
        if not least <= number <= most:
            raise ValueError
    # RFC 8536 extends POSIX's hours to a week either way.
    return form, numbers, _ms_of(found.group(4) or "2", 167)


def _days_of(form: str, numbers: "list[int]", year: int) -> int:
    """The day of a change in this year, counted from 1970."""
    if form == "M":
        month, week, weekday = numbers  # Week 5 is the last, and weekday 0 is Sunday.
        first = (
            _days(year, month + 1, -6)
            if week == 5
            else _days(year, month, 7 * week - 6)
        )
        return first + (weekday - first - 4) % 7
    day = numbers[0]
    if form == "J":  # It never counts a leap day.
        return _days(year, 1, day) if day < 60 else _days(year, 3, day - 59)
    return _days(year, 1, day + 1)


def _days(year: int, month: int, day: int) -> int:
    """From 1970 to this date."""
    # Years that begin in March have their leap day last.
    year, month = divmod(12 * year + month - 3, 12)
    leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * month + 2) // 5 + day - 719_469


def _rule_of_zone(name: str) -> "str | None":
    """The rule on the last line of the zone's file (RFC 8536), for the years to come."""
    import zoneinfo  # type: ignore[import-not-found,unused-ignore]
    from importlib import resources  # type: ignore[import-not-found,unused-ignore]
    from pathlib import Path  # type: ignore[import-not-found,unused-ignore]

    folders = [Path(folder) for folder in zoneinfo.TZPATH]
    try:
        # The tools install this package, which is newer than most machines' own files.
        folders.insert(0, Path(str(resources.files("tzdata.zoneinfo"))))
    except ImportError:
        pass
    for folder in folders if re.match(r"[A-Z][-+\w/]*$", name) else ():
        data = (folder / name).read_bytes() if (folder / name).is_file() else b""
        if data.startswith(b"TZif"):
            return str(data.splitlines()[-1].decode())
    return None
