"""Counting by a pin's interrupt, with and without an ESP32's PCNT. PIO is in tests_host."""

from perdure.device import InterruptCounter
from perdure.device.pulse_pins import open_input
from perdure.testkit import Rig, VirtualToolbox
from perdure.testkit.virtual_toolbox import Random
from support.checks import raises
from support.simulated_pins import SimulatedChip

PIN = 15


class counting:
    """`with counting() as (chip, pulses):`"""

    def __init__(self, debounce_ms=10, has_pcnt=False, level=1):
        self._toolbox, self._debounce_ms = VirtualToolbox(), debounce_ms
        self._chip = SimulatedChip(self._toolbox, has_pcnt)
        self._chip.set(PIN, level)

    def __enter__(self):
        self._chip.__enter__()
        return self._chip, open_input(PIN, self._debounce_ms, self._toolbox, lambda: 1)

    def __exit__(self, *exception):
        self._chip.__exit__()


def test_a_reed_that_bounces_on_closing_and_on_opening_counts_once():
    for has_pcnt in False, True:
        with counting(has_pcnt=has_pcnt) as (chip, pulses):
            chip.pulse(PIN, 25, bounces=4)  # The ticks wrap meanwhile.
            assert pulses.total() == 25


def test_a_level_counts_if_it_lasts_the_debounce_time_and_not_if_it_is_shorter():
    with counting() as (chip, pulses):
        chip.pulse(PIN, 5, ms=9)
        chip.run(20)
        assert pulses.total() == 0
        chip.pulse(PIN, 5, ms=10)
        assert pulses.total() == 5


def test_a_reed_that_stays_closed_counts_at_once_and_its_chatter_never_does():
    with counting() as (chip, pulses):
        chip.hold(PIN, 0, 25, bounces=3)
        assert pulses.total() == 1
        for _ in range(10):
            chip.hold(PIN, 1, 6)
            chip.hold(PIN, 0, 100)
        chip.hold(PIN, 1, 50, bounces=3)
        assert pulses.total() == 1


def test_a_reed_that_is_closed_at_the_start_counts_only_when_it_closes_again():
    with counting(level=0) as (chip, pulses):
        chip.run(100)
        chip.hold(PIN, 1, 30, bounces=3)
        assert pulses.total() == 0
        chip.pulse(PIN)
        assert pulses.total() == 1


def test_one_pulse_counts_once_wherever_an_erase_falls():
    for bounces, width_ms in (0, 30), (3, 30), (3, 70):
        with counting() as (chip, pulses):
            for start_ms in range(1, 62 + width_ms, 2):
                before, at_ms = pulses.total(), chip.now_ms + start_ms
                chip.main = lambda at=at_ms: chip.now_ms == at and chip.stall(45)
                chip.run(50)
                chip.pulse(PIN, ms=width_ms, bounces=bounces)
                chip.run(50)
                assert pulses.total() == before + 1, (bounces, width_ms, start_ms)


def test_an_erase_with_no_edge_counts_nothing_whether_the_reed_is_open_or_closed():
    with counting() as (chip, pulses):
        for level in 1, 0, 1:
            chip.hold(PIN, level, 30)
            chip.stall(400)
            chip.run(450)
        assert pulses.total() == 1


def test_without_pcnt_all_the_pulses_in_one_erase_count_as_one():
    with counting() as (chip, pulses):
        chip.stall(400)
        chip.pulse(PIN, 5)
        chip.run(150)
        assert pulses.total() == 1


def test_with_pcnt_no_stall_loses_a_pulse_of_a_signal_that_does_not_bounce():
    chance = Random(1)
    with counting(has_pcnt=True) as (chip, pulses):
        chip.pulse(PIN, 5)
        for _ in range(25):
            at_ms, ms = chip.now_ms + 1 + chance.below(60), 5 + chance.below(396)
            stall = ms, chance.below(2)
            chip.main = lambda a=at_ms, s=stall: chip.now_ms == a and chip.stall(*s)
            chip.pulse(PIN, 8)
        chip.run(50)
        assert pulses.total() == 205


def test_pcnt_is_not_believed_about_a_signal_that_has_bounced():
    with counting(has_pcnt=True) as (chip, pulses):
        chip.pulse(PIN, 1, bounces=1)
        chip.pulse(PIN, 10)
        chip.stall(100)
        chip.pulse(PIN, 1, bounces=3)
        chip.run(100)
        assert pulses.total() == 12


def test_with_no_debounce_pcnt_counts_each_edge_through_erases_and_its_own_wrap():
    with counting(0, has_pcnt=True) as (chip, pulses):
        for _ in range(3):
            chip.stall(400)
            chip.pulse(PIN, 6000, ms=0)
            chip.run(410)
        assert (pulses.total(), pulses.in_hardware) == (18_000, True)


def test_with_no_debounce_and_no_pcnt_each_interrupt_counts():
    with counting(0) as (chip, pulses):
        chip.pulse(PIN, 50, ms=0)
        assert (pulses.total(), pulses.in_hardware) == (50, False)


def test_pins_take_the_last_timer_and_units_and_give_them_back():
    toolbox = VirtualToolbox()
    with SimulatedChip(toolbox, has_pcnt=True) as chip:
        inputs = [open_input(pin, 0, toolbox, lambda: 1) for pin in range(5)]
        assert [each.in_hardware for each in inputs] == [True] * 4 + [False]
        assert (chip.timer.number, chip.units[3].pin.number) == (1, 0)
        for pin, each in enumerate(inputs):
            chip.pulse(pin, pin + 1, ms=0)
            each.close()
            chip.pulse(pin)
        assert [each.total() for each in inputs] == [1, 2, 3, 4, 5]
        assert (chip.timer, chip.units, chip.Pin(4).handler) == (None, {}, None)


def test_an_actor_is_told_one_for_a_bouncing_pulse_and_the_sum_of_those_it_waited_for():
    rig = Rig()
    probe = rig.probe()
    with SimulatedChip(rig.toolbox) as chip:
        source = InterruptCounter(probe.ref)
        source.count_pulses(chip.Pin(PIN))
        chip.pulse(PIN, bounces=3)
        assert probe.take() == [1]
        chip.pulse(PIN, 3, bounces=3)
        source.close()
        chip.pulse(PIN)
        assert (probe.take(), chip.timer) == ([3], None)


def test_a_pin_has_one_counter_until_that_ones_actor_has_stopped():
    rig = Rig()
    first, second = rig.probe(), rig.probe()
    with SimulatedChip(rig.toolbox) as chip:
        source, successor = InterruptCounter(first.ref), InterruptCounter(second.ref)
        source.count_pulses(PIN)
        with raises(RuntimeError, "has a pin already"):
            source.count_pulses(PIN + 1)
        with raises(ValueError, "pin 15 is counted already"):
            successor.count_pulses(PIN)
        rig.system.stop(first.ref)
        rig.system.run_until_idle()
        successor.count_pulses(PIN)
        source.close()
        chip.pulse(PIN)
        assert second.take() == [1]
