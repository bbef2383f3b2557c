"""`perdure keygen`, and what keeps the private key out of git and off the boards."""

import json
import os
import shutil
import subprocess

import pytest

from perdure_tools.deploy.app import read_app
from perdure_tools.deploy.provenance import version_of
from perdure_tools.errors import CommandError
from perdure_tools.keys import keys_in, own_key
from support.deploy_samples import assert_refused, write_app
from support.journal_samples import perdure

SETTINGS = '{\n    "mqtt": {"broker": "mqtt://127.0.0.1"},\n    "app": {"a": "é"}\n}\n'


@pytest.fixture
def app(tmp_path):
    files = {"main.py": "import perdure\nperdure.boot()", "perdure.json": SETTINGS}
    return write_app(tmp_path / "app", files)


def test_the_public_half_joins_the_settings_and_git_takes_no_key(app, capsys):
    subprocess.run(["git", "init", "-q", app], check=True)
    (app / ".gitignore").write_text("no line end")
    assert perdure(capsys, "keygen", app).status == 0
    (key,) = keys_in(app)
    added = f',\n    "management": {{"public_key": "{key.public}"}}\n}}\n'
    assert (app / "perdure.json").read_text("utf-8") == SETTINGS[:-3] + added
    status = ["git", "status", "--porcelain"]
    untracked = subprocess.check_output(status, cwd=app, text=True).split()[1::2]
    assert untracked == [".gitignore", "main.py", "perdure.json"]
    assert os.name == "nt" or key.path_in(app).stat().st_mode & 0o77 == 0
    read = read_app(app)
    assert set(read.files) == {"main.py", "perdure.json"} and read.warnings() == []
    assert read.settings.watchdog_ms == 60_000


@pytest.mark.parametrize(
    "saved",
    [
        None,
        b"{}",
        SETTINGS.replace("\n", "\r\n").encode("utf-8-sig"),
        SETTINGS.encode("utf-16"),
    ],
    ids=["no file", "empty", "Notepad", "PowerShell"],
)
def test_the_settings_may_be_saved_in_any_way(app, capsys, saved):
    (app / "perdure.json").unlink()
    if saved:
        (app / "perdure.json").write_bytes(saved)
    assert perdure(capsys, "keygen", app).status == 0
    document = json.loads((app / "perdure.json").read_bytes())
    assert document.pop("management") == {"public_key": keys_in(app)[0].public}
    assert document == json.loads(saved or "{}")


def test_a_key_is_replaced_only_when_asked_and_the_old_one_stays(app, capsys):
    perdure(capsys, "keygen", app)
    (old,) = keys_in(app)
    assert_refused(perdure(capsys, "keygen", app), "the app has a key already")
    assert perdure(capsys, "keygen", app, "--replace").status == 0
    new = own_key(app, read_app(app).settings)
    assert {key.id for key in keys_in(app)} == {old.id, new.id} != {old.id}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_that_went_through_windows_is_the_same(app, capsys, encoding):
    perdure(capsys, "keygen", app)
    (key,) = keys_in(app)
    path = key.path_in(app)
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert keys_in(app)[0].fleet_secret == key.fleet_secret
    path.write_text("no key")
    with pytest.raises(CommandError, match="is not a key as `perdure keygen` makes it"):
        keys_in(app)


def test_a_copy_of_the_key_is_never_sent_and_its_lack_is_a_warning(app, capsys):
    perdure(capsys, "keygen", app)
    path = keys_in(app)[0].path_in(app)
    shutil.copy(path, app / "copy.txt")
    with pytest.raises(CommandError, match="copy.txt holds the app's private key"):
        read_app(app)
    (app / "copy.txt").unlink()
    path.unlink()
    assert "the private key is not in this folder" in read_app(app).warnings()[0]


def test_an_app_that_never_boots_is_told_that_nothing_will_answer(app, capsys):
    perdure(capsys, "keygen", app)
    (app / "main.py").write_text("import perdure\nperdure.open_store()")
    (warning,) = read_app(app).warnings()
    assert "does nothing unless the app calls perdure.boot()" in warning


def test_a_version_goes_by_the_code_and_settings_but_no_name_or_secret():
    files = {"main.py": b"1\n", "perdure.json": b'{"journal_kib": 64}'}
    named = {"perdure.json": b'{"node_name": "a",\n "journal_kib": 64}'}
    same = [files | named, files | {"perdure.secrets.json": b"{}"}]
    same.append(files | {"main.py": b"1\r\n"})
    other = [files | {"main.py": b"2"}, files | {"perdure.json": b"{}"}]
    assert {version_of(each) for each in same} == {version_of(files)}
    assert len({version_of(each) for each in [files, *other]}) == 3


def test_to_needs_an_app_with_management(app, capsys, tmp_path):
    outcome = perdure(capsys, "logs", "--to", "north", "--app", app)
    assert_refused(outcome, 'has no "management". Run `perdure keygen`')
    outcome = perdure(capsys, "doctor", "--to", "north", "--app", tmp_path)
    assert_refused(outcome, "--to needs the app's folder")
    assert_refused(perdure(capsys, "logs"), "name a board with --to")
