"""Pulses on real firmware: PIO, and erases that take their time with interrupts off."""

import itertools
import random
import re
from pathlib import Path

from dev.emulator.chip import Chip

APP = Path(__file__).with_name("apps") / "pulses"
REED, CLEAN_COPY, FAST, FINISH = 15, 16, 17, 18
PULSES, PERIOD_MS, CLOSED_MS = 120, 70, 35
FAST_PULSES = 500
STEP_S = 0.05


class Pico:
    """It runs only when asked, so a test's pulses come at the same times in each run."""

    def __init__(self, flash, erase_ms=lambda: 0):
        self._output = bytearray()
        self.chip = Chip(flash, self._output.extend, lambda: None, seed=1)
        self.chip.shortcut_flash_writes(erase_ms)

    @property
    def printed(self):
        return self._output.decode().replace("\r", "")

    def run(self, seconds):
        self.chip.run_until(self.chip.seconds + seconds)

    def wait_for(self, pattern):
        while not (found := re.search(pattern + "\n", self.printed)):
            assert self.chip.seconds < 60 and ">>>" not in self.printed, self.printed
            self.run(STEP_S)
        return found


def bouncing_to(level, ms, chance):
    """A contact that bounces three times within 3 ms, and then stays."""
    bounces = [(each, chance.uniform(0.05, 0.5)) for each in (level, not level) * 3]
    return [*bounces, (level, ms - sum(ms for _, ms in bounces))]


def reed_pulses(count):
    chance, levels = random.Random(1), []
    for _ in range(count):
        levels += bouncing_to(False, CLOSED_MS, chance)
        levels += bouncing_to(True, PERIOD_MS - CLOSED_MS, chance)
    return levels


def test_pio_counts_each_bouncing_pulse_through_erases_that_an_interrupt_misses(
    stock, image_of, report
):
    erase_times = itertools.repeat(0)  # Until the journal has been made.
    pico = Pico(image_of(APP, stock), lambda: next(erase_times))
    chip = pico.chip
    assert pico.wait_for("ready (.*)")[1] == "0 True"
    pico.run(9)  # The log fills the journal, so that each new block needs an erase.

    erase_times, start_s = itertools.cycle([45, 400, 120, 250]), chip.seconds
    chip.drive(REED, reed_pulses(PULSES))
    clean = [(False, CLOSED_MS), (True, PERIOD_MS - CLOSED_MS)]
    chip.drive(CLEAN_COPY, clean * PULSES)
    chip.drive(FAST, [(False, 0.1), (True, 3.9)] * FAST_PULSES)
    # The reed then chatters while open, closes for good, and chatters again.
    chip.drive(REED, [(False, 4), (True, 20)] * 5)
    chip.drive(REED, [(False, 20), (True, 4)] * 5 + [(False, 0)])
    pico.run(PULSES * PERIOD_MS / 1000 + 0.3)
    chip.drive(FINISH, [(False, 0)])
    pico.wait_for("done")

    starts = [start_s + number * PERIOD_MS / 1000 for number in range(PULSES)]
    in_erases = sum(begin < at < end for at in starts for begin, end in chip.erases)
    assert in_erases >= 20
    total = PULSES + 1
    assert pico.wait_for("stored (.*)")[1] == f"{total} [{total}] {FAST_PULSES}"
    bouncing, plain = map(int, pico.wait_for(r"interrupts (\d+) (\d+)").groups())
    # Each erase keeps one edge, and loses the rest.
    assert PULSES - in_erases <= plain <= PULSES - in_erases + len(chip.erases) < PULSES
    assert bouncing > 3 * PULSES
    assert pico.wait_for("own (.*)")[1] == "42 actors False"
    assert "perdure:" not in pico.printed and "Traceback" not in pico.printed
    assert chip.stack_headroom() > 0
    report(
        f"Of {PULSES} pulses, {in_erases} in {len(chip.erases)} erases: PIO counts all; "
        f"an interrupt {plain}, or {bouncing} with bounces; "
        f"{chip.stack_headroom()} bytes of stack are left"
    )

    again = Pico(chip.read_flash())
    again.chip.drive(REED, [(False, 0)])
    assert again.wait_for("ready (.*)")[1] == f"{total} True"
    assert again.wait_for("more (.*)")[1] == "True True True False"
    assert again.wait_for("idle (.*)")[1] == "0 4"
    again.run(0.3)
    # Far enough apart for the last pin, whose interrupt waits while the others write.
    for pin in range(4):
        again.chip.drive(pin, [*reed_pulses(1), (True, 200)] * (pin + 1))
    again.chip.drive(REED, bouncing_to(True, 50, random.Random(2)))
    again.chip.drive(FINISH, [(False, 0)])
    assert again.wait_for("stored (.*)")[1] == f"{total} [] {FAST_PULSES}"
    assert again.wait_for("others (.*)")[1] == "1 2 3 4"


def test_the_water_meter_counts_a_litre_for_each_turn_of_a_bouncing_reed(
    stock, water_meter, image_of
):
    pico = Pico(image_of(water_meter, stock), lambda: 45)
    pico.wait_for("0 litres")
    for _ in range(3):
        pico.chip.drive(15, reed_pulses(1))
        pico.run(0.4)
    assert pico.printed.splitlines()[-4:] == [f"{n} litres" for n in range(4)]
    pico.chip.drive(15, reed_pulses(5))  # Turns within 0.1 s share a write and a line.
    pico.run(1)
    assert pico.printed.splitlines()[-1] == "8 litres"
