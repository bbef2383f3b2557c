"""What only real firmware shows: its small stack, its floats and its watchdog."""

import calendar
import re
import struct
from pathlib import Path

from emulated_pico import EmulatedPico

from support.journal_samples import perdure

APPS = Path(__file__).with_name("apps")
# Room for an app's own calls beneath the library's deepest: four Python frames.
LEAST_HEADROOM_BYTES = 1024


def test_the_stack_suffices_for_imports_compaction_a_failure_and_recovery(
    stock, image_of, report
):
    with EmulatedPico(image_of(APPS / "ordeal", stock)) as pico:
        pico.wait_for("hoarder recovered 0")
        pico.wait_for("ValueError: on purpose")
        pico.wait_for("hoarder recovered 820")
        assert pico.wait_for(r"has compacted: (\w+)\r")[1] == "True"
        pico.wait_for("done")
        headrooms = [pico.stack_headroom()]
        pico.power_cycle()
        recovered = {pico.wait_for(r"\w+ recovered \d+\r")[0] for _ in range(2)}
        assert recovered == {"hoarder recovered 820\r", "keeper recovered 400\r"}
        pico.wait_for("done")
        headrooms.append(pico.stack_headroom())
    report(f"The ordeal, from .mpy: leaves {min(headrooms)} bytes of stack")
    assert pico.printed.count("Traceback") == 1
    assert min(headrooms) >= LEAST_HEADROOM_BYTES


def test_the_stack_suffices_to_start_persistence_inside_an_actor(
    stock, image_of, report
):
    image = image_of(APPS / "latecomer", stock, "--unpacked", "--ignore-heap")
    with EmulatedPico(image) as pico:
        assert pico.wait_for(r"stored 3|\w+Error.*")[0] == "stored 3"
        headroom = pico.stack_headroom()
    report(f"Starting persistence late, unpacked: leaves {headroom} bytes of stack")
    assert headroom >= LEAST_HEADROOM_BYTES


def test_single_precision_breaks_no_value_timestamp_timer_or_backoff(stock, image_of):
    with EmulatedPico(image_of(APPS / "floats", stock)) as pico:
        pico.wait_for("done")

    def said(word):
        return re.findall(f"(?m)^{word} (.*)", pico.printed)

    assert said("single") == ["True"]
    floats = [0.1, -2.5, 3e38, 1 / 1024, float("inf")]
    assert said("value") == [
        *(f"fa{struct.pack('>f', value).hex()} True" for value in floats),
        "1b0020000000000001 True",
    ]
    assert said("double") == ["0.1", "inf", "0.0"]
    assert said("unset") == ["None"]
    set_at_ms = 1000 * calendar.timegm((2031, 3, 4, 5, 6, 7))
    assert 0 <= int(said("timestamp")[0]) - set_at_ms < 1000
    assert said("tick") == [f"400000001 {n * 400_000_001}" for n in (1, 2, 3)]
    starts, least_ms = list(map(int, said("start"))), 16_777_217
    assert starts[:4] == [0, least_ms, 3 * least_ms, 0]
    assert least_ms < starts[4] <= 1.2 * least_ms
    assert 2 * least_ms < starts[5] - starts[4] <= 2.4 * least_ms


def test_the_watchdog_spares_an_idle_app_and_names_a_stuck_actor(
    frozen, image_of, tmp_path, capsys
):
    with EmulatedPico(image_of(APPS / "stuck", frozen)) as pico:
        pico.wait_for("ready")
        pico.wait_seconds(10)  # Longer than the hardware watchdog's maximum, 8.3 s.
        assert pico.resets == 0
        for _ in range(2):
            pico.pulse(15)
            pico.wait_for("the watchdog reset the board in a handler of /user/valve")
            pico.wait_for("ready")
        pico.pulse(15)
        pico.wait_for("safe mode, after 3 failed boots")
        shown = perdure(capsys, "inspect", pico.port, "--no-restart")
        assert "in a handler of /user/valve" in shown.out, shown.err
        assert pico.resets == 3
