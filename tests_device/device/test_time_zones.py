from perdure.device import ClockSet, TimeZone, set_clock, timestamp_ms
from perdure.testkit import Rig
from support.checks import raises

BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"
UTC = TimeZone("UTC0")


def shown(rule, *utc):
    return str(TimeZone(rule).local_time(UTC.timestamp_ms(*utc)))


def test_a_local_time_has_the_fields_of_a_calendar():
    now = TimeZone(BERLIN).local_time(1_835_481_599_999)
    assert (now.year, now.month, now.day, now.weekday) == (2028, 3, 1, 2)
    assert (now.hour, now.minute, now.second) == (0, 59, 59)
    assert (now.time_ms, now.utc_offset_ms) == (1_835_481_599_999, 3_600_000)


def test_summer_time_begins_and_ends_on_the_minute():
    assert shown(BERLIN, 2027, 3, 28, 0, 59) == "2027-03-28T01:59:00+01:00"
    assert shown(BERLIN, 2027, 3, 28, 1, 0) == "2027-03-28T03:00:00+02:00"
    assert shown(BERLIN, 2040, 10, 28, 0, 59) == "2040-10-28T02:59:00+02:00"
    assert shown(BERLIN, 2040, 10, 28, 1, 0) == "2040-10-28T02:00:00+01:00"


def test_every_form_of_rule_is_understood():
    for rule, january, july in (
        ("<+0545>-5:45", "+05:45", "+05:45"),
        ("NST3:30NDT,M3.2.0,M11.1.0", "-03:30", "-02:30"),
        ("<+1030>-10:30<+11>-11,M10.1.0,M4.1.0", "+11:00", "+10:30"),
        ("IST-1GMT0,M10.5.0,M3.5.0/1", "+00:00", "+01:00"),
        ("<-02>+2<-01>,M3.5.0/-1,M10.5.0/0", "-02:00", "-01:00"),
        ("EST5EDT,0/0,J365/25", "-04:00", "-04:00"),
    ):
        assert shown(rule, 2028, 1, 1, 5).endswith(january), rule
        assert shown(rule, 2028, 7, 1).endswith(july), rule
    assert shown("AAA0BBB,J60/0,J300", 2028, 2, 29, 12).endswith("+00:00")
    assert shown("AAA0BBB,59/0,J300", 2028, 2, 29, 12).endswith("+01:00")


def test_a_skipped_time_comes_later_and_a_repeated_one_is_the_first():
    zone = TimeZone(BERLIN)
    for fields, text in (
        ((2027, 3, 28, 2, 30), "2027-03-28T03:30:00+02:00"),
        ((2027, 10, 31, 2, 30), "2027-10-31T02:30:00+02:00"),
        ((2027, 12, 31 + 1, 6), "2028-01-01T06:00:00+01:00"),
    ):
        assert str(zone.local_time(zone.timestamp_ms(*fields))) == text


def test_a_rule_with_a_mistake_is_refused():
    for rule in (
        "",
        "+2",
        "Nowhere/Land",
        "CET-1CEST",
        "CET-1CEST,M3.5.0",
        "CET-1,M3.5.0,M10.5.0",
        "CETCEST,M3.5.0,M10.5.0",
        "CET-25",
        "CET--1",
        "CET-1:60",
        "CET-1 ",
        "CET-1CEST,M13.5.0,M10.5.0",
        "CET-1CEST,M3.6.0,M10.5.0",
        "CET-1CEST,M3.5.7,M10.5.0",
        "CET-1CEST,M3.5,M10.5.0",
        "CET-1CEST,J0,J300",
        "CET-1CEST,M3.5.0/168,M10.5.0",
    ):
        with raises(ValueError, "is no rule like"):
            TimeZone(rule)


def test_utc_plus_two_is_refused_since_a_rule_would_mean_the_opposite():
    for rule in "UTC+2", "GMT-5", "utc+01:00", "CET+1":
        with raises(ValueError, "is ambiguous"):
            TimeZone(rule)


def test_the_test_kits_clock_can_be_set_and_runs_on():
    rig = Rig()
    probe = rig.probe()
    rig.system.event_stream.subscribe(probe.ref, ClockSet)
    assert timestamp_ms(rig.system) is None
    set_clock(rig.system, 1_782_900_000_000)
    rig.system.run_for(3_600_000)
    assert timestamp_ms(rig.system) == 1_782_903_600_000
    assert [event.is_first for event in probe.take()] == [True]
    assert timestamp_ms(rig.reboot()) is None
