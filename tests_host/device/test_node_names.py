"""What an app goes by on a laptop, and that an ESP32's radio gets its memory first."""

import json
import re
import subprocess
import sys

import pytest

from perdure_tools.deploy.app import read_app
from perdure_tools.deploy.bundle import Packing, bundle
from perdure_tools.deploy.compiler import compiler_for

# It reads the settings as `boot()` does, and connects to nothing.
MAIN = """\
from perdure.device import current_settings
settings = current_settings()
mqtt = settings.mqtt
print("as", settings.node_name, mqtt and mqtt.client_id, mqtt and mqtt.topic_prefix)
"""
MQTT = {"broker": "mqtt://127.0.0.1", "client_id": "m1", "topic_prefix": "farm/m"}
RUN = "-m", "perdure_tools", "run"


def names(folder, settings, *command):
    folder.mkdir(exist_ok=True)
    (folder / "main.py").write_text(MAIN)
    (folder / "perdure.json").write_text(json.dumps(settings))
    (folder / "perdure.secrets.json").write_text(
        json.dumps({"cluster": {"key": "k" * 16}} if "cluster" in settings else {})
    )
    done = subprocess.run(
        [sys.executable, *command], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return re.search("^as (.*)", done.stdout, re.M)[1].strip(), done.stdout


def general(text):
    return re.sub("laptop-[0-9a-f]{8}", "ID", text)


def test_a_laptops_default_name_lasts_and_differs_from_folder_to_folder(tmp_path):
    first, again, other = (names(tmp_path / at, {}, "main.py")[0] for at in "aab")
    assert general(first) == "node-ID None None" and first == again != other


@pytest.mark.parametrize(
    "settings, expected",
    [
        ({"mqtt": MQTT}, "north m1 farm/m"),
        ({"mqtt": MQTT, "wifi": {"ssid": "farm"}}, "north-ID m1-ID farm/m-ID"),
        ({"board": "pico_w", "cluster": {"name": "farm"}}, "north-ID None None"),
        ({"wifi": {"ssid": "farm"}}, "north None None"),
    ],
)
def test_plain_python_keeps_a_name_unless_the_settings_are_a_boards(
    tmp_path, settings, expected
):
    found, _ = names(tmp_path, {"node_name": "north"} | settings, "main.py")
    assert general(found) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings, options, expected",
    [
        ({"mqtt": MQTT}, [], "north-ID m1-ID farm/m-ID"),
        ({"mqtt": MQTT, "node_name": "f-{chip_id}"}, [], "f-ID m1-ID farm/m-ID"),
        ({"mqtt": MQTT, "wifi": {"ssid": "a"}}, ["--name", "north"], "north m1 farm/m"),
        ({"mqtt": MQTT}, ["--name", "south"], "south m1-ID farm/m-ID"),
        ({"cluster": {"name": "farm"}}, [], "north-ID None None"),
        ({"cluster": {"name": "farm", "host": "127.0.0.1"}}, [], "north None None"),
    ],
)
def test_perdure_run_takes_a_name_that_may_be_a_boards_only_when_told_to(
    tmp_path, settings, options, expected
):
    found, said = names(tmp_path, {"node_name": "north"} | settings, *RUN, *options)
    assert general(found) == expected
    assert ("give --name" in said) == ("ID" in expected and not options)


@pytest.mark.slow
def test_nor_does_it_on_the_virtual_board(tmp_path, micropython32):
    settings = {"node_name": "north", "mqtt": MQTT}
    found, _ = names(tmp_path, settings, *RUN, "--virtual")
    assert re.fullmatch(r"north-(7662\w{8}) m1-\1 farm/m-\1", found)


ESP32 = """\
import builtins, gc, sys
class Sys:
    pass
for name in dir(sys):
    setattr(Sys, name, getattr(sys, name))
Sys.platform = "esp32"
class network:
    STA_IF = 0
    def WLAN(interface):
        gc.collect()
        print("driver at", gc.mem_alloc())
sys.modules.update(sys=Sys, network=network)
real = open
builtins.open = lambda path, *mode: real(path.replace("/perdure.", "./perdure.", 1), *mode)
import perdure
print("imported")
"""


@pytest.mark.slow
@pytest.mark.parametrize("packing", [Packing.FOR_THE_APP, Packing.NONE])
@pytest.mark.parametrize("settings", [{"wifi": {"ssid": "farm"}}, {}])
def test_on_an_esp32_the_first_import_makes_the_wifi_driver_if_it_is_wanted(
    tmp_path, micropython32, packing, settings
):
    (tmp_path / "main.py").write_text("import perdure\nperdure.boot()\n")
    (tmp_path / "perdure.json").write_text(json.dumps(settings))
    board = tmp_path / "board"
    for name, data in bundle(read_app(tmp_path), compiler_for(6), "", packing).items():
        (board / name).parent.mkdir(parents=True, exist_ok=True)
        (board / name).write_bytes(data)
    printed = subprocess.check_output([micropython32.path, "-c", ESP32], cwd=board)
    used = re.fullmatch(rb"(?:driver at (\d+)\n)?imported\n", printed)[1]
    # The smallest first heap is an ESP32-S2's.
    assert int(used) < 36 * 1024 if settings else used is None
