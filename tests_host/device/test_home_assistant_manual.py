"""The samples of home-assistant.md, packed on a virtual board, and its test."""

import json
import subprocess
import sys

from support.manual import samples

GARDEN, POOL, GAUGE, POOL_TEST = samples("home-assistant.md")
IMPORTS = "import perdure\nfrom perdure.homeassistant import Device\n"


def deploy(board, broker, folder, code):
    (settings,) = samples("home-assistant.md", "json")
    folder.mkdir()
    (folder / "perdure.json").write_text(settings, "utf-8")
    (folder / "main.py").write_text(code, "utf-8")
    board.deploy(folder, broker)


def test_the_gardens_light_is_on_again_after_a_power_cut(board, board_broker, tmp_path):
    deploy(board, board_broker, tmp_path / "app", GARDEN)
    # By its second state, the client takes no more commands for queued ones.
    assert board_broker.wait_for("perdure/north/number/minutes/state", 2)[0] == b"10"
    board_broker.publish("perdure/north/switch/light/set", "ON")
    board.advance(1000)
    assert board.read_pin(15) == 1
    board.cut_power()
    board.power_on()
    board.advance(1000)
    assert board.read_pin(15) == 1


def test_the_gauge_reports_at_each_wake_and_hears_what_came_in_its_sleep(
    board, board_broker, tmp_path
):
    board.set_adc(26, 1234)
    deploy(board, board_broker, tmp_path / "app", IMPORTS + GAUGE + "wake()")
    board.advance(60_000)
    assert board_broker.retained("perdure/north/sensor/moisture/last") == b"1234"
    number = json.loads(board_broker.payloads("homeassistant/number/#")[-1])
    board_broker.publish(number["cmd_t"], "900")
    board.set_adc(26, 800)
    board.advance(16 * 60_000)
    assert board_broker.retained("perdure/north/sensor/moisture/last") == b"800"
    assert board_broker.retained(number["stat_t"]) == b"900"
    assert (
        board_broker.retained("perdure/north/sensor/board-last-reset/last") == b"sleep"
    )
    (config,) = set(board_broker.payloads("+/sensor/perdure_north_moisture/config"))
    assert 900 < json.loads(config)["exp_aft"] < 1200


def test_the_pools_test_passes(tmp_path):
    (tmp_path / "test_pool.py").write_text(IMPORTS + POOL + POOL_TEST, "utf-8")
    command = [sys.executable, "-m", "pytest", "-q", "-s"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in done.stdout and "dose low" in done.stdout
