"""Time zones by name, against `zoneinfo` reading the same database."""

import json
import random
import subprocess
from datetime import UTC, datetime, timedelta
from importlib import resources
from zoneinfo import ZoneInfo

import pytest

from perdure.device import TimeZone
from perdure_tools.errors import CommandError
from perdure_tools.settings import for_board, parse_settings
from perdure_tools.time_zones import zone_names, zone_warnings
from support.board_scripts import ROOT
from support.manual import printed_by, samples

# Past the last change that the database lists one by one, but for the zones below.
START = datetime(2040, 1, 1, tzinfo=UTC)
FOLLOW_THE_MOON = {"Africa/Casablanca", "Africa/El_Aaiun", "Asia/Gaza", "Asia/Hebron"}


def known(name):
    with (resources.files("tzdata") / "zoneinfo" / name).open("rb") as file:
        return ZoneInfo.from_file(file)


def ms_of(moment):
    return round(moment.timestamp() * 1000)


def moments_to_try(zone, years):
    """Random ones, and those around each change of the clocks in these years."""
    rng = random.Random(1)
    yield from (START + timedelta(seconds=rng.randrange(2**31)) for _ in range(10))
    for week in range(52 * years):
        early, late = (START + timedelta(weeks=week + n) for n in (0, 1))
        before = early.astimezone(zone).utcoffset()
        if before != late.astimezone(zone).utcoffset():
            while late - early > timedelta(seconds=1):
                middle = (early + (late - early) / 2).replace(microsecond=0)
                is_before = middle.astimezone(zone).utcoffset() == before
                early, late = (middle, late) if is_before else (early, middle)
            yield from (early, late)


def cases(years):
    """For each rule, the moments and what they are called there."""
    found = {}
    for name in set(zone_names()) - FOLLOW_THE_MOON:
        rule, zone = TimeZone(name).rule, known(name)
        moments = moments_to_try(zone, 0 if rule in found else years)
        found.setdefault(rule, {}).update(
            {ms_of(each): each.astimezone(zone) for each in moments}
        )
        for local in found[rule].values():
            assert local.isoformat() == local.astimezone(zone).isoformat(), name
    return found


@pytest.mark.parametrize("years", [1, pytest.param(28, marks=pytest.mark.slow)])
def test_every_zone_agrees_with_zoneinfo_in_both_directions(years):
    assert len(zone_names()) > 590
    for rule, expected in cases(years).items():
        zone = TimeZone(rule)
        for time_ms, local in expected.items():
            ours = zone.local_time(time_ms)
            assert (str(ours), ours.weekday) == (local.isoformat(), local.weekday())
            # A minute on from the last before a change, it is skipped or shown twice.
            wall = local.replace(second=0, fold=0) + timedelta(minutes=1)
            assert zone.timestamp_ms(*wall.timetuple()[:5]) == ms_of(wall), rule


def test_micropython_reads_every_zones_rule_in_the_same_way(micropython32, tmp_path):
    rows = [
        (rule, [(ms, local.isoformat()) for ms, local in expected.items()])
        for rule, expected in cases(1).items()
    ]
    (tmp_path / "check.py").write_text(
        f"import sys\nsys.path.append({str(ROOT / 'lib')!r})\n"
        "from perdure.device import TimeZone\n"
        f"for rule, cases in {rows!r}:\n"
        "    zone = TimeZone(rule)\n"
        "    print(all(str(zone.local_time(ms)) == text for ms, text in cases))\n"
    )
    printed = subprocess.check_output([micropython32.path, tmp_path / "check.py"])
    assert printed.split() == [b"True"] * len(rows)


def test_a_board_gets_the_rule_in_place_of_the_name_and_nothing_else_changes():
    text = (
        '{"app": {"time_zone": "Asia/Tokyo"},\r\n "time_zone" :\t"Europe\\/Berlin"\n}'
    )
    sent = for_board("perdure.json", text.encode("utf-16"))
    rule = "CET-1CEST,M3.5.0,M10.5.0/3"
    assert sent.decode() == text.replace("Europe\\/Berlin", rule)
    assert for_board("perdure.json", sent) == sent


@pytest.mark.parametrize(
    "typed, hint",
    [
        ("europe/berlin", 'did you mean "Europe/Berlin"?'),
        ("New York", 'did you mean "America/New_York"?'),
        ("Europe/Berlim", 'did you mean "Europe/Berlin"?'),
        ("CEST", 'and no rule like "CET-1CEST,M3.5.0,M10.5.0/3"'),
        ("Europe", 'and no rule like "CET-1CEST,M3.5.0,M10.5.0/3"'),
        ("../zoneinfo/UTC", 'and no rule like "CET-1CEST,M3.5.0,M10.5.0/3"'),
        ("UTC+2", '"<+02>-2" for two hours ahead of UTC'),
    ],
)
def test_a_zone_with_a_mistake_is_named_with_its_line_and_a_hint(typed, hint):
    data = json.dumps({"time_zone": typed}, indent=1).encode()
    with pytest.raises(CommandError, match='line 2: "time_zone" is') as caught:
        parse_settings({"perdure.json": data}, "")
    assert str(caught.value).endswith(hint)


def test_a_zone_that_no_yearly_rule_describes_gets_a_warning():
    start = datetime(2024, 1, 1, tzinfo=UTC)
    assert "will be wrong around 2024-" in zone_warnings("Africa/Casablanca", start)[0]
    for text in "Europe/Berlin", "CET-1", None:
        assert zone_warnings(text, start) == []


A_NIGHT = """
from perdure.testkit import VirtualToolbox

toolbox = VirtualToolbox()
toolbox.wall_time_ms = lambda: 1_806_181_200_000 + toolbox.now_ms()
system = perdure.ActorSystem(toolbox)
system.spawn(Lamp)
system.run_for(8 * 3_600_000)
"""


def test_the_manuals_lamp_comes_on_at_six_as_summer_time_begins(interpreter, tmp_path):
    (tmp_path / "perdure.json").write_text(samples("device.md", "json")[0], "utf-8")
    code = "\n".join([*samples("device.md", section="Time"), A_NIGHT])
    lines = printed_by(interpreter, code, tmp_path).splitlines()
    assert lines[0] == "2027-03-27T22:00:00+01:00 off"
    assert lines[7 * 60 - 1 : 7 * 60 + 1] == [
        "2027-03-28T05:59:00+02:00 off",
        "2027-03-28T06:00:00+02:00 on",
    ]
