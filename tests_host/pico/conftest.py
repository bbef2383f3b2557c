"""Fixtures for tests on real RP2040 firmware, which `make test-pico` builds first."""

import shutil

import pytest

from dev.member_firmware import member_firmware
from support.board_scripts import ROOT
from support.journal_samples import perdure


@pytest.fixture
def stock():
    return ROOT / "build/micropython-pico.uf2"


@pytest.fixture
def frozen():
    return ROOT / "build/perdure-pico.uf2"


@pytest.fixture
def frozen_for_a_member():
    return member_firmware()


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
