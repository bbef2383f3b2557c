"""One app through hangs, safe mode, mpremote and deep sleep, on the virtual board."""

import json
import time

from perdure_tools.board import VirtualBoard
from perdure_tools.board.flash_file import FILESYSTEM_SIZE
from perdure_tools.firmware.filesystem import make_volume
from support.board_scripts import main_package

APP = """
import asyncio, machine, perdure, time
from perdure.device import InterruptCounter, current_settings, deep_sleep

async def announce():
    await asyncio.sleep(0.05)
    print("asleep in asyncio")

class Obedient(perdure.Actor):
    def pre_start(self):
        print("started by", machine.reset_cause())
        if current_settings().app.get("hang"):
            time.sleep(600)
        asyncio.create_task(announce())

    def receive(self, pulses):
        print("pulses:", pulses)
        deep_sleep(self.system, 1)

system = perdure.boot()
InterruptCounter(system.spawn(Obedient)).attach(machine.Pin(4), machine.Pin.IRQ_RISING)
asyncio.run(system.run())
"""


def settings(watchdog_ms, **app):
    return json.dumps({"journal_kib": 64, "watchdog_ms": watchdog_ms, "app": app})


def flash_with_app(path):
    files = {"main.py": APP.encode(), "perdure.json": settings(1000, hang=1).encode()}
    path.write_bytes(make_volume(files | main_package(), FILESYSTEM_SIZE, 256).data)
    return path


def test_a_hanging_app_ends_in_safe_mode_where_mpremote_can_fix_it(
    micropython32, tmp_path
):
    flash = flash_with_app(tmp_path / "field.flash")
    with VirtualBoard(flash, interpreter=micropython32, heap_kib=256) as board:
        causes = [board.wait_for(r"started by (\d)", 60)[1] for _ in range(3)]
        assert causes == ["1", "3", "3"]
        board.wait_for("safe mode, after 3 failed boots", 60)

        mended = tmp_path / "perdure.json"
        mended.write_text(settings(30_000))
        log = board.mpremote(
            "cat", ":perdure-crashes.jsonl", "+", "cp", mended, ":", "+", "reset"
        )
        crashes = [json.loads(line) for line in log.splitlines() if line[:1] == "{"]
        assert [crash["count"] for crash in crashes] == [3, 1]
        board.wait_for("started by 2", 60)

        board.pulse(4)
        board.wait_for("pulses: 1")
        board.wait_for("started by 4", 60)

        board.wait_for("asleep in asyncio")
        assert board._watchdog_due - time.monotonic() < 31
        assert "main.py" in board.mpremote("ls")
        assert 3000 < board._watchdog_due - time.monotonic() < 3600
