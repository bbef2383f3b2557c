"""Real crashes of a deployed app, as each tool shows them, on this laptop or another."""

import re

import pytest

from perdure_tools.deploy import cache
from support.board_scripts import ROOT
from support.deploy_samples import all_files_on, write_app
from support.journal_samples import perdure

APP = """
import perdure
class Greedy(perdure.Actor):
    def receive(self, message):
        self.spawn(Greedy, "a", bytearray(1 << 24)) if message else self.spawn(Greedy, "/")
system = perdure.boot()
greedy = system.spawn(Greedy, "greedy")
greedy.tell(0)
greedy.tell(1)
system.run_for(100)
print("survived")
"""
CELL = (ROOT / "lib/perdure/actor/cell.py").read_text("utf-8")
LINE = CELL[: CELL.index('raise ValueError("cannot spawn')].count("\n") + 1
FRAME = f'File "perdure/actor/cell.py", line {LINE}, in Cell.spawn'


@pytest.fixture
def another_laptop(monkeypatch, tmp_path_factory):
    """Calling it empties the cache of maps, as far as the tools can tell."""
    cached = cache.cached
    return lambda: monkeypatch.setattr(
        cache, "cached", lambda name: None if name.endswith(".map") else cached(name)
    )


def test_every_tool_shows_the_real_place_also_elsewhere_and_after_later_deploys(
    plug_in, tmp_path, capsys, another_laptop
):
    board, app = plug_in(), write_app(tmp_path / "app", {"main.py": APP})
    another_laptop()
    deploy = "deploy", app, "--port", board.port
    assert perdure(capsys, *deploy, "--no-follow").status == 0
    board.wait_for(re.escape(FRAME))
    board.wait_for("survived")

    bare = board.mpremote("run", app / "main.py")
    assert re.search(rf'File "perdure@\w+", line {LINE}, in ', bare)
    assert re.search(
        r"/user/greedy failed\n.*\n.*perdure@\w+\", line \d+, in actor/dispatcher.py\n"
        r".*line 5, in receive\nMemoryError: memory allocation failed",
        bare,
    )
    (tmp_path / "log").write_text(bare)
    assert (
        FRAME in perdure(capsys, "decode", tmp_path / "log", "--port", board.port).out
    )
    assert FRAME in perdure(capsys, "inspect", board.flash_path).out

    for later in "import perdure; perdure.PENDING", "import perdure; perdure.Future":
        write_app(app, {"main.py": later})
        assert perdure(capsys, *deploy, "--no-follow").status == 0
    packing = re.search(r"perdure@\w+", bare)[0].encode()
    assert packing not in all_files_on(board)["lib/perdure/messages.txt"]
    for source in board.port, board.flash_path:
        shown = perdure(capsys, "inspect", source).out
        assert FRAME in shown and "perdure@" not in shown
    assert "cannot spawn '/'" in perdure(capsys, "doctor", "--port", board.port).out
    shown = perdure(capsys, "decode", tmp_path / "log", "--port", board.port)
    assert shown.status == 1 and "of another deploy" in shown.err


def test_the_log_that_deploy_follows_is_decoded(
    plug_in, tmp_path, capsys, another_laptop
):
    another_laptop()
    app = write_app(
        tmp_path / "app", {"main.py": "import perdure.codec as c\nc.encode(c.encode)"}
    )
    shown = perdure(capsys, "deploy", app, "--port", plug_in().port, "--seconds", "2")
    assert re.search(r'File "perdure/codec.py", line \d+, in encode\n', shown.out)


def test_doctor_fails_for_a_setting_that_the_app_was_not_packed_for(
    plug_in, tmp_path, capsys
):
    board, app = plug_in(), write_app(tmp_path / "app", {"main.py": APP})
    perdure(capsys, "deploy", app, "--port", board.port, "--no-follow")
    (tmp_path / "perdure.json").write_text('{"watchdog_ms": 8000}')
    board.mpremote("cp", tmp_path / "perdure.json", ":")
    shown = perdure(capsys, "doctor", "--port", board.port)
    assert shown.status == 1 and 'settings have "watchdog_ms"' in shown.err
