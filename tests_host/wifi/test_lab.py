"""The lab keeps to itself, its probe sees a pause, and its fast core computes as rp2040py."""

import os
import subprocess
from pathlib import Path

import pytest

from dev.emulator import chip
from dev.wifi import Lab, make_image, namespace, write_app
from dev.wifi.images import STOCK
from perdure_tools.errors import CommandError

CAP_SYS_TIME = 25
BLOCKING_APP = """
import time, perdure
system = perdure.boot()
system.scheduler.after(1000, time.sleep_ms, 400)
print("booted")
system.run_forever()
"""


def test_the_only_route_leads_to_the_boards(lab):
    routes = subprocess.check_output(["ip", "-brief", "route"], text=True)
    assert routes.split()[:3] == ["10.77.0.0/24", "dev", "wifi0"]
    assert len(routes.splitlines()) == 1
    ours = os.readlink("/proc/thread-self/ns/net")
    assert os.readlink(f"/proc/{lab.dnsmasq.pid}/ns/net") == ours


def test_a_lab_refuses_a_namespace_that_has_another_interface(
    lab, tmp_path, monkeypatch
):
    monkeypatch.setattr(namespace, "_enter_new_namespace", lambda: None)
    with (
        pytest.raises(CommandError, match="already has wifi0"),
        Lab(tmp_path / "other"),
    ):
        pass


def test_the_time_server_cannot_set_the_clock(lab):
    status = Path(f"/proc/{lab.chrony.pid}/status").read_text()
    permitted = int(status.split("CapPrm:")[1].split()[0], 16)
    assert not permitted >> CAP_SYS_TIME & 1


def test_the_probe_measures_a_pause(lab):
    board = lab.board(make_image(write_app(lab.folder / "app", BLOCKING_APP, {})))
    board.wait_for("booted")
    lab.run(2)
    assert 400 < board.longest_pause_ms() < 470


def test_the_fast_core_leaves_a_chip_just_as_rp2040py_alone_does(monkeypatch):
    def after_some_work():
        printed = bytearray()
        pico = chip.Chip(STOCK, printed.extend, lambda: None, seed=1)
        pico.run_until(2)
        pico.type(b"import time;-7**99//13**40,2.5**.3,time.ticks_us()\r")
        pico.run_until(2.1)
        assert b"(%d, 1.316382, " % (-(7**99) // 13**40) in printed
        return printed, list(pico.rp2040.core.registers), bytes(pico.rp2040.sram)

    fast = after_some_work()
    monkeypatch.setattr(chip, "_thumb", lambda: lambda *arguments: 0)
    assert after_some_work() == fast
