"""`DutyCycle` on a laptop, in a packed app on the virtual board, and at an ESP32's start."""

import json
import subprocess

import pytest

from perdure_tools.board import VirtualBoard
from perdure_tools.board.flash_file import FILESYSTEM_SIZE
from perdure_tools.deploy.app import read_app
from perdure_tools.deploy.bundle import Packing, bundle
from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.firmware.filesystem import make_volume
from support.board_scripts import ROOT
from support.manual import printed_by

LOADED = """
import sys
parts = [name.split(".") for name in sys.modules if name.startswith("perdure.")]
print(sorted({each[1] for each in parts} & {"actor", "persistence", "mqtt", "nats"}))
print([name for name in ("socket", "network") if name in sys.modules])
"""
BY_A_CYCLE = """
import perdure
from perdure.device import DutyCycle

with DutyCycle(60_000, radio_every=8) as cycle:
    print(cycle.has_radio, perdure.open_store().counter("wakes").add())
"""
BY_DEEP_SLEEP = """
import perdure
from perdure.device import deep_sleep

print(True, perdure.open_store().counter("wakes").add())
deep_sleep(perdure.open_store(), 60_000)
"""
ENDS = "perdure: there is no deep sleep here, so the app ends"


@pytest.mark.parametrize("app", [BY_A_CYCLE, BY_DEEP_SLEEP], ids=["cycle", "store"])
def test_on_a_laptop_a_wake_ends_the_app_and_loads_no_actor_or_network_code(
    micropython32, tmp_path, app
):
    for wakes in 1, 2:
        printed = printed_by(micropython32, app + LOADED, tmp_path)
        assert printed.splitlines() == [f"True {wakes}", ENDS, "[]", "[]"]


def test_on_a_laptop_an_error_leaves_the_block(interpreter, tmp_path):
    code = f"try:\n exec({BY_A_CYCLE + '    1 / 0'!r})\nexcept ZeroDivisionError:\n print(0)"
    printed = printed_by(interpreter, code, tmp_path)
    assert sorted(printed.splitlines()) == ["0", "True 1", ENDS]


LOGGER = """
import time
import perdure
from perdure.device import DutyCycle

with DutyCycle(1000, awake_ms=2500):
    wakes = perdure.open_store().counter("wakes").add()
    print("wake", wakes)
    if wakes == 1:
        perdure.boot()
    if wakes == 2:
        raise OSError("no sensor")
    while wakes > 2:
        time.sleep(0.05)
"""


def packed(folder, main, **settings):
    (folder / "main.py").write_text(main)
    (folder / "perdure.json").write_text(json.dumps(settings))
    return bundle(read_app(folder), compiler_for(6), "", Packing.FOR_THE_APP)


@pytest.mark.slow
def test_a_packed_app_sleeps_after_an_error_and_a_hang_and_lets_mpremote_in(
    micropython32, tmp_path
):
    files, flash = packed(tmp_path, LOGGER, journal_kib=64), tmp_path / "flash"
    flash.write_bytes(make_volume(files, FILESYSTEM_SIZE, 256).data)
    with VirtualBoard(flash, interpreter=micropython32) as board:
        for line in "wake 2", "OSError: no sensor", "wake 3", "watchdog ended a wake":
            board.wait_for(line, 60)
        board.wait_for("wake 4", 60)
        code = "import time; time.sleep(3); print('still awake')"
        assert "still awake" in board.mpremote("exec", code)


ESP32 = """\
import builtins, sys
class Sys:
    pass
for name in dir(sys):
    setattr(Sys, name, getattr(sys, name))
Sys.platform = "esp32"
class network:
    STA_IF = 0
    def WLAN(interface):
        print("driver")
class machine:
    DEEPSLEEP_RESET = 4
    reset_cause = lambda: %d
    RTC = lambda: machine
    memory = lambda: %r
sys.modules.update(sys=Sys, network=network, machine=machine)
real = open
builtins.open = lambda path, *mode: real(path.replace("/perdure.", "./perdure.", 1), *mode)
import perdure
"""


@pytest.mark.parametrize(
    "reset_cause, memory, printed",
    [
        (4, b"mine\0\3PDC1", ""),
        (4, b"mine\0\0PDC1", "driver\n"),
        (4, b"mine", "driver\n"),
        (1, b"\0\3PDC1", "driver\n"),
    ],
)
def test_an_esp32_makes_no_wifi_driver_in_a_wake_without_the_radio(
    micropython32, tmp_path, reset_cause, memory, printed
):
    (tmp_path / "perdure.json").write_text('{"wifi": {"ssid": "farm"}}')
    command = [micropython32.path, "-c", ESP32 % (reset_cause, memory)]
    env = {"MICROPYPATH": str(ROOT / "lib")}
    assert subprocess.check_output(command, cwd=tmp_path, env=env, text=True) == printed
