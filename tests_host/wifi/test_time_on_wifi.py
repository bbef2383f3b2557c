"""The clock is set from a real time server, and carried across a deep sleep."""

import json
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from pauses import assert_actors_ran_on

from dev.wifi import make_image, write_app

APPS = Path(__file__).with_name("apps")
NTP_PORT = 123


def wall_clock(lab, **settings):
    app = write_app(lab.folder / "app", APPS / "wall_clock.py", settings)
    board = lab.board(make_image(app))
    board.wait_for("time None")
    return board


def assert_clock_is_set(lab, board, within_s=60):
    shown = board.wait_for(r"time (\d+) (.*)", within_s)
    assert int(shown[1]) / 1000 == pytest.approx(lab.time(), abs=0.25)
    return int(shown[1]) / 1000, json.loads(shown[2])


def test_the_clock_is_set_soon_after_joining_and_shows_local_time(lab):
    board = wall_clock(lab, time_zone="Australia/Adelaide")
    seconds, fields = assert_clock_is_set(lab, board, 10)
    local = datetime.fromtimestamp(seconds, ZoneInfo("Australia/Adelaide"))
    assert fields == [local.day, local.hour, local.minute]
    assert "query[A] pool.ntp.org" in lab.dnsmasq.log
    assert_actors_ran_on(lab)


def test_a_silent_time_server_holds_nobody_up(lab):
    lab.drop = lambda frame: frame.port == NTP_PORT
    board = wall_clock(lab, time_server="time.lan")
    lab.run(20)
    lab.drop = lambda frame: False
    assert_clock_is_set(lab, board, 120)
    assert "pool.ntp.org" not in lab.dnsmasq.log
    assert_actors_ran_on(lab)


def test_a_board_without_a_time_server_asks_nobody(lab):
    board = wall_clock(lab, time_server=False)
    board.wait_for("Wi-Fi is up")
    lab.run(15)
    board.skip_output()
    board.wait_for("time None", 2)
    assert not any(frame.port in (NTP_PORT, 53) for frame in lab.frames)


def test_nonsense_from_the_time_server_is_ignored(lab):
    damage = [
        (0, b"\xe4"),  # the server's own clock is not set
        (24, bytes(8)),  # it answers another question
        (32, (b"\xbc" + bytes(7)) * 2),  # it is 1999
    ]

    def spoil(frame):
        if frame.source_port == NTP_PORT and damage:
            at, wrong = damage.pop()
            answer = frame.payload
            frame.replace_udp_payload(answer[:at] + wrong + answer[at + len(wrong) :])

    lab.drop = spoil
    board = wall_clock(lab)
    board.tick_ms = 1000
    assert_clock_is_set(lab, board, 300)
    assert not damage


def test_the_time_is_carried_across_a_deep_sleep(lab):
    seen = lab.mosquitto().observe("wakes")
    settings = {"node_name": "north", "mqtt": {"broker": "mqtt://broker.lan"}}
    app = write_app(lab.folder / "app", APPS / "sleeper.py", settings, probe=False)
    board = lab.board(make_image(app))
    board.wait_for("woke at None")
    lab.run_until(lambda: not board.radio.is_powered)
    assert seen.payloads() == [b"awake"]
    board.radio.in_range = False
    for wakes in 1, 2:
        woke_ms = int(board.wait_for(r"woke at (\d+)", 120)[1])
        assert woke_ms / 1000 == pytest.approx(lab.time(), abs=1)
        assert board.resets == wakes
