"""Run with pytest. These run main.py on a virtual board, with a broker on 127.0.0.1."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

VALVE = 15
MINUTE = 60_000


@pytest.fixture
def garden(board, board_broker):
    """The board at ten to six in the morning."""
    board.cut_power()  # so that it has to get the time from the network
    board.set_clock(datetime(2030, 6, 1, 5, 50, tzinfo=UTC))
    settings = {"mqtt": {"topic_prefix": "test"}, "time_zone": "UTC"}
    board.deploy(Path(__file__).parent, board_broker, **settings)
    board.advance(5000)
    return board


@pytest.fixture
def command(garden, board_broker):
    """Does as Home Assistant would, and returns the state that the board answers with."""

    def command(entity_id, payload):
        board_broker.publish(f"test/{entity_id}/set", payload)
        garden.advance(1000)
        return board_broker.payloads(f"test/{entity_id}/state")[-1].decode()

    return command


def test_it_waters_at_the_times_and_for_the_minutes_that_are_set(garden, command):
    assert command("number/minutes", "2") == "2"
    assert command("text/times", "5:55, 7pm") == "5:55, 7pm"
    assert command("text/times", "25:00") == "5:55, 7pm"
    garden.cut_power()
    garden.power_on()
    levels = []
    for _ in range(8):
        garden.advance(MINUTE)
        levels.append(garden.read_pin(VALVE))
    assert levels == [0, 0, 0, 0, 1, 1, 0, 0]


def test_a_valve_that_was_opened_by_hand_shuts_by_itself(garden, command):
    assert command("text/times", "") == ""
    assert command("valve/valve", "OPEN") == "open"
    garden.advance(9 * MINUTE)
    assert garden.read_pin(VALVE) == 1
    garden.advance(MINUTE)
    assert garden.read_pin(VALVE) == 0


def test_the_valve_stays_shut_after_a_power_cut(garden, command, board_broker):
    assert command("valve/valve", "OPEN") == "open"
    garden.cut_power()
    board_broker.publish("test/valve/valve/set", "OPEN", retain=True)
    garden.power_on()
    garden.advance(MINUTE)
    assert garden.read_pin(VALVE) == 0
    assert board_broker.payloads("test/valve/valve/state")[-1] == b"closed"
