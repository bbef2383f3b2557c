"""`perdure.boot()` in real processes, on CPython and on unix MicroPython."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from perdure_tools.toolchain.interpreters import find_builds

ROOT = Path(__file__).parents[2]
FOLDERS = [str(ROOT / "lib"), str(ROOT / "tests_device")]
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": os.pathsep.join(FOLDERS),
    "MICROPYPATH": ":".join([".frozen", *FOLDERS]),
}
PYTHONS = {"cpython": sys.executable} | {
    f"micropython{bits}": str(build.path) for bits, build in find_builds().items()
}
IMPORTS = "import os, sys, perdure\nfrom support.counting_app import add\n"
COUNT = IMPORTS + "print(add(perdure.boot(), 3))\n"


@pytest.fixture(params=PYTHONS)
def python(request):
    return PYTHONS[request.param]


@pytest.fixture
def app(tmp_path):
    folder = tmp_path / "my app é"
    folder.mkdir()
    (folder / "main.py").write_text(COUNT)
    return folder


def run(*command, cwd):
    done = subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True, timeout=60
    )
    return (done.stdout + done.stderr).strip()


def test_state_lives_beside_the_script_from_wherever_it_is_run(python, app):
    assert run(python, "main.py", cwd=app) == "3"
    assert run(python, f"{app.name}/main.py", cwd=app.parent) == "6"
    (app / "main.py").write_text("import os\nos.chdir('..')\n" + COUNT)
    assert run(python, "main.py", cwd=app) == "9"
    assert (app / "perdure-state/journal.bin").stat().st_size == 256 * 1024
    assert (app / "perdure-state/.gitignore").read_text() == "*\n"
    assert os.listdir(app.parent) == [app.name]


def test_without_a_script_state_lives_in_the_working_folder(python, app):
    assert run(python, "-c", COUNT, cwd=app) == "3"
    assert run(python, "main.py", cwd=app) == "6"


def test_a_launcher_or_a_module_keeps_no_state_beside_itself(app, tmp_path):
    (app / "launcher").write_text(COUNT)
    assert run(sys.executable, app / "launcher", cwd=tmp_path) == "3"
    assert run(sys.executable, "-m", f"{app.name}.main", cwd=tmp_path) == "6"
    assert not (app / "perdure-state").exists()


def test_every_interpreter_continues_the_same_journal(app):
    for turn, python in enumerate([*PYTHONS.values(), sys.executable], 1):
        assert run(python, "main.py", cwd=app) == str(3 * turn)


def test_a_second_process_is_refused_until_the_first_dies(python, app):
    (app / "waits.py").write_text(COUNT + "sys.stdout.flush()\nsys.stdin.read(1)\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [python, "waits.py"], cwd=app, env=ENVIRONMENT, **pipes
    ) as first:
        assert first.stdout.readline().strip() == b"3"
        for second in PYTHONS.values():
            assert "is in use by a running app" in run(second, "main.py", cwd=app)
        first.kill()
    assert run(python, "main.py", cwd=app) == "6"


def test_boot_can_be_called_again_with_or_without_a_shutdown(python, app):
    program = IMPORTS + (
        "system = perdure.boot()\n"
        "print(add(system, 1))\n"
        "system.shutdown()\n"
        "print(add(perdure.boot(), 1))\n"
        "print(add(perdure.boot(), 1))\n"
    )
    assert run(python, "-c", program, cwd=app).split() == ["1", "2", "3"]


def test_a_boot_that_fails_leaves_the_file_untouched_and_unlocked(python, app):
    journal = app / "perdure-state/journal.bin"
    journal.parent.mkdir()
    journal.write_bytes(b"not a journal..." * 4096)
    program = IMPORTS + (
        "for _ in range(2):\n"
        "    try: perdure.boot()\n"
        "    except Exception as error: print(type(error).__name__, error)\n"
    )
    first, second = run(python, "-c", program, cwd=app).splitlines()
    assert first == second and first.startswith("JournalError")
    assert journal.read_bytes() == b"not a journal..." * 4096


def test_the_size_is_checked_and_counts_only_for_a_new_journal(app):
    def boot(kib):
        program = IMPORTS + f"perdure.boot(journal_kib={kib!r})"
        return run(sys.executable, "-c", program, cwd=app)

    for bad in (60, 4000, 65, "256"):
        assert "must be a multiple of 4 from 64 to 3996" in boot(bad)
    assert boot(64) == ""
    assert "keeps its 64 KiB" in boot(3996)
    assert (app / "perdure-state/journal.bin").stat().st_size == 64 * 1024


def test_stand_ins_for_a_boards_modules_do_not_make_a_laptop_a_board(python, app):
    program = "import sys\nsys.modules['rp2'] = sys.modules['esp32'] = sys\n" + COUNT
    assert run(python, "-c", program, cwd=app) == "3"


def test_windows_locks_through_msvcrt(tmp_path, monkeypatch):
    from perdure.flash.regions import FileRegion
    from perdure.persistence import JournalError

    class Msvcrt:
        LK_NBLCK = 2
        calls = []

        @classmethod
        def locking(cls, descriptor, mode, length):
            cls.calls.append((mode, length))
            raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setitem(sys.modules, "msvcrt", Msvcrt)
        with pytest.raises(JournalError, match="is in use"):
            FileRegion(str(tmp_path / "journal.bin"))
    assert Msvcrt.calls == [(2, 1)]


def test_every_write_is_fsynced_before_it_is_acknowledged(tmp_path, monkeypatch):
    from perdure.flash import FlashStore
    from perdure.flash.regions import FileRegion
    from perdure.persistence import PersistentRepr

    path = tmp_path / "journal.bin"
    region = FileRegion(str(path), 16)
    journal = FlashStore(region).journal
    synced = []
    call = "fdatasync" if hasattr(os, "fdatasync") else "fsync"
    monkeypatch.setattr(os, call, lambda _: synced.append(path.read_bytes()))
    written = journal.write_messages([PersistentRepr("meter", 1, "kept for good")])
    while written.poll() is not None:
        pass
    region.close()
    assert b"kept for good" in synced[-1]


FIELD_APP = """
import perdure
from perdure.device import WifiConnected, current_settings, deep_sleep, timestamp_ms

class Logger(perdure.Actor):
    def pre_start(self):
        self.system.event_stream.subscribe(self.ref, WifiConnected)

    def receive(self, event):
        print(name, event.address, timestamp_ms(self.system) > 1_735_689_600_000)
        deep_sleep(self.system, 3_600_000)
        raise ValueError(current_settings().secrets["token"])

name = current_settings().node_name
system = perdure.boot()
system.spawn(Logger, "logger")
system.run_forever()
"""


def test_a_boards_app_runs_unchanged_with_the_settings_beside_it(python, app):
    (app / "main.py").write_text(FIELD_APP)
    (app / "perdure.json").write_bytes(
        '\ufeff{"node_name": "Küche", "journal_kib": 64,\r\n"watchdog_ms": 60000, '
        '"board": "pico_w", "wifi": {"ssid": "farm"}}'.encode()
    )
    (app / "perdure.secrets.json").write_text('{"app": {"token": "t0ken"}}')
    printed = run(python, app / "main.py", cwd=app.parent)
    assert "Küche 127.0.0.1 True" in printed
    assert "ValueError: ***" in printed and "t0ken" not in printed
    assert printed.endswith("there is no deep sleep here, so the app ends")
    assert (app / "perdure-state/journal.bin").stat().st_size == 64 * 1024
    crash = json.loads((app / "perdure-state/perdure-crashes.jsonl").read_text())
    assert crash["what"] == "/user/logger failed"
    assert crash["traceback"].endswith("ValueError: ***")


def test_an_app_without_settings_loads_nothing_optional(python, app):
    program = COUNT + "print(*[name for name in sys.modules if '.device.' in name])"
    loaded = {
        name.split(".")[-1] for name in run(python, "-c", program, cwd=app).split()
    }
    set_up = {"node_names", "storage", "ports"}
    # `crashes` stays loaded, as the heap may be too full to load it after a crash.
    always = {
        "3",
        *"startup settings sections local_flash errors clock crashes".split(),
    }
    assert loaded <= always | (set_up if python == sys.executable else set())


def test_kinds_without_a_cluster_are_refused_before_anything_is_made(app):
    for call in "boot(kinds={'valve': object})", "boot(None, {'valve': str})":
        printed = run(sys.executable, "-c", IMPORTS + "perdure." + call, cwd=app)
        assert printed.endswith(f'there is no "cluster" in {app}/perdure.json')
    assert os.listdir(app) == ["main.py"]


def test_a_laptop_reports_a_livelock_once_and_runs_on(app):
    (app / "perdure.json").write_text('{"watchdog_ms": 5000, "journal_kib": 64}')
    program = IMPORTS + (
        "class Spinner(perdure.Actor):\n"
        "    def receive(self, left):\n"
        "        ticks[0] += 100\n"
        "        self.ref.tell(left - 1) if left else print('done')\n"
        "system = perdure.boot()\n"
        "ticks = [system.toolbox.ticks_ms()]\n"
        "system.toolbox.ticks_ms = lambda: ticks[0]\n"
        "system.spawn(Spinner, 'spinner').tell(300)\n"
        "system.run_until_idle()\n"
    )
    assert run(sys.executable, "-c", program, cwd=app).splitlines() == [
        "done",
        "perdure: no progress for 5000 ms; busy: /user/spinner",
    ]
