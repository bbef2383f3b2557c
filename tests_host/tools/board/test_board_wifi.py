"""Whole apps on a virtual board with a radio, packed, against the test kit's broker."""

import json
import urllib.request
from datetime import UTC, datetime

import pytest

from perdure_tools.board import VirtualBoard
from perdure_tools.errors import CommandError
from support.board_scripts import app_in

MINUTE_MS = 60_000
DAWN_MS = int(datetime(2027, 5, 1, 5, tzinfo=UTC).timestamp()) * 1000
WIFI = {"ssid": "farm"}
LOGGER = """
import perdure
from machine import ADC, Pin
from perdure.device import deep_sleep
from perdure.persistence import Outbox

system = perdure.boot()
system.store.log("soil").append(ADC(Pin(26)).read_u16())
to = system.mqtt.destination(lambda e: ("soil", "%d %s" % (e.payload, e.time_ms)))
system.spawn(lambda: Outbox("soil", to))
deep_sleep(system, 15 * 60_000)
"""
VALVE = """
import asyncio, perdure
from machine import Pin
from perdure.device import WifiConnected, WifiDisconnected, timestamp_ms
from perdure.mqtt import MqttMessage

class Valve(perdure.Actor):
    def pre_start(self):
        self.system.mqtt.subscribe("valve", self.ref)
        for kind in WifiConnected, WifiDisconnected:
            self.system.event_stream.subscribe(self.ref, kind)

    def receive(self, message):
        if isinstance(message, MqttMessage):
            pin.on()
            self.start_timer("off", "off", 600_000)
            print("opened", message.queued)
        elif message == "off":
            pin.off()
        else:
            print("saw", message)

async def page(reader, writer):
    while (await reader.readline()).strip():
        pass
    writer.write(("HTTP/1.0 200 OK\\r\\n\\r\\n%s" % timestamp_ms(system)).encode())
    await writer.drain()
    writer.close()
    await writer.wait_closed()

async def main():
    await asyncio.start_server(page, "0.0.0.0", 80)
    await system.run()

pin = Pin(16, Pin.OUT, value=0)
system = perdure.boot()
system.spawn(Valve)
asyncio.run(main())
"""
REACH = """
import network, socket
def reach(host):
    try:
        socket.socket().connect(socket.getaddrinfo(host, %d)[0][-1])
        return "yes"
    except OSError:
        return "no"
print("off", reach("127.0.0.1"))
wlan = network.WLAN(network.STA_IF)
wlan.active(True)
wlan.connect("farm")
print("on", reach("localhost"), reach("127.0.0.2"))
"""


@pytest.fixture
def board(interpreter, tmp_path):
    flash = tmp_path / "b.flash"
    with VirtualBoard(flash, interpreter=interpreter, rtc=True, wifi=True) as board:
        board.cut_power()
        board.set_clock(DAWN_MS)  # for the time server; the board's own starts unset
        yield board


def fetch(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=30) as reply:
        return reply.read().decode()


def test_a_logger_sends_its_backlog_with_true_times_after_an_outage(
    board, board_broker, tmp_path
):
    board.set_wifi(False)
    board.set_adc(26, 100)
    board.deploy(app_in(tmp_path, LOGGER, wifi=WIFI), board_broker)
    board.advance(20 * MINUTE_MS)
    assert board_broker.messages() == []
    board.set_adc(26, 200)
    board.set_wifi(True)
    board.advance(20 * MINUTE_MS)
    sent = [list(map(int, each.split())) for each in board_broker.payloads("soil")]
    assert [reading for reading, _ in sent] == [100, 100, 200]
    assert [boot.used_radio for boot in board.boots] == [True] * 3
    for (_, time_ms), boot in zip(sent, board.boots, strict=True):
        assert -1000 < time_ms - boot.time_ms < MINUTE_MS


def test_an_outage_reaches_the_app_its_broker_and_its_page(
    board, board_broker, tmp_path
):
    # The broker in the settings, even in the secrets, gives way to the test's.
    app = app_in(tmp_path, VALVE, wifi=WIFI, node_name="north", watchdog_ms=60_000)
    secrets = {"mqtt": {"broker": "mqtt://127.0.0.1:1"}}
    (app / "perdure.secrets.json").write_text(json.dumps(secrets))
    board.deploy(app, board_broker)
    board.wait_for("saw <WifiConnected as 127.0.0.1>")
    board.advance(MINUTE_MS)
    assert 0 < int(fetch(board.url(80))) - DAWN_MS < 3 * MINUTE_MS

    board.set_wifi(False)
    board.advance(MINUTE_MS)
    board.wait_for("saw <WifiDisconnected: link lost>")
    board.wait_for("saw <WifiDisconnected: network not found>")
    assert board_broker.wait_for("perdure/north/status", 2) == [b"online", b"offline"]
    with pytest.raises(OSError, match="reset|closed|aborted|pipe"):
        fetch(board.url(80))
    board_broker.publish("valve", "open")
    board.advance(MINUTE_MS)
    assert board.read_pin(16) == 0

    board.set_wifi(True)
    board.advance(2 * MINUTE_MS)
    board.wait_for("saw <WifiConnected")
    assert board.wait_for("opened (.*)")[1] == "True" and board.read_pin(16) == 1
    board.advance(10 * MINUTE_MS)
    assert board.read_pin(16) == 0 and len(board.boots) == 1


def test_only_a_joined_radio_reaches_anything_and_then_only_127_0_0_1(
    board, board_broker, tmp_path
):
    board.deploy(app_in(tmp_path, "print('quiet')"))
    board.wait_for("quiet")
    assert [boot.used_radio for boot in board.boots] == [False]
    board.deploy(app_in(tmp_path, REACH % int(board_broker.url.rpartition(":")[2])))
    assert board.wait_for("^off (.*)")[1] == "no"
    assert board.wait_for("^on (.*)")[1] == "yes no"
    assert board.boots[-1].used_radio


def test_a_wrong_setting_from_a_test_is_explained(tmp_path):
    board = VirtualBoard(tmp_path / "b.flash")
    with pytest.raises(CommandError, match='did you mean "journal_kib"'):
        board.deploy(app_in(tmp_path, "pass"), jornal_kib=64)
