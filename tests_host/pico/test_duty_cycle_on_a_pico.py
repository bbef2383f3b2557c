"""The beat, the limit and the entries' times through a Pico's light sleeps and resets."""

import json
import re
from itertools import pairwise
from pathlib import Path

from dev.emulator.chip import Chip
from perdure_tools.deploy.app import read_app
from perdure_tools.deploy.bundle import Packing, bundle
from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.packing import source_map

APP = Path(__file__).with_name("apps") / "duty_cycle"
BEAT_S = 60


def packages_in(modules):
    """Those from which the packer took the code of these modules."""
    files = bundle(read_app(APP), compiler_for(6), "", Packing.FOR_THE_APP)
    (data,) = [data for name, data in files.items() if name.endswith(source_map.FILE)]
    parts = source_map.read_map(data).top_levels
    return {
        file.split("/")[1]
        for module in modules
        for _, file, _ in parts.get(module.removeprefix("perdure."), ())
        if not file.endswith("__init__.py")
    }


def test_the_beat_and_the_times_hold_through_sleeps_and_a_hang(stock, image_of, report):
    printed, stored_s, resets_s = bytearray(), [], []

    def on_output(data):
        printed.extend(data)
        stored_s.extend([chip.seconds] * (printed.count(b"wake ") - len(stored_s)))

    image = image_of(APP, stock)
    chip = Chip(image, on_output, lambda: resets_s.append(chip.seconds))
    chip.shortcut_flash_writes()
    while not (found := re.search(rb"times (.*);", printed)):
        assert chip.seconds < 8 * BEAT_S and b">>>" not in printed, printed.decode()
        chip.run_until(chip.seconds + 1)
    wakes = re.findall(rb"wake \d (\w+) (\d+) (\d+);", printed)
    assert [radio for radio, *_ in wakes] == ([b"True", b"False", b"False"] * 3)[:7]
    assert printed.count(b"the watchdog ended a wake") == 1
    loaded = packages_in(re.search(rb"loaded (.*);", printed)[1].decode().split())
    assert loaded & {"store", "actor", "persistence"} == {"store"}
    # The third wake hangs, and the fifth sets the clock, which moves the beat.
    assert 8 < resets_s.pop(2) - resets_s[1] < 9
    gaps_s = [later - earlier for earlier, later in pairwise(resets_s)]
    assert all(abs(gaps_s[at] - BEAT_S) < 0.03 for at in (0, 1, 2, 4)), gaps_s
    errors_ms = [ms - 1000 * s for ms, s in zip(json.loads(found[1]), stored_s)]
    spread_ms = max(errors_ms) - min(errors_ms)
    assert len(errors_ms) == 7 and spread_ms < 150, errors_ms
    report(
        f"A duty cycle: a beat of {gaps_s[0]:.3f} s, times within {spread_ms:.0f} ms"
    )
    began_ms, stored_ms = map(int, wakes[5][1:])
    report(f"A duty cycle, from .mpy: begins at {began_ms} ms, stores at {stored_ms}")
    report(f"A duty cycle leaves {chip.stack_headroom()} bytes of stack")
