"""Run with pytest. This runs main.py on a virtual board."""

from pathlib import Path

SWITCH = 15


def test_bouncing_pulses_count_once_and_outlive_a_power_cut(board):
    board.deploy(Path(__file__).parent)
    board.wait_for("^counting on from 0$")
    board.pulse(SWITCH, 5, bounces=3)
    board.advance(2000)  # pulses are stored a second apart at most

    board.cut_power()
    board.power_on()
    assert board.wait_for(r"^counting on from (\d+)")[1] == "5"
    board.pulse(SWITCH)
    assert board.wait_for(r"^(\d+) litres")[1] == "6"
