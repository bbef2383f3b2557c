"""An update of the water meter on a Pico W's heap, filesystem, stack and watchdog."""

import json
import re
import subprocess
import sys
import time

from dev.environment import ROOT
from dev.wifi import ROUTER, make_image, write_app
from dev.wifi.apps import PICO_W_HEAP_BYTES
from dev.wifi.images import FROZEN, STOCK

_TOOL = sys.executable, "-m", "perdure_tools"


def command(lab, *arguments):
    """The lab runs meanwhile, no faster than the wall clock by which the tool lives."""
    log = lab.folder / "command.log"
    with log.open("w") as output:
        tool = subprocess.Popen(
            [*_TOOL, *map(str, arguments)], stdout=output, stderr=output
        )
    try:
        while tool.poll() is None:
            began = time.monotonic()
            lab.run(0.02)
            time.sleep(max(0, began + 0.02 - time.monotonic()))
    finally:
        tool.kill()
    print(f"At {lab.seconds:.1f} s:\n{log.read_text()}")
    return tool.wait(), log.read_text()


def managed_meter(lab):
    lab.mosquitto()
    settings = {"mqtt": {"broker": f"mqtt://{ROUTER}"}, "node_name": "north"}
    settings["journal_kib"] = None
    source = ROOT / "firmware/examples/water_meter"
    app = write_app(lab.folder / "meter", source, settings, probe=False)
    subprocess.run([*_TOOL, "keygen", app], check=True, capture_output=True)
    return app


def counting_meter(lab, firmware, heap_bytes):
    app = managed_meter(lab)
    board = lab.board(make_image(app, firmware), heap_bytes)
    board.wait_for("0 litres")
    board.pulse()
    board.wait_for("1 litres")
    board.wait_for("Wi-Fi is up")
    lab.run(3)
    return app, board


def test_the_frozen_meter_takes_an_update_in_160_kib(lab):
    app, board = counting_meter(lab, FROZEN, 160 * 1024)
    (app / "main.py").write_text("print('version 2')\n" + (app / "main.py").read_text())
    status, said = command(lab, "deploy", app, "--to", "north", "--wait", 60)
    assert status == 0 and "north: sent main.py (" in said
    board.wait_for("version 2")
    board.wait_for("1 litres")


def test_a_meter_that_fails_above_boot_takes_a_fix(lab):
    app = managed_meter(lab)
    main, boot = (app / "main.py").read_text(), "system = perdure.boot()"
    (app / "main.py").write_text(main.replace(boot, f"1 / 0\n{boot}"))
    board = lab.board(make_image(app, STOCK), PICO_W_HEAP_BYTES)
    board.wait_for("Traceback")
    board.wait_for("ZeroDivisionError")
    board.wait_for("Wi-Fi is up")
    assert board.chip.stack_headroom() > 0
    (app / "main.py").write_text(main)
    status, said = command(lab, "deploy", app, "--to", "north", "--wait", 60)
    assert status == 0 and "north: sent main.py (" in said
    board.wait_for("0 litres")


def test_the_meter_takes_a_whole_new_library_and_goes_back_from_a_wrong_network(lab):
    app, board = counting_meter(lab, STOCK, PICO_W_HEAP_BYTES)
    # A name that the app has not used makes another packing, with every file changed.
    main = (app / "main.py").read_text()
    (app / "main.py").write_text(
        "from perdure import Kill\nprint('version 2')\n" + main
    )
    status, said = command(lab, "deploy", app, "--to", "north", "--wait", 60)
    assert status == 0 and float(re.search(r"\(([\d.]+) KiB\)", said)[1]) > 160
    board.wait_for("version 2")
    board.wait_for("1 litres")
    board.pulse()
    board.wait_for("2 litres")

    document = json.loads((app / "perdure.json").read_text())
    (app / "perdure.json").write_text(json.dumps(document | {"wifi": {"ssid": "barn"}}))
    options = "--trial", 15, "--no-check"
    status, said = command(lab, "deploy", app, "--to", "north", *options)
    assert status == 1 and "it did not reach the server in time" in said
    status, said = command(lab, "doctor", "--app", app, "--to", "north", "--wait", 60)
    assert status == 0 and "sound; 256 KiB" in said and "litres (counter): 2" in said
    assert "Crashes        none" in said
    # Each update, and the rollback.
    assert board.resets == 3 and board.chip.stack_headroom() > 0
