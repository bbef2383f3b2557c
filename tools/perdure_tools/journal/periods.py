"""Reads the dates and the time zone that a user has typed."""

import argparse
import difflib
import re
import unicodedata
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from perdure_tools.errors import CommandError
from perdure_tools.journal.times import EPOCH
from perdure_tools.time_zones import zone_names

_DATE = re.compile(
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)(?:[-/.](?P<day>\d\d?)(?:[T ,]+(?P<time>.+))?)?"
)
_COMPACT_DATE = re.compile(r"^(\d{4})(\d\d)(\d\d)(?=$|[T ])")
_YEAR_LAST = re.compile(r"\d\d?[-/.] ?\d\d?[-/.] ?\d{2,4}\b")
_AGO = re.compile(r"(\d{1,5}) ?(H|HOURS?|D|DAYS?|W|WEEKS?)")
_HOURS = {"H": 1, "D": 24, "W": 168}
_DAYS_BACK = {"TODAY": 0, "YESTERDAY": 1}
_FORMS = '2027-01-31, "2027-01-31 18:00", 2027-01, today, yesterday, 12h or 7d'


@dataclass(frozen=True)
class Period:
    """From `since_ms` up to just before `until_ms`. Either may be open."""

    since_ms: int | None = None
    until_ms: int | None = None

    def holds(self, time_ms: int | None) -> bool:
        """An unknown time is only in the period that has no ends."""
        since_ms, until_ms = self.since_ms, self.until_ms
        if time_ms is None:
            return since_ms is None and until_ms is None
        return (since_ms is None or since_ms <= time_ms) and (
            until_ms is None or time_ms < until_ms
        )


def time_zone(text: str) -> tzinfo:
    names = {name.lower(): name for name in zone_names()}
    typed = text.strip().lower().replace(" ", "_")
    if typed in names:
        return ZoneInfo(names[typed])
    names |= {key.rpartition("/")[2]: name for key, name in names.items()}
    # Abbreviations that look alike, such as CEST and EST, are hours apart.
    close = difflib.get_close_matches(typed, names, 1, 1 if len(typed) < 5 else 0.8)
    raise argparse.ArgumentTypeError(
        f"expected UTC or a name like Europe/Berlin, not {text!r}"
        + "".join(f"; did you mean {names[each]}?" for each in close)
    )


def read_period(
    since: str | None,
    until: str | None,
    zone: tzinfo | None,
    now: datetime | None = None,
) -> Period:
    """A day or month counts whole, at either end. Without `zone`, this machine's counts."""
    now = now or datetime.now(UTC)
    since_ms = None if since is None else _span("--since", since, zone, now)[0]
    until_ms = None if until is None else _span("--until", until, zone, now)[1]
    if since_ms is not None and until_ms is not None and since_ms >= until_ms:
        raise CommandError(f"--since {since} is not before --until {until}")
    return Period(since_ms, until_ms)


def _span(option: str, typed: str, zone: tzinfo | None, now: datetime) -> list[int]:
    """When what was typed begins, and when it ends."""
    text = " ".join(unicodedata.normalize("NFKC", typed).upper().split())
    text = re.sub("[\u2010-\u2015\u2212]", "-", text)
    try:
        ends = _ends(_COMPACT_DATE.sub(r"\1-\2-\3", text), now.astimezone(zone))
        moments = (x if x.tzinfo else x.replace(tzinfo=zone) for x in ends)
        return [
            (x.astimezone(UTC) - EPOCH) // timedelta(milliseconds=1) for x in moments
        ]
    except (ValueError, OverflowError, OSError):
        reason = f"expected {_FORMS}"
        if _YEAR_LAST.match(text):
            reason = "day and month could be either way round; write year-month-day"
        elif _DATE.fullmatch(text):
            reason = f"there is no such date or time; {reason}"
        raise CommandError(f"{option} {typed!r}: {reason}")


def _ends(text: str, now: datetime) -> tuple[datetime, datetime]:
    if ago := _AGO.fullmatch(text):
        moment = now.astimezone(UTC) - timedelta(hours=int(ago[1]) * _HOURS[ago[2][0]])
        return moment, moment
    if text in _DAYS_BACK:
        text = str(now.date() - timedelta(_DAYS_BACK[text]))
    found = _DATE.fullmatch(text)
    if not found:
        raise ValueError
    day = date(int(found["year"]), int(found["month"]), int(found["day"] or 1))
    if found["time"]:
        of_day = re.sub(r"^\d(?=:)", r"0\g<0>", found["time"])
        of_day = re.sub(r" ?(UTC|GMT|Z)$", "Z", of_day)
        of_day = re.sub(r" (?=[-+])", "", of_day)
        # `fromisoformat` would read 6.30 as six o'clock and 0.3 seconds.
        if not re.fullmatch(
            r"(\d\d:?\d\d(:?\d\d([.,]\d+)?)?|\d\d)(Z|[-+][\d:]+)?", of_day
        ):
            raise ValueError
        moment = datetime.combine(day, time.fromisoformat(of_day))
        return moment, moment
    start = datetime.combine(day, time())
    if found["day"]:
        return start, start + timedelta(1)
    return start, (start + timedelta(31)).replace(day=1)
