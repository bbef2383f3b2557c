"""The actor meter on the real rp2.Flash, put there in each of the ways there are."""

import re
import threading
import time

from emulated_pico import EmulatedPico

from dev import mip_package
from perdure_tools.deploy.compiler import installed_compilers
from perdure_tools.packing import source_map
from support.firmware_samples import app_with
from support.journal_samples import events_in, perdure

PULSE_PIN = 15


def litres(pico):
    return int(pico.wait_for(r"(\d+) litres")[1])


def let_flow(pico, count):
    """Returns what the meter says after each litre."""
    return [pico.pulse(PULSE_PIN) or litres(pico) for _ in range(count)]


def free_heap(pico):
    code = "import gc; gc.collect(); print(gc.mem_free())"
    return int(pico.mpremote("resume", "exec", code))


def deploy(capsys, app, pico):
    deployed = perdure(capsys, "deploy", app, "--port", pico.port, "--no-follow")
    assert deployed.status == 0, deployed.err
    pico.skip_output()
    return deployed.out


def source_files(packed, modules):
    """The files from which the packer took the code of these modules."""
    parts = source_map.read_map((packed / source_map.FILE).read_bytes()).top_levels
    return {
        file
        for module in modules
        for _, file, _ in parts.get(module.removeprefix("perdure."), ())
    }


def test_plain_mpremote_installs_a_meter_that_outlives_a_reset(
    stock, meter, tmp_path, report
):
    mip_package.compile_packages(installed_compilers()[0].program, tmp_path / "mpy")
    with EmulatedPico(stock) as pico:
        pico.mpremote("mip", "install", tmp_path / "mpy/package.json")
        pico.mpremote("cp", meter / "main.py", meter / "perdure.json", ":")
        pico.power_cycle()
        assert litres(pico) == 0
        assert let_flow(pico, 3) == [1, 2, 3]
        loaded = pico.mpremote("resume", "exec", "import sys; print(*sys.modules)")
        files = source_files(tmp_path / "mpy", loaded.split())
        assert "perdure/flash/regions/reserved.py" in files
        assert "perdure/flash/regions/plain_files.py" not in files
        pico.mpremote("reset")
        assert litres(pico) == 3
        boot_s = pico.seconds_since_power_on() - pico.reset_at_s
        report(f"The meter, from .mpy: boots in {boot_s:.1f} s")
        report(f"The meter, from .mpy: leaves {pico.stack_headroom()} bytes of stack")
        report(f"The meter, from .mpy: leaves {free_heap(pico)} bytes of heap")


def test_frozen_firmware_keeps_a_litre_from_the_moment_that_it_is_printed(
    frozen, meter, image_of, tmp_path, capsys, report
):
    with EmulatedPico(image_of(meter, frozen)) as pico:
        assert litres(pico) == 0
        assert let_flow(pico, 3) == [1, 2, 3]
        pico.wait_for("\r\n")
        pico.power_cycle(pico.flash_at_last_line)
        assert litres(pico) == 3
        report(f"The meter, frozen: boots in {pico.seconds_since_power_on():.1f} s")
        report(f"The meter, frozen: leaves {free_heap(pico)} bytes of heap")
        source = (meter / "main.py").read_text()
        (meter / "main.py").write_text(source.replace("} litres", "} litres so far"))
        assert "-- sent main.py (" in deploy(capsys, meter, pico)
        pico.wait_for("3 litres so far")
        (tmp_path / "dump").write_bytes(pico.read_flash())
    assert b"perdure/future.py" not in pico.flash_at_last_line[0xA0000:]
    assert events_in(capsys, tmp_path / "dump") == [
        ("water-meter", number, 1) for number in (1, 2, 3)
    ]


def test_a_deploy_after_an_image_sends_only_what_changed(
    stock, image_of, tmp_path, capsys
):
    script = "import time, perdure.codec\ntime.sleep(1)\nprint('%s')"
    app = app_with(tmp_path / "app", main_py=script % "old", gone_py="")
    with EmulatedPico(image_of(app, stock)) as pico:
        (app / "gone.py").unlink()
        (app / "main.py").write_text(script % "new")
        said = deploy(capsys, app, pico)
        assert re.search(r"-- sent main.py \(.*\); removed gone.mpy; \d+ unch", said)
        pico.wait_for("new")


def test_flash_asks_about_a_journal_and_then_hands_the_board_to_its_boot_rom(
    stock, image_of, tmp_path, capsys
):
    app = app_with(tmp_path / "app", main_py="import time\ntime.sleep(1)\nprint('new')")
    image, drive = image_of(app, stock), tmp_path / "drive"
    drive.mkdir()

    def show_drive_after_the_reset():
        # rp2040py does not emulate the ROM's USB drive.
        deadline = time.monotonic() + 300
        while not pico.resets and time.monotonic() < deadline:
            time.sleep(0.05)
        (drive / "INFO_UF2.TXT").write_text("Board-ID: RPI-RP2\n")

    with EmulatedPico(stock) as pico:
        pico.mpremote("mkdir", "perdure-journal")
        arguments = "flash", image, "--port", pico.port, "--drive", drive
        refused = perdure(capsys, *arguments)
        assert "has a journal, which this would erase" in refused.err
        assert (refused.status, pico.resets) == (1, 0)
        threading.Thread(target=show_drive_after_the_reset, daemon=True).start()
        written = perdure(capsys, *arguments, "--erase-journal")
        assert (written.status, pico.resets) == (0, 1), written.err
        pico.power_cycle(drive / "perdure.uf2")
        pico.wait_for("new")
