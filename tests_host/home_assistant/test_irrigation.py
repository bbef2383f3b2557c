"""The irrigation template, run from Home Assistant."""

from dev.environment import ROOT

PIN = 15
VALVE, MINUTES = "valve.garden_valve", "number.garden_minutes"
TIMES = "text.garden_times"


def test_a_watering_that_home_assistant_began_ends_without_it(
    home, board, deploy, mosquitto
):
    deploy(ROOT / "tools/perdure_tools/templates/irrigation")
    home.wait_for(TIMES, "6:00")
    home.call("set_value", TIMES, value="sunrise")
    board.wait_for("text 'times' ignores b'sunrise'")
    home.call("set_value", TIMES, value="")
    home.call("set_value", MINUTES, value=2)
    home.call("open_valve", VALVE)
    home.wait_for(VALVE, "open")
    assert board.read_pin(PIN) == 1 and "sunrise" not in home.history(TIMES)

    mosquitto.kill()
    board.advance(2 * 60_000)
    assert board.read_pin(PIN) == 0
    mosquitto.start()
    home.wait_for(VALVE, "closed")
    assert (home.state(MINUTES), home.state(TIMES)) == ("2", "")
