from pathlib import Path

from perdure_tools.board import VirtualBoard
from support.board_scripts import boot_into


def test_the_port_outlives_a_process_that_vanishes_under_ctrl_c(tmp_path, monkeypatch):
    def vanished(folder, pattern):
        raise FileNotFoundError(folder)

    with VirtualBoard(tmp_path / "b.flash") as board:
        boot_into(board, "import time\nprint('started')\ntime.sleep(1000)")
        board.wait_for("started")
        monkeypatch.setattr(Path, "glob", vanished)
        assert board.mpremote("eval", "6 * 7") == "42\n"
