"""Node names, the radio's place in the boot, and default pins, on simulated chips."""

import sys

import perdure
from perdure.device import SettingsError, current_settings
from perdure.flash import Engine
from support.checks import raises
from support.simulated_machine import RunningBoard

WIFI = {"ssid": "farm"}


def test_a_board_without_a_name_takes_one_from_its_chip_and_keeps_its_host_name():
    with RunningBoard("rp2", wifi=WIFI, mqtt={"broker": "mqtt://127.0.0.1"}) as board:
        assert perdure.boot().mqtt.client_id == "node-e6614c311b2f4a00"
        assert current_settings().node_name == "node-e6614c311b2f4a00"
        assert board.radio.name == "default"


def test_the_chips_id_is_filled_into_the_name_the_client_id_and_the_topics():
    mqtt = {
        "broker": "mqtt://127.0.0.1",
        "client_id": "{chip_id}",
        "topic_prefix": "farm/{chip_id}/meter",
    }
    with RunningBoard(
        "esp32", wifi=WIFI, node_name="farm-{chip_id}", mqtt=mqtt
    ) as board:
        board.chip_id = b"\x24\x0a\xc4\0\0\1"
        client = perdure.boot().mqtt
        assert current_settings().node_name == board.radio.name == "farm-240ac4000001"
        assert client.client_id == "240ac4000001"
        assert client.topic_prefix == "farm/240ac4000001/meter"


def test_a_board_keeps_the_names_that_it_was_given():
    mqtt = {"broker": "mqtt://127.0.0.1", "client_id": "m1", "topic_prefix": "farm/m"}
    with RunningBoard("rp2", wifi=WIFI, board="pico_w", node_name="north", mqtt=mqtt):
        client = perdure.boot().mqtt
        assert current_settings().node_name == "north"
        assert (client.client_id, client.topic_prefix) == ("m1", "farm/m")


def test_a_misspelt_chip_id_or_one_that_does_not_fit_is_refused():
    for name, cause in (
        ("farm-{chipid}", "only {chip_id} is in braces"),
        ("farm-<chip_id>", "only {chip_id} is in braces"),
        ("{{chip_id}}x", "only {chip_id} is in braces"),
        ("n" * 49 + "{chip_id}", "text of 1 to 64 bytes"),
    ):
        with RunningBoard("rp2", node_name=name), raises(SettingsError, cause):
            perdure.boot()


def test_the_radio_is_on_before_the_journal_opens_and_off_again_if_that_fails():
    def refuse(*_, **__):
        raise OSError("the radio is %s" % board.radio.active())

    with RunningBoard("esp32", wifi=WIFI) as board:
        real, Engine.__init__ = Engine.__init__, refuse
        try:
            with raises(OSError, "the radio is True"):
                perdure.boot()
        finally:
            Engine.__init__ = real
        assert not board.radio.active()


def test_a_uart_is_refused_only_where_its_default_pins_are_the_memorys():
    class implementation:
        pass

    class Sys:
        pass

    from perdure.device import network

    Sys.implementation, network._sys = implementation, Sys
    try:
        for implementation._machine, refused in (
            ("Generic ESP32 module with ESP32", [1]),
            ("Generic ESP32 module with SPIRAM with ESP32", [1, 2]),
            ("TinyPICO with ESP32-PICO-D4", [1, 2]),
            ("Generic ESP32S3 module with Octal-SPIRAM with ESP32S3", []),
            ("LOLIN_C3_MINI with ESP32-C3FH4", []),
            ("Raspberry Pi Pico W with RP2040", []),
        ):
            assert (
                list(filter(network._has_memory_on_default_pins, range(3))) == refused
            )
    finally:
        network._sys = sys
