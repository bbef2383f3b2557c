"""The two meter examples, observed by mosquitto_sub."""

import json
import shutil

import pytest
import serial
from mqtt_apps import running, until, write_settings

from perdure_tools.board import VirtualBoard
from support.board_scripts import ROOT
from support.journal_samples import perdure

METER = ROOT / "firmware/examples/actor_meter"
READING = "perdure/north/reading"
PIN = 15

# The example without its pins: each reading causes the next litre, up to a goal.
WITHOUT_PINS = """
import perdure
from meter import LEAK_LITRES, WaterMeter
from readings import report

def show(litres, leak):
    if litres < GOAL:
        meter.tell(1)
    else:
        print("counted")

system = perdure.boot()
meter = system.spawn(lambda: WaterMeter(show))
report(system, WaterMeter.persistence_id, LEAK_LITRES)
"""


@pytest.fixture
def counting_to(interpreter, mosquitto, tmp_path):
    shutil.copytree(METER, tmp_path / "app")
    (tmp_path / "app/main.py").rename(tmp_path / "app/meter.py")
    return lambda goal, **mqtt: running(
        f"GOAL = {goal}{WITHOUT_PINS}", interpreter, mosquitto, **mqtt
    )


def assert_all_arrive_in_order(observer, count, *logs):
    until(lambda: b": %d" % count in b"".join(observer.payloads()[-1:]), *logs)
    readings = [json.loads(payload) for payload in observer.payloads()]
    totals = [reading["litres"] for reading in readings]
    assert list(dict.fromkeys(totals)) == list(range(1, count + 1))
    # Each cut may repeat the readings sent since the outbox last saved its offset.
    assert len(totals) <= count + 3 * 32
    assert all(each["leak"] == (each["litres"] >= 500) for each in readings)
    assert {seen.qos for seen in observer.messages()} == {1}


# The 32-bit build has the harder test below.
@pytest.mark.parametrize("interpreter", ["micropython64", "cpython"], indirect=True)
def test_3000_readings_outlast_the_broker_and_a_kill(counting_to, mosquitto):
    observer = mosquitto.observe(READING)
    mosquitto.stop()
    with counting_to(1500) as app:
        app.wait_for("counted")
    with counting_to(3000) as app:
        app.wait_for("counted", 2)
        mosquitto.start()
        assert_all_arrive_in_order(observer, 3000, app)


def test_3000_readings_outlast_the_broker_and_two_torn_writes_on_a_board(
    micropython32, mosquitto, tmp_path, capsys
):
    def count_to(wanted):
        recovered = int(board.wait_for(r"^(\d+) litres", 120)[1])
        with serial.Serial(board.port) as port:
            for total in range(recovered, wanted):
                board.pulse(PIN)
                board.wait_for(f"^{total + 1} litres", 60)
                port.reset_input_buffer()  # a full port would slow the board

    app = shutil.copytree(METER, tmp_path / "app")
    write_settings(app, mosquitto)
    observer = mosquitto.observe(READING)
    mosquitto.stop()
    # The smallest heap in which this app runs when the library is not frozen.
    with VirtualBoard(
        tmp_path / "flash", interpreter=micropython32, heap_kib=208
    ) as board:
        done = perdure(capsys, "deploy", app, "--no-follow", "--port", board.port)
        assert done.status == 0, done.err
        count_to(1500)
        board.cut_power_in_flash(1, "random")
        board.pulse(PIN)
        assert board.wait_until_off(60)
        board.power_on()
        count_to(3000)

        board.cut_power_in_flash(20, "random")  # as the outbox saves its offset
        mosquitto.start()
        assert board.wait_until_off(120)
        assert 0 < mosquitto.log.count(f"'{READING}'") < 3000
        board.power_on()
        assert_all_arrive_in_order(observer, 3000, mosquitto)


@pytest.mark.parametrize("interpreter", ["cpython"], indirect=True)
def test_the_actor_meter_leaves_no_reading_retained(counting_to, mosquitto):
    live = mosquitto.observe(READING)
    with counting_to(1) as app:
        until(live.messages, app)
        late = mosquitto.observe(READING)
    mosquitto.publish(READING, b"the first")
    until(late.messages, mosquitto)
    assert late.payloads() == [b"the first"]


def test_the_water_meter_keeps_its_ids_and_tells_a_broker_that_lost_everything(
    micropython32, mosquitto, tmp_path
):
    prefix, device = "perdure/K%C3%BCche%2F%231", "perdure_K_C3_BCche_2F_231"
    topic = f"homeassistant/sensor/{device}_litres/config"
    leak_topic = f"homeassistant/binary_sensor/{device}_leak/config"
    state = prefix + "/sensor/litres/state"
    mqtt = {"broker": mosquitto.url, "client_id": "Küche/#1"}
    with VirtualBoard(tmp_path / "flash", interpreter=micropython32) as board:
        before = mosquitto.observe(state)
        board.deploy(METER.with_name("water_meter"), node_name="north", mqtt=mqtt)
        board.wait_for("^0 litres")
        board.pulse(PIN, 3)
        until(lambda: b"3" in before.payloads(), mosquitto)
        mosquitto.kill()
        mosquitto.start()
        after = mosquitto.observe()
        until(lambda: after.payloads(state) and after.payloads(leak_topic), mosquitto)
        status = prefix + "/status"
        until(lambda: after.payloads(status) == [b"online"], mosquitto)
        described = len(after.payloads(topic))
        mosquitto.publish("homeassistant/status", b"online")
        until(lambda: after.payloads(status) == [b"online"] * 2, mosquitto)
        assert len(after.payloads(topic)) == described + 1
    until(lambda: after.payloads(status)[2:] == [b"offline"], mosquitto)

    assert set(after.payloads(state)) == {b"3"}
    litres, leak = [json.loads(after.payloads(t)[0]) for t in (topic, leak_topic)]
    assert (
        litres.items()
        >= {
            "avty_t": status,
            "dev_cla": "water",
            "stat_cla": "total",
            "stat_t": state,
            "uniq_id": device + "_litres",
            "unit_of_meas": "L",
        }.items()
    )
    assert (leak["uniq_id"], leak["dev_cla"]) == (device + "_leak", "moisture")
    assert leak["dev"]["ids"] == litres["dev"]["ids"] == device
