"""A schedule's year, with seeded power cuts, against `zoneinfo`."""

import random
from datetime import UTC, date, datetime, timedelta
from importlib import resources
from zoneinfo import ZoneInfo

import pytest

from perdure.device import Schedule, set_clock, timestamp_ms, trigger
from perdure.testkit import Rig

MINUTE_MS, HOUR_MS, DAY_MS = 60_000, 3_600_000, 86_400_000
START_MS = round(datetime(2040, 1, 1, tzinfo=UTC).timestamp() * 1000)
END_MS = START_MS + 366 * DAY_MS
DAYS = "mon tue wed thu fri sat sun".split()
# The changes of the clocks are at midnight, before it, by half an hour, and backwards.
ZONES = {
    "Europe/Berlin": ["02:00", "02:30", "03:00"],
    "Europe/Dublin": ["01:00", "01:59"],
    "America/New_York": ["01:30", "02:15", "03:15"],
    "America/Santiago": ["00:00", "23:30", "24:00"],
    "America/Havana": ["00:00", "00:30"],
    "America/Nuuk": ["00:15", "23:30"],
    "Australia/Lord_Howe": ["01:45", "02:15"],
    "Asia/Kathmandu": ["06:00"],
}


def instants(name, times, days):
    with (resources.files("tzdata") / "zoneinfo" / name).open("rb") as file:
        zone = ZoneInfo.from_file(file)
    found = set()
    for number in range(-2, 380):
        day = date(2040, 1, 1) + timedelta(number)
        for time in times if DAYS[day.weekday()] in days else ():
            hours, minutes = map(int, time.split(":"))
            midnight = datetime(day.year, day.month, day.day, tzinfo=zone)
            local = midnight + timedelta(hours=hours, minutes=minutes)
            found.add(round(local.timestamp() * 1000))
    return sorted(each for each in found if each > START_MS)


@pytest.mark.parametrize("name", ZONES)
@pytest.mark.parametrize("with_cuts", [False, True])
def test_a_year_has_exactly_the_runs_that_zoneinfo_gives(name, with_cuts, monkeypatch):
    # Reading the clock each minute would take most of the time.
    monkeypatch.setattr(trigger, "CHECK_EVERY_MS", DAY_MS)
    rng = random.Random(name)
    days = ["sat", "sun", rng.choice(DAYS)]
    planned = instants(name, ZONES[name], days)
    rig, runs, expected = Rig(quiet=True), [], []
    off_ms = on_ms = START_MS
    while on_ms < END_MS:
        system = rig.reboot()
        set_clock(system, on_ms)
        schedule = Schedule(
            system,
            "water",
            lambda: runs.append(timestamp_ms(rig.system)),
            at=ZONES[name],
            days=days,
            zone=name,
        )
        if any(max(off_ms + 1, on_ms - HOUR_MS) <= each <= on_ms for each in planned):
            expected.append(on_ms)
        coming = [each for each in planned if each > on_ms]
        assert schedule.next_time.time_ms == coming[0]
        off_ms = END_MS
        if with_cuts:  # Each falls near a run.
            near_ms = rng.choice(coming[:12]) + rng.randint(-30, 10) * MINUTE_MS
            off_ms = min(max(near_ms, on_ms), END_MS)
        system.run_for(off_ms - on_ms)
        expected += [each for each in coming if each <= off_ms]
        on_ms = off_ms + rng.choice([1, 20, 70, 100, 3000]) * MINUTE_MS
    assert runs == expected and len(runs) > 80
