"""The journal's tools on a virtual board that holds values."""

import json
import sys
import time
from datetime import datetime

import pytest

from perdure_tools.journal.survey import survey
from support.deploy_samples import write_app
from support.journal_samples import perdure
from support.value_samples import MORNING_MS, Board, export, rows_of

MAIN = """
import perdure
store = perdure.open_store()
store.log("soil").append({"moisture": 512})
print("total", store.counter("litres").add(3))
"""
ON_JETSTREAM = {"nats": {"servers": ["nats://127.0.0.1:1"], "journal": "jetstream"}}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_app_with_only_a_store_is_read_repaired_and_restored(
    plug_in, capsys, tmp_path
):
    board, began = plug_in(journal=None), time.time()
    app = write_app(tmp_path / "app", {"main.py": MAIN})
    assert (
        perdure(capsys, "deploy", app, "--port", board.port, "--no-follow").status == 0
    )
    board.wait_for("total 3")
    shown = perdure(capsys, "doctor", "--port", board.port)
    assert shown.status == 0 and "Values         litres (counter): 3\n" in shown.out
    board.wait_for("total 6")
    done = export(capsys, board.port, "--id", "litres", "--no-restart")
    _, *rows = rows_of(done.out)
    assert [row[::2] for row in rows] == [["1", "3"], ["2", "6"]]
    assert began - 1 < datetime.fromisoformat(rows[0][1]).timestamp() < time.time()
    perdure(capsys, "repair", board.port, "small", "--kib", 64, "--no-restart")
    assert perdure(capsys, "restore", "small", board.port, "--replace").status == 0
    board.wait_for("total 9")


def test_a_board_with_its_actors_on_jetstream_has_only_values_to_read(plug_in, capsys):
    board = plug_in({"perdure.json": json.dumps(ON_JETSTREAM)}, journal=None)
    assert "keep theirs on JetStream" in export(capsys, board.port).err
    backup = Board(time_ms=MORNING_MS).log("soil", [512]).save()
    assert perdure(capsys, "restore", backup, board.port).status == 0
    shown = perdure(capsys, "doctor", "--port", board.port)
    assert shown.status == 0 and "soil (log): 512\n" in shown.out
    assert "on JetStream; values stay on the flash" in shown.out


def test_a_restore_onto_another_board_ends_the_era_of_its_undated_entries(
    plug_in, capsys, tmp_path
):
    board = plug_in(journal=None)
    perdure(capsys, "restore", Board().log("soil", [1]).save(), board.port)
    perdure(capsys, "backup", board.port, "back")
    clock = survey((tmp_path / "back").read_bytes()).history("$clock")
    assert (len(clock.events), clock.highest) == (1, 2)


@pytest.mark.parametrize("command", [["export"], ["inspect"], ["backup", "copy"]])
def test_progress_goes_to_a_terminal_and_not_into_the_data(
    plug_in, capsys, monkeypatch, command
):
    image = Board(time_ms=MORNING_MS).log("soil", [512]).flash.image()
    port = plug_in(journal=image).port
    for name in "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    done = perdure(capsys, command[0], port, *command[1:])
    assert "Reading the journal" in done.err and "100%" in done.err
    assert done.status == 0 and "Reading" not in done.out and "\x1b" not in done.out
