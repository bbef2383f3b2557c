"""Run with pytest. These test garden.py alone, in virtual time and on simulated flash."""

from garden import Garden
from perdure.device import TimeZone, set_clock
from perdure.testkit import sweep_power_cuts

MINUTE = 60_000
FIVE_O_CLOCK = TimeZone("UTC").timestamp_ms(2030, 6, 1, 5)


class Valve:
    is_open = False

    def on(self):
        self.is_open = True

    def off(self):
        self.is_open = False


def events(garden):
    """Each with its minutes after five o'clock."""
    return [
        ((entry.time_ms - FIVE_O_CLOCK) // MINUTE, entry.value["event"])
        for entry in garden.history.entries()
    ]


def test_it_waters_for_ten_minutes_each_morning(system):
    set_clock(system, FIVE_O_CLOCK)
    garden = Garden(system, Valve())
    system.run_for(48 * 60 * MINUTE)
    assert events(garden) == [
        (60, "start"),
        (70, "stop"),
        (24 * 60 + 60, "start"),
        (24 * 60 + 70, "stop"),
    ]


def test_a_watering_that_was_stopped_stays_so_after_a_power_cut(rig):
    set_clock(rig.system, FIVE_O_CLOCK)
    garden = Garden(rig.system, Valve())
    garden.water("test")
    garden.stop("test")
    assert not garden.valve.is_open
    assert not Garden(rig.reboot(), Valve()).valve.is_open


def test_a_watering_does_not_go_on_after_days_without_power(rig):
    set_clock(rig.system, FIVE_O_CLOCK)
    Garden(rig.system, Valve()).water("test")
    garden = Garden(rig.reboot(), Valve())
    assert not garden.valve.is_open
    set_clock(rig.system, FIVE_O_CLOCK + 72 * 60 * MINUTE)
    rig.system.run_until_idle()
    assert not garden.valve.is_open


def test_no_power_cut_leaves_the_valve_open():
    def scenario(rig, _):
        set_clock(rig.system, FIVE_O_CLOCK)
        Garden(rig.system, Valve()).water("test")
        rig.system.run_for(11 * MINUTE)

    def check(rig, _):  # The clock is lost, and no network brings it back.
        garden = Garden(rig.system, Valve())
        rig.system.run_for(MINUTE + 1000)
        assert not garden.valve.is_open

    sweep_power_cuts(scenario, check)
