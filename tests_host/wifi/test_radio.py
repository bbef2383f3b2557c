"""Joining again when the radio hangs, and giving up in time before a sleep."""

from itertools import pairwise
from pathlib import Path

import pytest

from dev.wifi import make_image, write_app
from dev.wifi.apps import Meter

APPS = Path(__file__).with_name("apps")


def quiet_meter(lab):
    meter = Meter(lab)
    meter.catch_up()
    meter.board.tick_ms = 5000
    return meter


def test_a_board_that_hears_nothing_joins_again_at_growing_intervals(lab):
    meter = quiet_meter(lab)
    lab.run(25)  # A router's silence counts only once it has answered a ping.
    radio, times = meter.board.radio, [lab.seconds]
    lab.drop = lambda frame: frame.port not in (67, 68)  # all but DHCP
    while radio.joins < 4:
        lab.run_until(lambda: radio.joins > len(times), 400)
        times.append(lab.seconds)
    first, second, third = (later - earlier for earlier, later in pairwise(times))
    assert first < 100 and first < second and 1.5 * second < third
    assert "Wi-Fi is down: nothing gets through" in meter.board.printed
    lab.drop = lambda frame: False
    meter.catch_up()


def test_a_broker_that_is_switched_off_is_no_reason_to_join_again(lab):
    meter = quiet_meter(lab)
    lab.drop = lambda frame: frame.port == 1883
    lab.run(200)
    assert meter.board.radio.joins == 1


@pytest.mark.parametrize("wifi, budget_s", [({}, 10), ({"wake_budget_ms": 3000}, 3)])
def test_a_wake_without_wifi_keeps_the_radio_on_only_for_its_budget(
    lab, wifi, budget_s
):
    settings = {"node_name": "a", "mqtt": {"broker": "mqtt://broker.lan"}, "wifi": wifi}
    app = write_app(lab.folder / "app", APPS / "sleeper.py", settings, probe=False)
    board = lab.board(make_image(app))
    board.radio.in_range = False
    board.wait_for("woke")
    began_s = board.radio.powered_s
    lab.run_until(lambda: not board.radio.is_powered)
    assert board.radio.powered_s - began_s == pytest.approx(budget_s, abs=1)
