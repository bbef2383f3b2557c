"""The fixtures as a user meets them: in a folder with no conftest.py."""

import subprocess
import sys

APP = """
from perdure.persistence import JournalError, PersistentActor

class Meter(PersistentActor):
    persistence_id = "meter"
    litres = 0

    def receive_recover(self, event):
        self.litres += event

    def receive_command(self, command):
        if command == "read":
            self.reply(self.litres)
        else:
            self.persist(command, self.receive_recover)

def test_reboot(flash_rig):
    meter = flash_rig.spawn(Meter)
    meter.tell(3)
    assert flash_rig.ask(meter, "read") == 3 and flash_rig.flash.programs
    flash_rig.reboot()
    assert flash_rig.ask(flash_rig.spawn(Meter), "read") == 3

def test_the_fixtures_share_one_system(rig, system, probe):
    rig.journal.delay("write_messages", 9000)
    meter = system.spawn(Meter)
    meter.tell(2)
    meter.tell("read", probe.ref)
    probe.expect()
    system.run_for(9000)
    probe.expect(2)

def test_unlucky(system):
    raise AssertionError("drew " + system.toolbox.random_bytes(4).hex())
"""


def pytest_in(folder, *options):
    command = [sys.executable, "-m", "pytest", "--tb=short", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def drawn(output):
    return output.partition("AssertionError: drew ")[2][:8]


def test_the_fixtures_work_and_a_failure_prints_the_seed_that_repeats_it(tmp_path):
    (tmp_path / "test_app.py").write_text(APP)
    first = pytest_in(tmp_path, "--perdure-seed=41")
    assert "1 failed, 2 passed" in first
    assert "Repeat this run with --perdure-seed=41" in first
    assert drawn(pytest_in(tmp_path, "--perdure-seed=41")) == drawn(first) != ""
    assert drawn(pytest_in(tmp_path)) not in ("", drawn(first))


STORE_TESTS = """
import perdure
from perdure.testkit import sweep_power_cuts
from perdure import open_store

at_import = open_store().counter("litres")

def count():
    return perdure.open_store().counter("litres").add(1)

def test_without_a_fixture():
    assert (count(), count(), at_import.add(5)) == (1, 2, 5)

def test_with_the_fixtures(rig, store):
    assert count() == store.counter("litres").value == 1
    rig.reboot()
    assert count() == 2

def test_in_a_sweep():
    def check(rig, acknowledged):
        assert len(acknowledged) <= rig.store.counter("litres").value <= 1
    assert sweep_power_cuts(lambda rig, done: done.append(count()), check, seed=1)

def test_in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert count() == 1 and (tmp_path / "perdure-state").is_dir()
"""


BOARD_TEST = """
def test_a_broken_app(board, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "main.py").write_text("1 / 0")
    board.deploy(tmp_path / "app")
    board.advance(0)
    assert board.read_pin(16)
"""


def test_a_failure_shows_what_the_board_printed(tmp_path):
    (tmp_path / "test_app.py").write_text(BOARD_TEST)
    assert "ZeroDivisionError" in pytest_in(tmp_path).split("last unread lines")[1]


def test_open_store_leaves_the_projects_own_journal_alone(tmp_path):
    (tmp_path / "test_app.py").write_text(STORE_TESTS)
    assert "4 passed" in pytest_in(tmp_path)
    assert not (tmp_path / "perdure-state").exists()
