"""Checks the settings' time zone against the IANA database, which no board has."""

import difflib
from datetime import UTC, datetime, timedelta
from importlib import resources
from zoneinfo import ZoneInfo

from perdure.device.zones import TimeZone

_DAYS_CHECKED = 10 * 365


def zone_names() -> list[str]:
    return (resources.files("tzdata") / "zones").read_text("ascii").split()


def zone_mistake(text: str) -> str | None:
    """Why `text` is neither a zone's name nor a rule, if so."""
    try:
        TimeZone(text)
    except ValueError as error:
        if "ambiguous" in str(error):
            return str(error)
        # By the whole name, and by the city alone.
        names = {n.lower().rpartition("/")[2]: n for n in zone_names() if "/" in n}
        names |= {name.lower(): name for name in zone_names()}
        typed = text.strip().lower().replace(" ", "_")
        # Abbreviations that look alike, such as CEST and EST, are hours apart.
        cutoff = 1 if len(typed) < 5 else 0.8
        close = difflib.get_close_matches(typed, names, 1, cutoff)
        return (
            'is no name like "Europe/Berlin", and no rule like '
            '"CET-1CEST,M3.5.0,M10.5.0/3"'
        ) + "".join(f'; did you mean "{names[each]}"?' for each in close)
    return None


def zone_warnings(text: str | None, start: datetime | None = None) -> list[str]:
    """A zone that follows the moon, or whose law is about to change, has no one rule."""
    if not text or text not in zone_names():
        return []
    with (resources.files("tzdata") / "zoneinfo" / text).open("rb") as file:
        known, zone = ZoneInfo.from_file(file), TimeZone(text)
    start = start or datetime.now(UTC)
    for days in range(0, _DAYS_CHECKED, 3):
        moment = start + timedelta(days)
        offset_ms = zone.local_time(int(moment.timestamp()) * 1000).utc_offset_ms
        if timedelta(milliseconds=offset_ms) != moment.astimezone(known).utcoffset():
            return [
                f"no yearly rule describes {text}, so a board's local time will be wrong "
                f"around {moment:%Y-%m-%d}. For such days, deploy with a rule of your own"
            ]
    return []
