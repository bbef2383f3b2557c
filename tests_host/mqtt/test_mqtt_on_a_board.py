"""What a board is sent for MQTT, and what it says if that is missing."""

import os
import shutil
import subprocess

from perdure_tools.deploy.app import read_app
from perdure_tools.deploy.bundle import bundle
from support.board_scripts import ROOT

MAIN = "import perdure\nperdure.boot()\n"
SETTINGS = '{"node_name": "a", "mqtt": {"broker": "mqtt://127.0.0.1"}}'


def test_deploy_sends_the_bridge_only_if_the_settings_name_a_broker(tmp_path):
    (tmp_path / "main.py").write_text(MAIN)
    assert not any("/mqtt/" in name for name in bundle(read_app(tmp_path), None))
    (tmp_path / "perdure.json").write_text(SETTINGS)
    assert "lib/perdure/mqtt/session.py" in bundle(read_app(tmp_path), None)


def test_a_board_without_the_package_says_which_to_install(micropython32, tmp_path):
    leave_out = shutil.ignore_patterns("mqtt", "__pycache__", "cluster", "testkit")
    shutil.copytree(ROOT / "lib/perdure", tmp_path / "perdure", ignore=leave_out)
    (tmp_path / "main.py").write_text(MAIN)
    (tmp_path / "perdure.json").write_text(SETTINGS)
    done = subprocess.run(
        [micropython32.path, "main.py"],
        cwd=tmp_path,
        env={**os.environ, "MICROPYPATH": ".frozen"},
        capture_output=True,
        text=True,
    )
    assert (done.stdout + done.stderr).endswith("install` package-mqtt.json.\n")
