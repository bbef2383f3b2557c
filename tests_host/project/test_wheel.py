import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata

import perdure
from support.board_scripts import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

USERS_TESTS = """
import sys

def test_the_plugin_has_loaded_none_of_the_library():
    assert "perdure_tools.pytest_plugin" in sys.modules
    assert "perdure" not in sys.modules

def test_events_outlive_a_reboot(flash_rig):
    from perdure.persistence import PersistentActor

    class Diary(PersistentActor):
        persistence_id = "diary"
        def receive_recover(self, event): pass
        def receive_command(self, command): self.persist(command, self.receive_recover)

    flash_rig.spawn(Diary).tell("rain")
    flash_rig.system.run_until_idle()
    flash_rig.reboot()
    assert flash_rig.events("diary") == ["rain"]

def test_the_probe_is_in_the_system(system, probe, rig):
    assert system is rig.system and probe.ref.tell("hello")

def test_a_failure_names_its_seed(rig):
    assert False
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    return done.stdout + done.stderr


def files_in(folder, prefix):
    return {
        f"{prefix}/{path.relative_to(ROOT / folder).as_posix()}"
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def test_the_wheel_holds_the_library_the_tools_and_the_boards_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
        described = archive.read(f"perdure-{perdure.__version__}.dist-info/METADATA")
    assert names == (
        files_in("lib/perdure", "perdure")
        | files_in("tools/perdure_tools", "perdure_tools")
        | files_in("boards", "perdure_tools/boards")
    )
    assert {"perdure/py.typed", "perdure_tools/py.typed"} <= names
    assert b"\n# Perdure\n" in described


def test_the_library_runs_outside_the_checkout(installed, tmp_path):
    code = "import perdure; perdure.boot().shutdown(); print(perdure.__file__)"
    printed = run(installed / "python", "-c", code, cwd=tmp_path)
    assert printed.startswith(str(installed.parent))
    assert (tmp_path / "perdure-state/journal.bin").exists()


def test_the_command_runs_outside_the_checkout(installed, tmp_path):
    version = run(installed / "perdure", "--version", cwd=tmp_path)
    assert version == f"perdure {perdure.__version__}\n"


def test_pytest_finds_the_fixtures_with_no_set_up(installed, tmp_path):
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    pytest = [installed / "python", "-m", "pytest", "--perdure-seed=7"]
    printed = run(*pytest, cwd=tmp_path)
    assert "1 failed, 3 passed in" in printed
    assert "FAILED test_mine.py::test_a_failure_names_its_seed" in printed
    assert "Repeat this run with --perdure-seed=7" in printed


def canonical(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_every_package_that_the_tools_import_is_a_declared_dependency():
    extras = sum(PROJECT["optional-dependencies"].values(), [])
    # Only pytest imports the plugin.
    declared = set(map(canonical, [*PROJECT["dependencies"], *extras, "pytest"]))
    imported = set()
    for path in (ROOT / "tools/perdure_tools").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    imported -= {"perdure", "perdure_tools", *sys.stdlib_module_names}
    owners = metadata.packages_distributions()
    # What no package here provides is a board's module, in code that is sent to it.
    needed = {name: set(map(canonical, owners[name])) for name in imported & {*owners}}
    assert "rich" in needed
    assert [name for name in needed if not needed[name] & declared] == []
