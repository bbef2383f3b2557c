"""Settings files as Windows saves them, on the virtual board and under `perdure run`."""

import codecs
import subprocess
import sys

import pytest

from support.deploy_samples import all_files_on, assert_refused, write_app
from support.journal_samples import perdure

SETTINGS = '{\r\n"node_name": "Küche \\ud83c\\udf27"\r\n}'
APP = {
    "main.py": "from perdure.device import current_settings\n"
    "print('name', current_settings().node_name.encode().hex())",
    "perdure.json": SETTINGS.encode("utf-16"),
}
NAME = "name " + "Küche 🌧".encode().hex()


def test_a_board_reads_what_deploy_made_of_a_utf16_file(plug_in, tmp_path, capsys):
    board, app = plug_in({}, journal=None), write_app(tmp_path / "app", APP)
    done = perdure(capsys, "deploy", app, "--port", board.port, "--no-follow")
    assert done.status == 0
    board.wait_for(NAME)
    assert (
        all_files_on(board)["perdure.json"].decode()
        == '{\r\n"node_name": "Küche 🌧"\r\n}'
    )


def test_python_and_perdure_run_read_a_utf16_file(tmp_path):
    write_app(tmp_path, APP)
    for arguments in ["main.py"], ["-m", "perdure_tools", "run"]:
        printed = subprocess.check_output([sys.executable, *arguments], cwd=tmp_path)
        assert printed.decode().strip() == NAME


@pytest.mark.parametrize(
    "data, reason",
    [
        (APP["perdure.json"], "/perdure.json is not UTF-8"),
        (SETTINGS.encode(), "has an emoji written as \\u escapes"),
        (codecs.BOM_UTF8 + b'{\n"board": "a",\n}', "line 2: JSON allows no comma"),
    ],
    ids=["UTF-16", "escaped emoji", "comma"],
)
def test_doctor_explains_a_file_copied_with_mpremote(data, reason, plug_in, capsys):
    board = plug_in({"perdure.json": data})
    assert_refused(perdure(capsys, "doctor", "--port", board.port), reason)
