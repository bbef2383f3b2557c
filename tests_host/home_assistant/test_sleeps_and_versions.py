"""A board that sleeps, and one whose app loses entities."""

import time
from pathlib import Path

from dev.servers.process import wait_until

APPS = Path(__file__).parent / "apps"
WAKES, SECONDS = "sensor.gauge_wakes", "number.gauge_seconds"
DECLARATIONS = """sensor("a")
binary_sensor("b")
switch("c")
valve("d")
number("e")
select("f", ["x"])
text("g")
button("h", print)
event("i", ["x"])""".splitlines()


def test_a_sleeping_board_takes_a_setting_and_is_available_until_it_misses_a_wake(
    home, board, deploy
):
    deploy(APPS / "sleeper")
    home.wait_for(WAKES, "2")
    settled = len(home.history(WAKES))
    board.wait_for("^sleeps for 1")
    home.call("set_value", SECONDS, value=2)
    board.wait_for("^sleeps for 2")
    home.wait_for(SECONDS, "2")
    board.wait_for("^sleeps for 2")
    shown = home.history(WAKES)[settled:]
    assert shown and all(each.isdigit() for each in shown), shown

    home.call("set_value", SECONDS, value=8)
    board.wait_for("^sleeps for 8")
    began = time.monotonic()
    home.wait_for(SECONDS, "8")
    time.sleep(2)
    board.cut_power()
    last = int(home.state(WAKES))
    home.wait_for(WAKES, "unavailable")
    assert time.monotonic() - began > 36  # The shorter sleeps had an expiry of 34 s.
    board.power_on()
    home.wait_for(WAKES, str(last + 1))


def test_entities_that_a_version_lacks_are_removed_even_while_home_assistant_is_down(
    home, board, deploy, mosquitto, tmp_path
):
    def deploy_with(*batches):
        lines = ["import perdure", "from perdure.homeassistant import Device"]
        lines += ["system = perdure.boot()", "d = Device(system, diagnostics=False)"]
        for batch in batches:
            lines += [
                "d." + each.replace('("', f'("{batch}', 1) for each in DECLARATIONS
            ]
        (tmp_path / "app").mkdir(exist_ok=True)
        (tmp_path / "app/main.py").write_text(
            "\n".join([*lines, "system.run_forever()"])
        )
        deploy(tmp_path / "app")

    def expect(*batches):
        def names():
            return sorted(entry["name"] for entry in home.ask("registry").values())

        wanted = [batch + letter for batch in batches for letter in "abcdefghi"]
        wait_until(lambda: names() == wanted, names, 0.1)

    deploy_with("x", "y", "z")
    expect("x", "y", "z")
    deploy_with("x", "y")
    expect("x", "y")

    home.stop()
    with mosquitto.observe("homeassistant/+/+/config") as observer:
        deploy_with("x")
        wait_until(lambda: observer.payloads().count(b"") == 18, observer.payloads)
        home.start()
        wait_until(lambda: observer.payloads().count(b"") == 36, observer.payloads)
    expect("x")
    wait_until(lambda: len(home.ask("states")) == 9, lambda: home.ask("states"))
