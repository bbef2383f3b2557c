"""The virtual board's clock, as a test drives it."""

import time
from datetime import UTC, datetime

import pytest

from perdure_tools.board import VirtualBoard
from perdure_tools.errors import CommandError
from support.board_scripts import app_in, power_cycle

HOUR_MS = 3_600_000
DAWN = datetime(2027, 5, 1, 5, tzinfo=UTC)
WAITS = {
    "sleep": "while True: time.sleep(3600); tick()",
    "poll": "import select\nwhile True: select.poll().poll(3_600_000); tick()",
    "timer": "machine.Timer(-1, period=3_600_000, callback=tick)",
    "asyncio": """
import asyncio
async def main():
    while True:
        try:
            await asyncio.wait_for(asyncio.Event().wait(), 3600)
        except asyncio.TimeoutError:
            tick()
asyncio.run(main())""",
}
TICK = """
import machine, time
def tick(_=None):
    print("tick", *time.gmtime()[2:4])
"""


@pytest.fixture
def board(interpreter, tmp_path):
    with VirtualBoard(tmp_path / "b.flash", interpreter=interpreter, rtc=True) as board:
        yield board


def lines_of(board, start):
    return [line for line in iter(board.read_line, None) if line.startswith(start)]


@pytest.mark.parametrize("wait", WAITS)
def test_two_weeks_pass_in_each_kind_of_wait(board, wait, tmp_path):
    board.set_clock(DAWN)
    board.deploy(app_in(tmp_path, TICK + WAITS[wait]))
    board.advance(14 * 24 * HOUR_MS + HOUR_MS // 2)  # The ticks wrap in that time.
    hours = range(6, 6 + 14 * 24)
    ticks = [
        line.removeprefix(">>> ") for line in lines_of(board, ("tick", ">>> tick"))
    ]
    assert ticks == [f"tick {1 + hour // 24} {hour % 24}" for hour in hours]


def test_the_clock_runs_through_deep_sleeps_and_is_lost_at_a_cut(board, tmp_path):
    main = "import machine, time\nprint('woke', *time.gmtime()[:4])\n"
    board.deploy(app_in(tmp_path, main + "machine.deepsleep(3_600_000)"))
    board.advance(HOUR_MS * 3 // 2)
    assert lines_of(board, "woke") == ["woke 2021 1 1 0", "woke 2021 1 1 1"]
    board.set_clock(DAWN)
    board.advance(2 * HOUR_MS)
    assert lines_of(board, "woke") == ["woke 2027 5 1 5", "woke 2027 5 1 6"]
    board.cut_power()
    board.advance(24 * HOUR_MS)
    board.power_on()
    assert board.wait_for("woke (.*)")[1] == "2021 1 1 0"
    assert (board.time_ms() - DAWN.timestamp() * 1000) // HOUR_MS == 26
    assert [boot.cause for boot in board.boots] == [
        "power",
        *["deep sleep"] * 3,
        "power",
    ]


def test_an_app_can_set_the_clock_and_sleep_from_a_timer(board, tmp_path):
    main = """
import machine, time
print("woke", *machine.RTC().datetime()[:6])
if machine.reset_cause() == machine.PWRON_RESET:
    machine.RTC().datetime((2028, 2, 28, 0, 23, 30, 0, 0))
    machine.Timer(-1, period=60_000, callback=lambda _: machine.deepsleep(3_600_000))
time.sleep(600)
print("stayed awake")
"""
    board.deploy(app_in(tmp_path, main))
    board.advance(HOUR_MS + 5 * 60_000)
    assert lines_of(board, ("woke", "stayed")) == [
        "woke 2021 1 1 4 0 0",
        "woke 2028 2 29 1 0 31",
    ]


def test_by_default_the_clock_is_the_laptops_and_there_is_no_radio(
    blank_board, tmp_path
):
    main = "import machine, time\nprint('at', time.time(), hasattr(machine, 'RTC'))\n"
    before = time.time()
    blank_board.deploy(app_in(tmp_path, main + "import network"))
    power_cycle(blank_board)
    found = blank_board.wait_for(r"at (\S+) False")
    assert before - 1 <= float(found[1]) <= time.time() + 1
    blank_board.wait_for("o module named 'network'")


def test_a_board_that_never_waits_cannot_be_advanced(micropython32, tmp_path):
    with VirtualBoard(tmp_path / "b.flash", interpreter=micropython32) as board:
        board.deploy(app_in(tmp_path, "while True: pass"))
        with pytest.raises(TimeoutError, match="only waits are skipped"):
            board.advance(HOUR_MS, timeout_s=0.1)
        with pytest.raises(CommandError, match="has no time zone"):
            board.set_clock(datetime(2027, 5, 1))
