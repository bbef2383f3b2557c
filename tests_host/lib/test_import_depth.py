"""Imports nest on the stack, and an app's own modules need their share of it."""

import os
import subprocess

import pytest

from support.board_scripts import ROOT

NESTED_APP_MODULES = 3


@pytest.mark.parametrize(
    "package, name",
    [
        ("perdure", "ActorSystem"),
        ("perdure", "OneForOne"),
        ("perdure.device", "DutyCycle"),
        ("perdure.device", "deep_sleep"),
        ("perdure.device", "InterruptCounter"),
        ("perdure.homeassistant", "Device"),
        ("perdure.mqtt", "MqttMessage"),
        ("perdure.persistence", "PersistentActor"),
        ("perdure.store", "Store"),
        ("perdure.remote", "RemoteExtensionId"),
    ],
)
def test_a_module_three_imports_below_main_can_be_the_first_to_import(
    package, name, micropython32, tmp_path
):
    for level in range(NESTED_APP_MODULES):
        (tmp_path / f"level{level}.py").write_text(f"import level{level + 1}")
    innermost = tmp_path / f"level{NESTED_APP_MODULES}.py"
    innermost.write_text(f"from {package} import {name}")
    done = subprocess.run(
        [micropython32.path, tmp_path / "level0.py"],
        env={**os.environ, "MICROPYPATH": f":.frozen:{ROOT / 'lib'}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
