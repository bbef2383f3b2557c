"""Schedules in virtual time, through summer time, clock steps, changes and power cuts."""

from perdure import Actor
from perdure.device import Schedule, TimeZone, set_clock, timestamp_ms
from perdure.persistence import JournalError, PersistentActor
from perdure.testkit import Rig, sweep_power_cuts
from support.checks import raises
from support.triggers import HOUR_MS, MINUTE_MS, BreakableFlash, reboot

BERLIN = TimeZone("CET-1CEST,M3.5.0,M10.5.0/3")
LONDON = "GMT0BST,M3.5.0/1,M10.5.0"


def june(day, hour, minute=0):
    """In Berlin in 2026, when the 1st is a Monday."""
    return BERLIN.timestamp_ms(2026, 6, day, hour, minute)


class Garden:
    """`runs` has Berlin's times, as "06-01T06:00:00+02"."""

    def __init__(self, time_ms, at="06:00", **options):
        self.rig = Rig(flash=BreakableFlash(8), quiet=True)
        self.options = {"at": at, "zone": BERLIN}
        self.runs = []
        self.boot(time_ms, **options)

    def boot(self, time_ms, **options):
        self.options.update(options)
        self.system = reboot(self.rig, time_ms)
        self.schedule = Schedule(self.system, "water", self.water, **self.options)
        self.system.run_until_idle()

    def water(self):
        self.runs.append(repr(BERLIN.local_time(timestamp_ms(self.system)))[5:-3])

    def run_to(self, time_ms):
        self.system.run_for(time_ms - timestamp_ms(self.system))

    def step_to(self, time_ms):
        set_clock(self.system, time_ms)
        self.system.run_until_idle()


def test_it_runs_at_each_of_its_times_on_each_of_its_days():
    garden = Garden(june(1, 12), ["18:30:15", "6:00"], days=["Mon", "wednesday"])
    assert repr(garden.schedule.next_time) == "2026-06-01T18:30:15+02:00"
    garden.run_to(june(4, 12))
    assert garden.runs == [
        "06-01T18:30:15+02",
        "06-03T06:00:00+02",
        "06-03T18:30:15+02",
    ]
    assert repr(garden.schedule.next_time) == "2026-06-08T06:00:00+02:00"


def test_a_first_boot_does_not_run_the_past_whenever_its_clock_is_set():
    early, late = Garden(june(1, 6, 1)), Garden(None)
    assert late.schedule.next_time is None
    late.step_to(june(1, 6, 1))
    for garden in early, late:
        garden.boot(june(1, 6, 2))
        garden.run_to(june(2, 7))
        assert garden.runs == ["06-02T06:00:00+02"] and garden.rig.toolbox.logged == []


def test_a_skipped_time_comes_an_hour_later_and_a_doubled_one_only_the_first_time():
    for month, day, at, runs in (
        (3, 29, "2:30", ["03-29T03:30:00+02"]),
        (3, 29, "2:30, 3:00, 3:30", ["03-29T03:00:00+02", "03-29T03:30:00+02"]),
        (10, 25, "2:30, 3:00", ["10-25T02:30:00+02", "10-25T03:00:00+01"]),
    ):
        garden = Garden(BERLIN.timestamp_ms(2026, month, day), at)
        garden.system.run_for(6 * HOUR_MS)
        assert garden.runs == runs


def test_a_reboot_in_the_doubled_hour_does_not_run_it_again():
    first_ms = BERLIN.timestamp_ms(2026, 10, 25, 2, 30)
    garden = Garden(first_ms - 1)
    garden.boot(first_ms - 1, at="2:30")
    garden.run_to(first_ms)
    garden.boot(first_ms + 59 * MINUTE_MS)
    garden.system.run_for(HOUR_MS)
    assert garden.runs == ["10-25T02:30:00+02"]


def test_24_00_is_the_end_of_the_day():
    garden = Garden(june(1, 0, 1), "24:00", days="mon")
    assert repr(garden.schedule.next_time) == "2026-06-02T00:00:00+02:00"
    garden = Garden(june(1, 23), "0:00, 24:00")
    garden.run_to(june(2, 1))
    assert garden.runs == ["06-02T00:00:00+02"]


def test_of_all_that_was_missed_only_the_latest_runs_and_only_within_late_ms():
    garden = Garden(june(1, 5), "5:45, 6:00")
    garden.boot(june(9, 7))
    assert garden.runs == ["06-09T07:00:00+02"]
    garden.boot(june(10, 7) + 1)
    assert len(garden.runs) == 1 and garden.rig.toolbox.logged == [
        "/system schedule 'water' missed its run of 2026-06-10T06:00:00+02:00"
    ]
    garden.boot(june(10, 8))
    assert garden.rig.toolbox.logged == []


def test_with_a_late_ms_of_0_it_runs_on_a_busy_board_but_makes_nothing_up():
    garden = Garden(june(1, 5, 59), late_ms=0)
    garden.rig.toolbox.advance(MINUTE_MS + 9000)
    garden.system.run_until_idle()
    garden.boot(june(2, 6) + 11_000)
    assert garden.runs == ["06-01T06:00:09+02"]


def test_a_run_that_was_missed_without_a_clock_is_made_up_when_the_clock_comes():
    for is_announced, run in (True, "06-01T06:20:00+02"), (False, "06-01T06:21:00+02"):
        garden = Garden(june(1, 5))
        garden.boot(None)
        garden.system.run_for(HOUR_MS)
        if is_announced:
            set_clock(garden.system, june(1, 6, 20))
        else:
            garden.rig.toolbox.set_wall_time(june(1, 6, 20))
        garden.system.run_for(HOUR_MS)
        assert garden.runs == [run]


def test_a_step_forwards_is_like_a_power_cut_and_a_step_back_repeats_nothing():
    garden = Garden(june(1, 5))
    garden.step_to(june(1, 6, 10))
    garden.step_to(june(2, 6, 10))
    garden.step_to(june(3, 9))
    garden.step_to(june(1, 5, 59))
    assert repr(garden.schedule.next_time) == "2026-06-03T06:00:00+02:00"
    garden.run_to(june(1, 7))
    garden.boot(june(2, 5, 59))
    garden.run_to(june(2, 7))
    assert garden.runs == ["06-01T06:10:00+02", "06-02T06:10:00+02"]


def test_a_clock_that_was_years_ahead_does_not_silence_it():
    garden = Garden(june(1, 5))
    garden.step_to(BERLIN.timestamp_ms(2099, 7, 1, 6))
    garden.boot(june(1, 6, 5))
    garden.boot(june(2, 6, 5))
    assert garden.runs == [
        "07-01T06:00:00+02",
        "06-01T06:05:00+02",
        "06-02T06:05:00+02",
    ]


def test_boots_that_begin_with_an_old_date_do_not_repeat_todays_run():
    garden = Garden(june(1, 5))
    for minute in range(12):
        garden.boot(BERLIN.timestamp_ms(2025, 2, 1, 12))
        garden.step_to(june(1, 6, minute))
    assert garden.runs == ["06-01T06:00:00+02"]


def test_changed_times_count_from_now_and_outlive_a_reboot():
    garden = Garden(june(1, 6, 30), "8:00")
    garden.schedule.change(at="6:15, 6:45")
    garden.schedule.change(days="mon-tue")
    garden.boot(june(1, 6, 31))
    assert (garden.schedule.at, garden.schedule.days) == (
        ["06:15", "06:45"],
        ["mon", "tue"],
    )
    garden.run_to(june(1, 9))
    assert garden.runs == ["06-01T06:45:00+02"]


def test_times_that_change_in_the_code_or_without_a_clock_do_not_run_the_past_either():
    garden = Garden(june(1, 5), "8:00")
    garden.boot(june(1, 6, 30), at="6:00")
    garden.boot(None)
    garden.schedule.change(at="6:35")
    garden.step_to(june(1, 6, 40))
    assert garden.runs == []


def test_a_change_neither_loses_nor_repeats_a_time_that_it_keeps():
    garden = Garden(june(1, 5, 59))
    garden.rig.toolbox.advance(2 * MINUTE_MS)
    for at in "6:00, 18:00", "7:00", "6:00":
        garden.schedule.change(at)
        garden.system.run_until_idle()
        assert garden.runs == ["06-01T06:01:00+02"]


def test_no_times_or_no_days_pause_it():
    for pause in {"at": []}, {"days": []}:
        garden = Garden(june(1, 5))
        garden.schedule.change(**pause)
        garden.run_to(june(1, 6, 10))
        assert garden.schedule.next_time is None
        garden.schedule.change("6:00", "daily")
        garden.run_to(june(1, 7))
        assert garden.runs == []


def test_a_change_of_zone_does_not_repeat_the_days_run():
    garden = Garden(june(1, 5))
    garden.run_to(june(1, 6, 30))
    garden.boot(june(1, 6, 31), zone=LONDON)
    garden.run_to(june(2, 8))
    assert garden.runs == ["06-01T06:00:00+02", "06-02T07:00:00+02"]


def test_a_run_that_was_still_in_the_mailbox_at_a_cut_is_made_up():
    class Slow(PersistentActor):
        persistence_id = "slow"

        def receive_command(self, command):
            seen.append(command)

    rig, seen = Rig(), []
    set_clock(rig.system, june(1, 6) - 1000)
    rig.snapshots.hold("load_snapshot")
    Schedule(rig.system, "water", rig.spawn(Slow), at="6:00", zone=BERLIN)
    rig.system.run_for(2000)
    assert seen == rig.toolbox.logged == []
    reboot(rig, june(1, 6, 5))
    Schedule(rig.system, "water", rig.spawn(Slow), at="6:00", zone=BERLIN)
    rig.system.run_until_idle()
    assert seen == ["water"]


def test_a_handler_that_raises_has_had_its_run_and_gets_the_next():
    class Faulty(Actor):
        def pre_start(self):
            Schedule(self.system, "water", self.ref, "go", at="6:00, 6:30", zone=BERLIN)

        def receive(self, message):
            seen.append((message, timestamp_ms(self.system)))
            raise OSError(5)

    rig, seen = Rig(quiet=True), []
    set_clock(rig.system, june(1, 5, 59))
    rig.spawn(Faulty)
    rig.system.run_for(HOUR_MS)
    assert seen == [("go", june(1, 6)), ("go", june(1, 6, 30))]


def test_it_does_not_run_until_the_run_can_be_stored():
    garden = Garden(june(1, 5))
    garden.rig.flash.is_broken = True
    with raises(JournalError):
        garden.schedule.change("7:00")
    garden.run_to(june(1, 6, 10))
    assert garden.runs == [] and garden.schedule.at == ["06:00"]
    (line,) = [line for line in garden.rig.toolbox.logged if "schedule" in line]
    assert "schedule 'water' could not be stored, and does not run" in line
    garden.rig.flash.is_broken = False
    garden.run_to(june(1, 8))
    assert garden.runs == ["06-01T06:10:42+02"]


def test_a_run_takes_one_entry_and_a_boot_or_an_equal_change_none():
    garden = Garden(june(1, 5))
    garden.schedule.change("6:00")
    for hour in range(6, 54, 4):
        garden.boot(june(1, hour))
        garden.schedule.change("06:00")
    assert len(garden.runs) == 2 and len(garden.rig.events("$schedule:water")) == 4


def test_no_power_cut_makes_a_run_happen_twice_or_loses_more_than_the_one_it_hits():
    def start(rig, runs):
        def water():
            runs.append(timestamp_ms(rig.system) // MINUTE_MS)

        Schedule(rig.system, "water", water, at="6:00, 6:01, 6:02", zone=BERLIN)

    def scenario(rig, runs):
        set_clock(rig.system, june(1, 6) - 1000)
        start(rig, runs)
        rig.system.run_for(3 * MINUTE_MS)

    def check(rig, runs):
        # The clock even goes back, so that every time comes round again.
        set_clock(rig.system, june(1, 6) - 1000)
        start(rig, runs)
        rig.system.run_for(3 * MINUTE_MS)
        assert runs == sorted(set(runs)) and len(runs) >= 2

    assert sweep_power_cuts(scenario, check, seed=1, block_count=6) >= 32


def test_times_are_read_as_people_write_them():
    schedule = Garden(None).schedule
    for text, times in (
        ("6:00", "06:00"),
        (" 6:00\n", "06:00"),
        ("06:00:30", "06:00:30"),
        ("06:00:00", "06:00"),
        ("24:00", "24:00"),
        ("6pm", "18:00"),
        ("6:30 P.M.", "18:30"),
        ("6:30\u202fPM", "18:30"),
        ("12am; 12 pm", "00:00 12:00"),
        ("18:00, 6:00, 6pm,", "06:00 18:00"),
        (("09:08", "08:09"), "08:09 09:08"),
    ):
        schedule.change(text)
        assert schedule.at == times.split(), text
    for (
        text
    ) in "6|6.30|6,30|0630|6:5|6:60|24:01|25:00|-6:00|0pm|13pm|6:00 x|６:00".split("|"):
        with raises(ValueError, 'is no time of day like "06:00"'):
            schedule.change(text)
    for text in "", " , ", [""]:
        with raises(ValueError, "at is blank"):
            schedule.change(text)
    for given in 6, b"6:00", (6, 30):
        with raises(TypeError, 'at is text such as "06:00"'):
            schedule.change(given)
    with raises(ValueError, "48 times a day at most"):
        schedule.change(["6:%02d" % minute for minute in range(49)])
    with raises(ValueError, "longer than 1024"):
        schedule.change("6:00," * 300)
    assert schedule.at == ["08:09", "09:08"]


def test_days_are_read_as_people_write_them():
    schedule = Garden(None).schedule
    for text, days in (
        ("MON", "mon"),
        (" Sundays ", "sun"),
        ("Tues, Thurs.", "tue thu"),
        ("sa su we", "wed sat sun"),
        ("Mon - Wed", "mon tue wed"),
        ("sat\u2013mon", "mon sat sun"),
        (["Weekends", "fri"], "fri sat sun"),
        ("weekdays", "mon tue wed thu fri"),
    ):
        schedule.change(days=text)
        assert schedule.days == days.split(), text
    for text in "t", "montag", "mon-", "mon-wed-fri", "1":
        with raises(ValueError, 'is no day like "mon"'):
            schedule.change("7:00", text)
    with raises(TypeError, 'days is text such as "mon"'):
        schedule.change(days=[0, 1])
    assert schedule.at == ["06:00"]


def test_a_bad_zone_or_lateness_is_refused_and_leaves_the_schedule_as_it_was():
    garden = Garden(june(1, 5))
    with raises(ValueError, "the zone 'Atlantis' is no rule"):
        Schedule(garden.system, "water", garden.water, at="5:30", zone="Atlantis")
    with raises(TypeError, "zone is a TimeZone"):
        Schedule(garden.system, "water", garden.water, at="5:30", zone=2)
    with raises(ValueError, "late_ms must be whole milliseconds"):
        Schedule(garden.system, "water", garden.water, at="5:30", late_ms=-1)
    garden.run_to(june(1, 7))
    assert garden.runs == ["06-01T06:00:00+02"]
