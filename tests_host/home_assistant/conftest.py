"""A broker, Home Assistant and a board, for the tests of `make test-home-assistant`."""

import re

import pytest

from dev.home_assistant import HomeAssistant
from dev.servers import Mosquitto

# What Home Assistant says of its bare set-up, of a busy machine, of being killed and of
# losing its broker. Any other warning fails the test.
NOT_ABOUT_US = re.compile(
    "zlib_ng and isal are not available"
    "|does not have any enabled IPv4 addresses"
    r"|is taking over \d+ seconds|^Updating state for .* took [\d.]+ seconds"
    "|Ended unfinished session"
    "|could not validate that the sqlite3 database"
    "|Failed to connect to MQTT server due to exception"
    "|Error returned from MQTT server"
    "|No ACK from MQTT server"
    "|name='mqtt re-subscribe and birth'"
)


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path / "mosquitto") as broker:
        yield broker


@pytest.fixture
def home(tmp_path, mosquitto):
    with HomeAssistant(tmp_path / "home", mosquitto.port) as home:
        yield home
        assert [
            each for each in home.warnings() if not NOT_ABOUT_US.search(each[1])
        ] == []
        assert [each for each in home.ask("repairs") if each[0] != "http"] == [
            ["homeassistant", "country_not_configured"]
        ]


@pytest.fixture
def deploy(board, mosquitto):
    def deploy(folder):
        settings = {"wifi": {"ssid": "farm"}, "mqtt": {"broker": mosquitto.url}}
        board.deploy(folder, node_name="north", **settings)

    return deploy
