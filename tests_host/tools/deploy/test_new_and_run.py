"""`perdure new` and `perdure run`, as installed outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from perdure.device import settings
from perdure_tools import cli
from support.board_scripts import ROOT
from support.deploy_samples import write_app
from support.journal_samples import perdure

PERDURE = [sys.executable, "-m", "perdure_tools"]


def call(*command, cwd=None):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=200
    )


def first_count(command, cwd):
    """What an app recovered, and the first count that it stored before being killed."""
    with subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, text=True) as app:
        try:
            lines = (line for line in app.stdout if not line.startswith("--"))
            said = next(lines, "") + next(lines, "")
        finally:
            app.terminate()
        said += app.stdout.read()  # This ends once the app has gone too.
    assert re.fullmatch(r"recovered \d+\n(count \d+\n)+", said), said
    return [int(number) for number in re.findall(r"\d+", said)]


def assert_keeps_its_state(command, cwd):
    first = first_count([*command, "--seconds", "100"], cwd)
    second = first_count([*command, "--seconds", "100"], cwd)
    assert first[:2] == [0, 1]
    assert first[-1] <= second[0] == second[1] - 1


def assert_new_and_run_work(scripts, folder):
    assert call(scripts / "perdure", "new", "my äpp", cwd=folder).returncode == 0
    assert_keeps_its_state([scripts / "perdure", "run", "my äpp"], folder)
    tested = call(scripts / "python", "-m", "pytest", cwd=folder / "my äpp")
    assert "1 passed" in tested.stdout


def test_new_and_run_work_from_a_wheel(installed, tmp_path):
    assert_new_and_run_work(installed, tmp_path)


def test_new_and_run_work_from_a_git_url(tmp_path):
    # A repository of the files as they are now, which need not have been committed.
    repository = tmp_path / "repository"
    litter = shutil.ignore_patterns("__pycache__")
    for name in ("lib", "tools", "boards", "firmware"):
        shutil.copytree(ROOT / name, repository / name, ignore=litter)
    for path in ROOT.iterdir():
        if path.is_file() and path.name != ".git":
            shutil.copy(path, repository)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        assert call("git", *author, *step, cwd=repository).returncode == 0

    folder = tmp_path / "venv"
    venv.create(folder, symlinks=sys.platform != "win32")
    paths = sysconfig.get_paths("venv", {"base": folder, "platbase": folder})
    # The dependencies are borrowed, so that no registry is needed.
    Path(paths["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    options = (
        "--no-deps --no-index --no-build-isolation --ignore-installed --no-compile"
    )
    python = Path(paths["scripts"], "python")
    url = "git+" + repository.as_uri()
    done = call(python, "-m", "pip", "install", *options.split(), url)
    assert done.returncode == 0, done.stderr
    found = call(python, "-c", "import perdure; print(perdure.__file__)", cwd=folder)
    assert found.stdout.startswith(paths["purelib"])
    assert_new_and_run_work(python.parent, tmp_path)


def test_the_virtual_board_keeps_an_apps_state_between_runs(
    micropython32, tmp_path, capsys
):
    perdure(capsys, "new", tmp_path)
    assert_keeps_its_state([*PERDURE, "run", "--virtual"], tmp_path)


def test_a_virtual_run_says_if_cpython_stands_in(tmp_path, monkeypatch):
    monkeypatch.setenv("MICROPYTHON", "none")
    monkeypatch.delenv("PERDURE_STRICT", raising=False)
    write_app(tmp_path, {"main.py": "pass"})
    assert "perdure setup" in call(*PERDURE, "run", tmp_path, "--virtual").stdout


@pytest.mark.parametrize("installed_too", [True, False])
def test_new_says_if_pytest_is_missing(installed_too, tmp_path, capsys, monkeypatch):
    if not installed_too:
        monkeypatch.setitem(sys.modules, "pytest", None)
    assert cli.main(["new", str(tmp_path)]) == 0
    assert ("pip install pytest" in capsys.readouterr().out) != installed_too


@pytest.mark.parametrize("where", [[], ["--virtual"]], ids=["laptop", "virtual"])
def test_a_run_ends_in_time_and_fails_if_the_app_does(where, tmp_path):
    def run(main, seconds):
        write_app(tmp_path, {"main.py": main, "lib/part.py": "def fail(): 1 / 0"})
        return call(*PERDURE, "run", tmp_path, "--seconds", seconds, *where)

    endless = run("import time\nwhile True: time.sleep(1)", "0.2")
    assert (endless.returncode, endless.stderr) == (0, "")
    crashed = run("import part\npart.fail()", "100")
    assert crashed.returncode == 1
    shown = crashed.stdout + crashed.stderr
    assert "ZeroDivisionError" in shown and "launcher" not in shown


def test_a_misspelt_key_stops_a_run_with_one_line(tmp_path, capsys):
    write_app(tmp_path, {"main.py": "", "perdure.json": '{"nodename": "a"}'})
    refused = perdure(capsys, "run", tmp_path)
    assert refused.status == 1 and refused.err.endswith('did you mean "node_name"?\n')


@pytest.mark.parametrize("ignored", ["", "*.flash"])
def test_a_virtual_board_warns_if_git_would_take_its_flash(ignored, tmp_path):
    call("git", "init", cwd=write_app(tmp_path, {".gitignore": ignored}))
    done = subprocess.run(
        [*PERDURE, "board"],
        cwd=tmp_path,
        input=b"quit\n",
        capture_output=True,
        timeout=200,
    )
    assert done.returncode == 0
    assert (b"git does not ignore board.flash" in done.stderr) == (not ignored)


def test_new_keeps_secrets_and_state_out_of_git_and_overwrites_nothing(
    tmp_path, capsys
):
    folder = write_app(tmp_path / ("ö" * 40), {".gitignore": "mine"})
    assert perdure(capsys, "new", folder).status == 0
    assert settings.load(folder / "perdure.json").node_name == "ö" * 23 + "-{chip_id}"
    ignored = ["mine", "perdure.secrets.json", "perdure-state/journal.bin"]
    ignored += ["board.flash", "board.flash.files/a", "a.uf2", "image.bin", "a.journal"]
    call("git", "init", cwd=folder)
    assert call("git", "check-ignore", *ignored, cwd=folder).stdout.split() == ignored
    write_app(folder, {"main.py": "edited"})
    assert "is not empty" in perdure(capsys, "new", folder).err
    assert "is a file" in perdure(capsys, "new", folder / "main.py").err
    assert (folder / "main.py").read_text() == "edited"
