"""The two meters on lwIP, with a real broker and a bad network."""

import re
from pathlib import Path

import pytest
from pauses import assert_actors_ran_on, ride_out

from dev.wifi import faults, make_image, write_app
from dev.wifi.apps import Meter, WaterMeter, heap_with_free, meter_image
from dev.wifi.images import FROZEN, STOCK

APPS = Path(__file__).with_name("apps")


def test_a_healthy_boot_reports_its_readings_and_logs_no_trouble(lab):
    meter = Meter(lab)
    meter.flow(10)
    meter.catch_up()
    assert set(meter.readings()) == set(range(1, 12))
    assert meter.seen.payloads("perdure/north/status") == [b"online"]
    assert not re.search("down|is back|Error", meter.board.printed)
    assert_actors_ran_on(lab)


@pytest.mark.parametrize("fault", faults.ALL, ids=lambda fault: fault.__name__)
def test_the_meter_runs_on_and_loses_no_reading(lab, fault):
    # Long enough for the client to give its connection up, and DNS's answer to expire.
    ride_out(Meter(lab), fault, 70, litres_per_s=0.5)


def test_the_water_meter_from_mpy_files_fits_a_pico_w_and_tells_why_it_was_reset(lab):
    meter = WaterMeter(lab, firmware=STOCK)
    board = meter.board
    for fault in faults.loss, faults.dead_link, faults.silent_dns:
        ride_out(meter, fault, 20)
    print(board.heap(), "and", board.chip.stack_headroom(), "bytes of stack to spare")
    assert board.chip.stack_headroom() > 0
    assert set(meter.states("board-signal")) == {b"-60"}
    assert set(meter.states("board-last-reset")) == {b"power"}

    # The board's own watchdog is paused at the REPL.
    hang = "machine.WDT(timeout=100); machine.disable_irq()"
    for code, cause in ("machine.reset()", b"reset"), (hang, b"watchdog"):
        board.skip_output()
        board.type("\x03")
        lab.run_until(lambda: board.printed.endswith(">>> "))
        board.type(f"import machine; {code}\r")
        lab.run_until(lambda c=cause: meter.states("board-last-reset")[-1] == c, 90)
    assert board.resets == 2


def test_readings_stored_in_an_outage_outlast_a_power_cut(lab):
    meter = Meter(lab)
    meter.catch_up()
    with faults.silence(lab, meter.board, meter.server):
        meter.flow(10)
        meter.board.power_cut()
        meter.board.wait_for("11 litres")
        meter.flow(5)
    meter.catch_up()
    assert meter.readings()[-1] == 17
    assert_actors_ran_on(lab)


def test_actors_run_while_dns_is_silent_from_the_start(lab):
    lab.dns_is_silent = True
    meter = Meter(lab)
    meter.flow(35)
    assert_actors_ran_on(lab)
    assert not meter.readings()
    lab.dns_is_silent = False
    meter.catch_up()


def test_a_local_name_is_found_without_dns(lab):
    lab.dns_is_silent = True
    lab.avahi()
    Meter(lab, host="broker.local").catch_up()
    assert_actors_ran_on(lab)


def test_publishing_into_silence_blocks_nobody(lab):
    seen = lab.mosquitto().observe("chatter")
    settings = {"node_name": "north", "mqtt": {"broker": "mqtt://broker.lan"}}
    lab.board(make_image(write_app(lab.folder / "app", APPS / "chatter.py", settings)))
    lab.run_until(lambda: len(seen.payloads()) > 30)
    lab.is_silent = True
    lab.run(40)
    assert_actors_ran_on(lab)
    lab.is_silent = False
    lab.run_until(lambda: int(seen.payloads()[-1]) > 250, 120)
    assert_actors_ran_on(lab)


@pytest.mark.parametrize(
    "firmware, heap_kib", [(STOCK, 203), (FROZEN, 116)], ids=["mpy", "frozen"]
)
def test_a_burst_of_large_commands_arrives_whole_in_a_tight_heap(
    lab, firmware, heap_kib
):
    modules = [APPS / "commands.py"]
    meter = Meter(lab, heap_with_free(heap_kib), firmware=firmware, modules=modules)
    meter.flow(20, 5)
    meter.catch_up()
    print(meter.board.heap())
    commands = [b"%04d" % number * 500 for number in range(20)]
    meter.server.publish_lines("commands", commands)
    meter.flow(5, 5)
    meter.catch_up()
    lab.run_until(lambda: "command 19" in meter.board.printed)
    got = re.findall(r"command (\d+) 2000", meter.board.printed)
    assert got == [str(number) for number in range(20)]
    assert meter.server.log.count(" as north ") == 1
    assert_actors_ran_on(lab)


def test_two_boards_with_one_image_each_have_a_name_of_their_own(lab):
    broker = lab.mosquitto()
    seen = broker.observe("perdure/#")
    image = meter_image(lab)
    boards = lab.board(image), lab.board(image)
    lab.run(20)
    assert sorted((m.topic, m.payload) for m in seen.messages()) == [
        (f"perdure/node-{board.chip_id.hex()}/status", b"online") for board in boards
    ]


def test_two_boards_that_were_given_one_name_say_so(lab):
    lab.mosquitto()
    image = meter_image(lab, node_name="north")
    for board in lab.board(image), lab.board(image):
        board.wait_for("another client.*north", 120)
