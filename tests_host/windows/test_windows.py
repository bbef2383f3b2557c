"""The installed `perdure` command on Windows' Python, for a user whose name, and so every
path, has spaces and letters from outside the code page."""

import json
import re
import shutil
from pathlib import Path

import pytest

from dev.windows import wine
from support.deploy_samples import write_app
from support.firmware_samples import PICOS, esp_firmware, rp2_firmware
from support.journal_samples import perdure

NAME = "Wasser zähler ж"
GREETING = "21 °C, żółć"
# As Notepad saves it: with a byte-order mark and CR LF.
BOOTS = f"""\ufeffimport perdure
from größe import fail
from perdure.persistence import PersistentActor

class Boots(PersistentActor):
    persistence_id = "счётчик"
    count = 0

    def receive_recover(self, event):
        self.count += 1

    def receive_command(self, command):
        self.persist("{GREETING}", lambda event: print("boot", self.count + 1, event))

class Failing(perdure.Actor):
    def receive(self, message):
        fail()

system = perdure.boot()
system.spawn(Boots).tell("count")
system.spawn(Failing).tell("fail")
system.run_for(1500)
print("done")
""".replace("\n", "\r\n")
FRAME = 'File "perdure/actor/dispatcher.py"'
WHERE = pytest.mark.parametrize("where", [[], ["--virtual"]], ids=["laptop", "virtual"])


@pytest.fixture
def app(tmp_path):
    files = {"main.py": BOOTS.encode(), "größe.py": b"def fail():\r\n    1 / 0\r\n"}
    return write_app(tmp_path / NAME, files)


@pytest.fixture
def console(windows, tmp_path):
    """Runs `perdure` in a console. Gives its exit status and the screen's words."""
    script = shutil.copy(Path(__file__).with_name("in_a_console.py"), tmp_path)

    def run(*arguments, ctrl_c_at=""):
        command = wine.SCRIPTS / "perdure.exe", *arguments
        return json.loads(windows("python", Path(script), ctrl_c_at, *command).out)

    return run


def read_until(child, text):
    seen = b""
    while text.encode() not in seen:
        line = child.stdout.readline()
        assert line, seen + child.stderr.read()
        seen += line
    return seen.decode()


def test_these_tests_meet_a_legacy_code_page_and_a_hard_temporary_folder(windows):
    script = (
        "import locale, sys, tempfile;"
        "print(ascii([sys.platform, locale.getencoding(), tempfile.gettempdir()]))"
    )
    temporary = rf"C:\users\{wine.USER}\AppData\Local\Temp"
    expected = ascii(["win32", "cp1252", temporary])
    assert windows("python", "-c", script).out == expected + "\n"


def test_a_new_app_passes_its_test_and_is_entered_with_quotes_that_cmd_knows(
    windows, tmp_path
):
    assert f'  cd "{NAME}"\n' in windows("perdure", "new", NAME).out
    assert "1 passed" in windows("python", "-m", "pytest", cwd=tmp_path / NAME).out


@WHERE
def test_an_app_keeps_its_state_between_runs(windows, app, where):
    for boot in 1, 2:
        done = windows("perdure", "run", app, *where, check=False)
        assert f"boot {boot} {GREETING}\n" in done.out, done.out + done.err
        assert done.status == 0 and "perdure setup" not in done.out


@WHERE
def test_ctrl_c_stops_an_app_in_a_console_that_shows_its_letters(console, app, where):
    forever = BOOTS.replace("run_for(1500)", "run_forever()")
    write_app(app, {"main.py": forever.encode()})
    for boot in 1, 2:
        status, screen = console("run", app, *where, ctrl_c_at=f"boot {boot}")
        assert f"boot {boot} {GREETING}" in screen and "KeyboardInterrupt" not in screen
        assert status == 0


def test_a_run_that_is_out_of_time_wakes_a_sleeping_app(windows, tmp_path):
    main = "import time\ntry: time.sleep(600)\nfinally: print('woken')"
    write_app(tmp_path, {"main.py": main})
    assert windows("perdure", "run", "--seconds", "2").out == "woken\n"


def test_a_running_app_can_be_read_but_not_run_twice_and_ends_with_its_command(
    windows, tmp_path
):
    windows("perdure", "new", NAME)
    with wine.start(wine.SCRIPTS / "perdure.exe", "run", NAME, cwd=tmp_path) as first:
        try:
            read_until(first, "count 1")
            assert "counter" in windows("perdure", "inspect", NAME).out
            second = windows("perdure", "run", NAME, check=False)
            assert second.status == 1 and "in use" in second.err, second
        finally:
            first.kill()  # As the Task Manager does.
        first.communicate(timeout=60)  # The pipes close once the app has gone too.
    assert "recovered" in windows("perdure", "run", NAME, "--seconds", "5").out


def test_a_journal_in_a_folder_is_backed_up_erased_and_restored(windows, app):
    windows("perdure", "run", app, check=False)
    windows("perdure", "backup", app, "копия 1.journal")
    windows("perdure", "erase", app)
    windows("perdure", "restore", "копия 1.journal", app)
    assert f"boot 2 {GREETING}" in windows("perdure", "run", app, check=False).out


def test_a_board_is_deployed_to_examined_and_backed_up(
    windows, app, board, tmp_path, capsys
):
    windows("perdure", "deploy", app, "--port", board.port, "--no-follow")
    board.wait_for('File "größe.py", line 2')
    board.wait_for(f"boot 1 {GREETING}")
    board.wait_for("done")

    doctor = windows("perdure", "doctor", "--port", board.port).out
    assert re.search(r"Firmware +MicroPython 1.25.0, takes .mpy 6\n", doctor)
    assert re.search("Journal +sound", doctor) and "perdure setup" not in doctor
    board.wait_for("done")
    windows("perdure", "backup", board.port, "копия 1.journal", "--no-restart")
    shown = windows("perdure", "inspect", "копия 1.journal").out
    on_linux = perdure(capsys, "inspect", tmp_path / "копия 1.journal").out
    assert "счётчик" in shown and shown.split("\n")[1:] == on_linux.split("\n")[1:]
    # Linux would have sent the very same files.
    again = perdure(capsys, "deploy", app, "--port", board.port, "--no-follow")
    assert re.search(r"^-- \d+ unchanged$", again.out, re.MULTILINE), again


def test_a_crash_is_decoded_from_a_log_as_each_shell_saves_it(
    windows, app, board, tmp_path
):
    windows("perdure", "deploy", app, "--port", board.port, "--no-follow")
    board.wait_for("done")
    bare = board.mpremote("exec", "import main").replace("\n", "\r\n")
    assert FRAME not in bare
    plain = windows("perdure", "decode", input=bare.encode()).out
    assert FRAME in plain and GREETING in plain
    for encoding in "utf-8-sig", "utf-16":  # What PowerShell 5's Out-File and > write.
        (tmp_path / "моё.log").write_bytes(bare.encode(encoding))
        assert windows("perdure", "decode", "моё.log").out == plain


@pytest.mark.parametrize("name", ["pico w.uf2", "есп 32.bin"])
def test_an_image_is_the_same_as_one_made_on_linux(
    windows, app, name, tmp_path, capsys
):
    firmware = tmp_path / name
    is_pico = firmware.suffix == ".uf2"
    data = rp2_firmware(*PICOS["Pico W"]) if is_pico else esp_firmware("ESP32")
    firmware.write_bytes(data)
    ours = tmp_path / f"linux{firmware.suffix}"
    assert perdure(capsys, "image", app, "--firmware", firmware, "-o", ours).status == 0
    made = windows("perdure", "image", NAME, "--firmware", name, check=False)
    assert made.status == 0 and NAME in made.out
    assert not made.err if is_pico else "may run out of memory" in made.err
    assert (app / f"build/image{firmware.suffix}").read_bytes() == ours.read_bytes()


def test_a_port_that_does_not_exist_is_not_called_busy(windows):
    done = windows("perdure", "doctor", "--port", "COM99", check=False)
    assert (done.status, done.err) == (1, "perdure: there is no port named COM99\n")


def test_an_error_shows_a_path_as_it_was_typed(windows, console):
    error = f"perdure: there is no folder {NAME}"
    assert windows("perdure", "run", NAME, check=False).err == error + "\n"
    assert console("run", NAME) == [1, error]


STAND_IN = """
import socket
from perdure_tools.board import VirtualBoard
with VirtualBoard("a board.flash") as board:
    code = "f = open('a', 'w'); f.write('x\\\\n'); f.close(); print(open('a', 'rb').read())"
    print(board.mpremote("exec", code).strip())
    code = "import os; os.sync(); print(os.uname().sysname, os.statvfs('/')[0])"
    print(board.mpremote("exec", code).strip())
    board.mpremote("exec", "--no-follow", "import time; time.sleep(600)")
    host, port = board.port.removeprefix("socket://").split(":")
    with socket.create_connection((host, int(port))) as keys:
        keys.sendall(b" " * 100_000)
    board.cut_power()
    board.power_on()
    print(board.mpremote("eval", "6 * 7").strip())
"""


def test_the_virtual_board_has_a_boards_files_and_drops_input_that_nobody_reads(
    windows,
):
    assert windows("python", "-c", STAND_IN).out == "b'x\\n'\nvirtual 4096\n42\n"


def test_the_board_command_takes_typed_lines(windows):
    shown = windows("perdure", "board", f"{NAME}.flash", input=b"cut\r\nquit\r\n").out
    assert "socket://127.0.0.1:" in shown and "-- power cut; booting again" in shown
