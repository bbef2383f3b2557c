"""The demo passes with an honest meter and fails with any other.

It runs on the CPython stand-in here, which deploys fastest; CI runs it on MicroPython.
"""

import re

import pytest

from dev import demo
from support.board_scripts import ROOT

LAST_LINE = "system.run_forever()"


@pytest.fixture
def run_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MICROPYTHON", "none")
    monkeypatch.delenv("PERDURE_STRICT", raising=False)

    def run(cuts, old=LAST_LINE, new=LAST_LINE):
        honest = (ROOT / demo.METER).read_text()
        assert honest.count(old) == 1
        meter = tmp_path / "meter.py"
        meter.write_text(honest.replace(old, new))
        status = demo.main(["--seed=1", f"--cuts={cuts}", f"--meter={meter}"])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


def test_the_demo_shows_each_boot_and_ends_with_the_next_steps(run_demo):
    status, printed = run_demo(cuts=3)
    assert status == 0, printed
    assert len(re.findall(r"cut .* \d+ +\d+ +\d+  ok", printed)) == 3
    assert "CPython stands in" in printed
    _, ending = printed.split("nothing acknowledged was lost")
    assert "Your own main.py" in ending and "On a real board" in ending


def test_the_demo_catches_a_meter_that_acknowledges_what_it_has_not_stored(run_demo):
    cheat = "on_change=lambda total: watch.tell(total + 25)"
    status, printed = run_demo(2, "on_change=watch.tell", cheat)
    assert status == 1
    assert re.search(r"LOST \d+", printed)
    assert "nothing acknowledged was lost" not in printed


def test_the_demo_catches_a_meter_that_recovers_more_than_it_was_sent(run_demo):
    hook = "meter = Device(system)"
    status, printed = run_demo(1, hook, hook + "\nlitres.add(litres.value)")
    assert status == 1
    assert re.search(r"INVENTED \d+", printed)


def test_the_demo_shows_the_traceback_of_a_meter_that_crashes(run_demo):
    status, printed = run_demo(1, LAST_LINE, "raise OSError('no\\x1b')")
    assert status == 1
    assert "\n  OSError: no\\x1b\n" in printed
