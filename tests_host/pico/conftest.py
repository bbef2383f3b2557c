"""Fixtures for tests on real RP2040 firmware, which `make test-pico` builds first."""

import fcntl
import json
import shutil

import pytest

from dev.bench.places import frozen_for
from dev.loopback import FARM, write_app
from support.board_scripts import ROOT
from support.fleets import KEY
from support.journal_samples import perdure


@pytest.fixture
def stock():
    return ROOT / "build/micropython-pico.uf2"


@pytest.fixture
def frozen():
    return ROOT / "build/perdure-pico.uf2"


@pytest.fixture
def frozen_for_a_member(tmp_path):
    """For the farm with MQTT too. The usual firmware has no room for the cluster."""
    app = write_app(tmp_path / "both", FARM, "north", KEY, {"name": "farm", "uart": 1})
    settings = json.loads((app / "perdure.json").read_text())
    settings["mqtt"] = {"broker": "mqtt://127.0.0.1"}
    (app / "perdure.json").write_text(json.dumps(settings))
    with (ROOT / "build/member.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return frozen_for(app, "member")


def copy_example(name, tmp_path):
    """With the smallest journal, since each block costs the emulator a second."""
    folder = shutil.copytree(ROOT / "firmware/examples" / name, tmp_path / "meter")
    (folder / "perdure.json").write_text('{"board": "pico", "journal_kib": 64}')
    return folder


@pytest.fixture
def meter(tmp_path):
    return copy_example("actor_meter", tmp_path)


@pytest.fixture
def water_meter(tmp_path):
    return copy_example("water_meter", tmp_path)


@pytest.fixture
def image_of(tmp_path, capsys):
    def make(app, firmware, *options):
        image = tmp_path / "image.uf2"
        options += "--firmware", firmware, "-o", image
        made = perdure(capsys, "image", app, *options)
        assert made.status == 0, made.err
        return image

    return make


@pytest.fixture
def report(record_property):
    """Adds a figure to those that end the run."""
    return lambda text: record_property("figure", text)


def pytest_terminal_summary(terminalreporter):
    for result in terminalreporter.stats.get("passed", []):
        for name, text in result.user_properties:
            if name == "figure":
                terminalreporter.write_line(text)
