"""Each kind of entity, driven from both sides, whatever is restarted."""

import itertools
from pathlib import Path

import pytest

from dev.servers.process import wait_until
from perdure_tools.board import VirtualBoard

APP = Path(__file__).parent / "apps/every_kind"
DOOR, PUMP, VALVE = 10, 11, 12


@pytest.fixture
def board(tmp_path, micropython32):
    """With room for a persistent actor too."""
    with VirtualBoard(tmp_path / "flash", heap_kib=280, rtc=True, wifi=True) as board:
        yield board


class Garden:
    def __init__(self, home, board):
        self.home, self.board, self.rounds = home, board, 0

    def expect(self, **states):
        for name, state in states.items():
            self.home.wait_for(name.replace("__", ".garden_"), state)

    def act_on_the_board(self):
        self.rounds += 1
        self.board.set_pin(DOOR, self.rounds % 2)
        rung = self.home.state("event.garden_bell")
        self.home.call("press", "button.garden_act")
        self.home.call("press", "button.garden_dose")
        self.expect(
            switch__pump="off",
            valve__main="closed",
            number__minutes="7",
            select__mode="eco",
            text__note="",
        )
        self.expect_readings()
        bell = self.home.ask("states")["event.garden_bell"]
        assert bell["state"] != rung and bell["event_type"] == "knock"
        assert (self.board.read_pin(PUMP), self.board.read_pin(VALVE)) == (0, 0)

    def command(self):
        call = self.home.call
        call("turn_on", "switch.garden_pump")
        call("open_valve", "valve.garden_main")
        call("set_value", "number.garden_minutes", value=20 + self.rounds)
        call("select_option", "select.garden_mode", option="{{ föhn }}")
        call("set_value", "text.garden_note", value=f'水 "{self.rounds}"')
        self.board.wait_for(f'^applied note 水 "{self.rounds}"')
        self.expect_commands(is_open=True)

    def expect_commands(self, is_open):
        self.expect(
            switch__pump="on",
            valve__main="open" if is_open else "closed",
            number__minutes=str(20 + self.rounds),
            select__mode="{{ föhn }}",
            text__note=f'水 "{self.rounds}"',
        )
        assert (self.board.read_pin(PUMP), self.board.read_pin(VALVE)) == (1, is_open)

    def expect_readings(self):
        self.expect(
            sensor__water=str(5 * self.rounds),
            sensor__temperature=str(5 * self.rounds + 0.5),
            sensor__doses=str(self.rounds),
            sensor__due="2030-03-17T17:46:40+00:00",
            binary_sensor__door="on" if self.rounds % 2 else "off",
        )

    def assert_nothing_went_back(self):
        for name in "sensor.garden_water", "sensor.garden_doses":
            totals = [int(each) for each in self.home.history(name) if each.isdigit()]
            assert totals == sorted(totals)
        rings = set(self.home.history("event.garden_bell")) - {"unknown", "unavailable"}
        assert len(rings) == self.rounds


@pytest.fixture
def garden(home, board, deploy):
    deploy(APP)
    garden = Garden(home, board)
    garden.expect(switch__pump="off", number__minutes="10", text__note="")
    garden.expect_readings()
    yield garden
    garden.assert_nothing_went_back()


ORDERS = list(itertools.permutations(["board", "broker", "home"]))


@pytest.mark.parametrize("orders", [ORDERS[::2], ORDERS[1::2]], ids=["even", "odd"])
def test_all_three_lose_power_and_come_back_in_any_order(
    garden, home, board, mosquitto, orders
):
    cut = {"board": board.cut_power, "broker": mosquitto.kill, "home": home.kill}
    start = {"board": board.power_on, "broker": mosquitto.start, "home": home.start}
    for order in orders:
        garden.act_on_the_board()
        garden.command()
        for name in order:
            cut[name]()
        for name in order:
            start[name]()
        garden.expect_commands(is_open=False)
        garden.expect_readings()
    garden.act_on_the_board()


def test_each_of_the_three_restarts_alone(garden, home, board, mosquitto):
    garden.act_on_the_board()
    garden.command()
    home.restart()
    garden.expect_commands(is_open=True)

    mosquitto.stop()
    (mosquitto.folder / "mosquitto.db").unlink()
    garden.expect(switch__pump="unavailable")
    mosquitto.start()
    # It shows what it last heard, until it hears more.
    board.set_pin(DOOR, 0)
    garden.expect(binary_sensor__door="off")
    garden.act_on_the_board()
    garden.command()

    board.cut_power()
    garden.expect(switch__pump="unavailable", sensor__water="unavailable")
    board.power_on()
    garden.expect_commands(is_open=False)
    garden.act_on_the_board()


def test_stale_and_bad_commands_move_nothing_and_diagnostics_tell_of_a_crash(
    garden, home, board, mosquitto
):
    board.cut_power()
    garden.expect(switch__pump="unavailable")
    mosquitto.publish("perdure/north/switch/pump/set", b"ON", qos=1)
    mosquitto.publish("perdure/north/valve/main/set", b"OPEN", qos=1, retain=True)
    board.power_on()
    board.wait_for("ignores a retained message on 'perdure/north/valve/main/set'")
    for payload in b"61", b"ten", b"\xff":
        mosquitto.publish("perdure/north/number/minutes/set", payload)
        board.wait_for("number 'minutes' ignores b")
    mosquitto.publish("perdure/north/text/note/set", b"x" * 100_000)
    board.wait_for("over max_message_bytes")
    home.call("press", "button.garden_fail")
    crash = "/system button 'fail' failed in on_press: ZeroDivisionError"
    garden.expect(sensor__last_crash=crash)
    assert (board.read_pin(PUMP), board.read_pin(VALVE)) == (0, 0)
    for name, only in (
        ("switch.garden_pump", "off"),
        ("valve.garden_main", "closed"),
        ("number.garden_minutes", "10"),
    ):
        assert set(home.history(name)) - {"unknown", "unavailable"} == {only}

    board.cut_power()
    garden.expect(sensor__last_crash="unavailable")
    board.power_on()
    garden.expect(
        sensor__last_crash=crash,
        sensor__last_reset="power",
        sensor__signal="-60",
        sensor__flash_life="100",
    )
    states, registry = home.ask("states"), home.ask("registry")
    diagnostic = {name for name in registry if registry[name]["category"]}
    assert len(diagnostic) == 7 and {e["device"] for e in registry.values()} == {
        "Garden"
    }
    assert 0 <= int(states["sensor.garden_journal_use"]["state"]) < 10
    assert 10_000 < int(states["sensor.garden_free_heap"]["state"]) < 280 * 1024
    wait_until(lambda: home.state("sensor.garden_uptime") == "0", lambda: "no uptime")
