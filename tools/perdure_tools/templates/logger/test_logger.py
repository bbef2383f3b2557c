"""Run with pytest. These run main.py on a virtual board, with a broker on 127.0.0.1."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

SENSOR = 26
MINUTE = 60_000
HOUR = 60 * MINUTE
NOON = int(datetime(2030, 6, 1, 12, tzinfo=UTC).timestamp() * 1000)


@pytest.fixture
def logger(board, board_broker):
    """The board a minute after its first wake, at noon, in which it read 100."""
    board.cut_power()  # so that it has to get the time from the network
    board.set_clock(NOON)
    board.set_adc(SENSOR, 100)
    board.deploy(Path(__file__).parent, board_broker, mqtt={"topic_prefix": "test"})
    board.advance(MINUTE)
    return board


def uploads(broker):
    """Each entry's minutes after noon, if it has a time, and its reading."""
    entries = [json.loads(payload) for payload in broker.payloads("test/soil")]
    # MQTT may deliver an entry twice, so whatever reads them goes by their numbers.
    by_number = {entry["sequence_nr"]: entry for entry in entries}
    assert list(by_number) == list(range(1, len(by_number) + 1))
    return [
        (time_ms and round((time_ms - NOON) / MINUTE), value["moisture"])
        for time_ms, value in ((e["time_ms"], e["value"]) for e in by_number.values())
    ]


def test_a_backlog_is_uploaded_in_order_after_an_outage(logger, board_broker):
    logger.set_adc(SENSOR, 200)
    logger.set_wifi(False)
    logger.advance(2 * HOUR)
    assert uploads(board_broker) == [(0, 100)]

    logger.set_wifi(True)
    logger.advance(2 * HOUR)
    assert uploads(board_broker) == [(0, 100)] + [(15 * n, 200) for n in range(1, 17)]
    assert [n for n, boot in enumerate(logger.boots) if boot.used_radio] == [0, 8, 16]


def test_readings_that_were_not_sent_outlive_a_power_cut(logger, board_broker):
    logger.set_adc(SENSOR, 200)
    logger.advance(30 * MINUTE)
    logger.cut_power()
    assert uploads(board_broker) == [(0, 100)]

    logger.set_adc(SENSOR, 300)
    logger.set_clock(NOON + HOUR)
    logger.power_on()
    logger.advance(MINUTE)
    assert uploads(board_broker) == [(0, 100), (15, 200), (30, 200), (60, 300)]
