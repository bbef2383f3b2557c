"""The water meter example, as Home Assistant and its recorder see it."""

import random
from pathlib import Path

from dev.environment import ROOT

METER = ROOT / "firmware/examples/water_meter"
OLD_METER = Path(__file__).parent / "old_meter"
PULSE = 15
LITRES, LEAK = "sensor.north_litres", "binary_sensor.north_leak"


def known(history):
    states = [each for each in history if each not in ("unknown", "unavailable")]
    return [each for at, each in enumerate(states) if states[at - 1 : at] != [each]]


def flow(board, total, litres):
    board.pulse(PULSE, litres)
    board.wait_for(f"^{total + litres} litres")
    return total + litres


def test_the_consumption_in_the_statistics_is_what_was_counted_through_50_cuts(
    home, board, deploy, mosquitto, perdure_seed
):
    chance, total = random.Random(perdure_seed), 0
    deploy(METER)
    home.wait_for(LITRES, "0")
    for cut in range(50):
        total = flow(board, total, chance.randint(5, 25))
        if cut == 10:  # The broker saves what it has retained.
            mosquitto.restart()
        if cut in (5, 20, 45):
            home.wait_for(LITRES, str(total))
        if cut == 20:  # The outage begins, and the board goes on counting.
            mosquitto.kill()
        if chance.random() < 0.3:
            board.cut_power_in_flash(tear="prefix")
            board.pulse(PULSE)
            assert board.wait_until_off()
        else:
            board.cut_power()
        if cut == 30:  # It ends with a broker that is out of date, and no board.
            mosquitto.start()
            home.wait_for(LITRES, known(home.history(LITRES))[-1])
        board.power_on()
        recovered = int(board.wait_for(r"^(\d+) litres")[1])
        assert recovered - total in (0, 1)  # The write that was cut may be whole.
        total = recovered

    home.wait_for(LITRES, str(total))
    home.wait_for(LEAK, "on")
    totals = [int(each) for each in known(home.history(LITRES))]
    assert totals == sorted(totals) and total > 500
    assert known(home.history(LEAK)) == ["off", "on"]
    assert home.ask("consumption", entity_id=LITRES) == total


def test_a_board_that_ran_the_old_meter_keeps_its_total_and_its_entities(
    home, board, deploy
):
    deploy(OLD_METER)
    board.wait_for("^0 litres")
    old_litres = "sensor.north_water"
    total = flow(board, 0, 1)
    home.wait_for(old_litres, "1")
    total = flow(board, total, 509)
    home.wait_for(old_litres, "510")
    before = home.ask("registry")

    deploy(METER)
    board.wait_for("^510 litres, LEAK")
    flow(board, total, 5)
    home.wait_for(old_litres, "515")
    home.wait_for("sensor.north_last_reset", "reset")
    after = home.ask("registry")
    assert {name: after[name]["unique_id"] for name in before} == {
        old_litres: "perdure_north_litres",
        LEAK: "perdure_north_leak",
    }
    assert {name for name in after if not after[name]["category"]} == set(before)
    assert known(home.history(LEAK)) == ["off", "on"]
    assert home.ask("consumption", entity_id=old_litres) == 514
