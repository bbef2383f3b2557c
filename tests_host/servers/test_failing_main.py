"""A managed board whose main.py begins to fail after its version has been kept."""

import pytest

from dev.managed_site import COUNTER, PASSWORD
from perdure_tools.deploy.main_scripts import APP_MAIN
from perdure_tools.toolchain.interpreters import CPYTHON
from support.managed import BOOT, RUN, app_files, command, deploy, running

SENSOR_PIN = 7
READ_SENSOR = (
    f"if __import__('machine').Pin({SENSOR_PIN}).value(): raise OSError({PASSWORD!r})\n"
)


def with_broken_sensor(site, above, **options):
    site.edit(above, READ_SENSOR + above)
    board = running(site, **options)
    restart(board, sensor=1)
    return board


def restart(board, sensor):
    board.cut_power()
    board.set_pin(SENSOR_PIN, sensor)
    board.power_on()


def traceback_at(line):
    frame = f'  File "main.py", line {line}, in <module>'
    return ["Traceback (most recent call last):", frame, "OSError: ***"]


def assert_shown(outcome, lines):
    shown = " ".join(outcome.out.split())
    assert " ".join(" ".join(lines).split()) in shown and PASSWORD not in shown, outcome


def test_an_error_above_boot_is_read_and_mended_from_afar(new_site, kind, capsys):
    site = new_site(kind=kind, wifi=None)
    board = with_broken_sensor(site, BOOT, heap_kib=160)
    board.wait_for("safe mode, online")
    doctor = command(capsys, site, "doctor", "--to", "north")
    assert doctor.status == 1 and "main.py failed" in doctor.out
    assert "litres (counter): 3" in doctor.out
    logs = command(capsys, site, "logs", "--to", "north", "--no-follow")
    assert_shown(logs, traceback_at(6))
    site.edit("raise OSError", "print")
    assert deploy(capsys, site).status == 0
    board.wait_for("version 1 has 3 litres")


@pytest.mark.parametrize("options", [{}, {"interpreter": CPYTHON}], ids=["mpy", "cpy"])
def test_the_app_is_tried_again_each_minute(site, capsys, options):
    board = with_broken_sensor(site, BOOT, **options)
    board.wait_for("safe mode, online. The app starts in 60 s")
    assert_shown(command(capsys, site, "inspect", "--to", "north"), traceback_at(6))
    board.advance(150_000)
    for _ in range(2):
        board.wait_for("OSError")
    board.set_pin(SENSOR_PIN, 0)
    board.advance(65_000)
    board.wait_for("version 1 has 3 litres")


def test_a_board_that_goes_on_failing_does_not_wear_its_flash(site):
    board = with_broken_sensor(site, BOOT)
    board.wait_for("safe mode, online")
    board.advance(30_000)
    flash = board.flash_path.read_bytes()
    board.advance(240_000)
    for _ in range(3):
        board.wait_for("safe mode, online")
    assert board.flash_path.read_bytes() == flash


def test_an_error_below_boot_leaves_its_traceback(site, capsys):
    board = with_broken_sensor(site, RUN)
    board.wait_for("OSError")
    restart(board, sensor=0)
    inspected = command(capsys, site, "inspect", "--to", "north")
    assert_shown(inspected, traceback_at(10))
    assert "after boot" not in inspected.out, "the script cannot know the uptime"


def test_so_does_one_in_the_boot_that_was_the_trial(site, capsys):
    board = running(site)
    wait = f"while not __import__('machine').Pin({SENSOR_PIN}).value():\n"
    site.edit(RUN, f"{wait}    system.run_for(100)\n{READ_SENSOR}")
    assert deploy(capsys, site, "--no-check").status == 0
    board.set_pin(SENSOR_PIN, 1)
    board.wait_for("OSError")
    restart(board, sensor=0)
    assert_shown(command(capsys, site, "inspect", "--to", "north"), traceback_at(12))


def test_without_management_main_is_the_apps_own_again(site):
    board = running(site)
    own = (site.app / "main.py").read_bytes()
    assert app_files(board)[APP_MAIN] == own
    site.set(management=None)
    board.deploy(site.app, node_name="north")
    files = app_files(board)
    assert files["main.py"] == own and APP_MAIN not in files


def test_scripts_that_windows_has_saved_run_as_they_would_without_management(
    site, capsys
):
    def save(name, text):
        (site.app / name).write_text(f"# Zähler\n{text}", "cp1252", newline="\r\n")

    save("main.py", COUNTER)
    board = running(site)
    save("main.py", COUNTER.replace("version 1", "version 2"))
    save("boot.py", "print('booting')")
    outcome = deploy(capsys, site)
    assert outcome.status == 0 and "replays as before" in outcome.out, outcome
    board.wait_for("booting")
    board.wait_for("version 2 has 3")
