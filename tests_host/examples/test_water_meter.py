"""The water meter example, packed, on a virtual board, and on the journals of 0.2.0."""

import ast
import json
import zlib

import pytest
from sample_sources import HERE, run_script

from perdure_tools.board import VirtualBoard
from support.board_scripts import ROOT

PULSE_PIN, ALARM_PIN = 15, 14
MINUTE_MS = 60_000
LITRES = "perdure/north/sensor/litres/state"
LEAK = "perdure/north/binary_sensor/leak/state"


@pytest.fixture
def board(micropython32, tmp_path):
    with VirtualBoard(
        tmp_path / "flash", interpreter=micropython32, rtc=True, wifi=True
    ) as board:
        yield board


def deploy(board, example, broker):
    folder = ROOT / "firmware/examples" / example
    board.deploy(folder, broker, node_name="north", wifi={"ssid": "farm"})


def next_reading(board):
    return board.wait_for(r"^\d+ litres.*|Error.*")[0].strip()


def flow(board, litres, total):
    """Returns the line of that total."""
    board.pulse(PULSE_PIN, litres)
    return board.wait_for(rf"^{total} litres.*")[0].strip()


def changes(payloads):
    return [b for a, b in zip([None, *payloads], payloads) if a != b]


def test_the_meter_has_at_most_25_lines_of_code():
    source = (ROOT / "firmware/examples/water_meter/main.py").read_text()
    after_docstring = source.splitlines()[ast.parse(source).body[0].end_lineno :]
    assert sum(bool(line.split("#")[0].strip()) for line in after_docstring) <= 25


def test_a_leak_begins_at_500_litres_outlives_a_cut_and_ends_at_a_pause(
    board, board_broker
):
    deploy(board, "water_meter", board_broker)
    assert next_reading(board) == "0 litres"
    assert flow(board, 300, 300) == "300 litres"
    board.advance(15 * MINUTE_MS + 1000)
    assert next_reading(board) == "300 litres"
    assert flow(board, 499, 799) == "799 litres"
    board.advance(14 * MINUTE_MS)
    assert board.read_pin(ALARM_PIN) == 0
    assert flow(board, 1, 800) == "800 litres, LEAK"
    board.advance(2000)
    assert (board.read_pin(ALARM_PIN), board_broker.payloads(LEAK)[-1]) == (1, b"ON")

    board.cut_power()
    before_the_cut = len(board_broker.payloads(LEAK))
    board.power_on()
    assert next_reading(board) == "800 litres, LEAK"
    board.advance(14 * MINUTE_MS)
    assert board.read_pin(ALARM_PIN) == 1
    assert set(board_broker.payloads(LEAK)[before_the_cut:]) == {b"ON"}

    board.advance(2 * MINUTE_MS)
    assert (next_reading(board), board.read_pin(ALARM_PIN)) == ("800 litres", 0)
    assert changes(board_broker.payloads(LEAK)) == [b"OFF", b"ON", b"OFF"]
    totals = [int(total) for total in board_broker.payloads(LITRES)]
    assert totals == sorted(totals) and totals[-1] == 800


def test_a_board_that_ran_the_actor_meter_keeps_its_total_and_its_leak(
    board, board_broker
):
    deploy(board, "actor_meter", None)
    assert next_reading(board) == "0 litres"
    assert flow(board, 520, 520) == "520 litres, LEAK"
    deploy(board, "water_meter", board_broker)
    assert next_reading(board) == "520 litres, LEAK"
    assert flow(board, 1, 521) == "521 litres, LEAK"
    board.cut_power()
    board.power_on()
    assert next_reading(board) == "521 litres, LEAK"
    board.advance(MINUTE_MS)
    assert set(board_broker.payloads(LITRES)) - {b"520"} == {b"521"}
    assert set(board_broker.payloads(LEAK)) == {b"ON"}


def test_its_main_py_alone_runs_on_the_source_that_mip_installs(
    micropython32, tmp_path
):
    with VirtualBoard(tmp_path / "flash", interpreter=micropython32) as board:
        board.mpremote("mip", "install", str(ROOT / "package.json"))
        main = ROOT / "firmware/examples/water_meter/main.py"
        board.mpremote("cp", str(main), ":", "+", "reset")
        for total in range(3):
            assert next_reading(board) == f"{total} litres"
            flow(board, 1, total + 1)
            board.cut_power()
            board.power_on()


@pytest.mark.parametrize("interpreter", ["micropython32", "cpython"], indirect=True)
@pytest.mark.parametrize("label", ["water-meter", "water-meter-with-backlog"])
def test_a_journal_of_0_2_0_is_carried_over_without_loading_persistence(
    label, interpreter, tmp_path
):
    folder = HERE / "journals/0.2.0"
    facts = json.loads((folder / "index.json").read_text())[label]
    image = tmp_path / "image"
    image.write_bytes(zlib.decompress((folder / f"{label}.zlib").read_bytes()))
    found = run_script(
        interpreter,
        "upgraded_meter.py",
        tmp_path,
        image=str(image),
        block_count=facts["block_count"],
        example=str(ROOT / "firmware/examples/water_meter"),
    )
    total, since_pause = facts["state"]
    assert found["boots"] == [[total, since_pause], [total + 1, since_pause + 1]]
    assert found["used_bytes"] < 1000 and not found["has_persistence"]
