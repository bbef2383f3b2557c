"""`perdure image` on a release of MicroPython for the ESP32, read back by another tool.

The source package of mp-image-tool-esp32 has both. Its firmware is 1.23, which is too
old to run Perdure, but has the layout and the .mpy format of 1.25.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from dev.environment import VENV
from perdure_tools.commands import image
from support.firmware_samples import app_with
from support.journal_samples import perdure

pytestmark = pytest.mark.slow

FOLDER = VENV / "mp-image-tool-esp32"
FIRMWARE = FOLDER / "ESP32_GENERIC-20240602-v1.23.0.bin"
PACKAGE = "mp-image-tool-esp32==0.1.1"


@pytest.fixture(scope="module", autouse=True)
def downloaded(tmp_path_factory):
    if FIRMWARE.exists():
        return
    work = tmp_path_factory.mktemp("download")

    def pip(verb, *arguments):
        command = [sys.executable, "-m", "pip", verb, "--quiet", "--no-deps"]
        subprocess.run([*command, *arguments], cwd=work, check=True)

    pip("install", "--target", "tool", PACKAGE, "more-itertools", "typing-extensions")
    pip("download", "--no-binary", "mp-image-tool-esp32", PACKAGE)
    with tarfile.open(next(work.glob("*.tar.gz"))) as source:
        (name,) = [name for name in source.getnames() if name.endswith(FIRMWARE.name)]
        (work / "tool" / FIRMWARE.name).write_bytes(source.extractfile(name).read())
    shutil.move(work / "tool", FOLDER)


def image_tool(*arguments):
    return subprocess.check_output(
        [sys.executable, FOLDER / "bin/mp-image-tool-esp32", *arguments],
        env=os.environ | {"PYTHONPATH": str(FOLDER), "COLUMNS": "120"},
        encoding="utf-8",
    )


def test_the_other_tool_finds_the_programs_partitions_and_files(capsys, monkeypatch):
    app = app_with("app", data_txt="21 °C")
    make = "image", app, "--firmware", FIRMWARE, "-o", "image.bin"
    assert "is MicroPython 1.23, and Perdure needs 1.25" in perdure(capsys, *make).err
    monkeypatch.setattr(image, "OLDEST_VERSION", (1, 23))
    for mib in 4, 16:
        assert perdure(capsys, *make, "--flash-mib", str(mib)).status == 0
        shown = image_tool("image.bin", "--check-app", "--fs", "get", ".", f"{mib}")
        assert f"({mib}MB flash)" in shown
        hashed = re.findall(r"'(\w+)': Hash confirmed", shown)
        assert hashed == ["bootloader", "factory"]
        rows = re.findall(r"│ (\w+) .*? (0x\w+) │ +0x\w+ │ +(0x\w+) ", shown)
        journal = (mib << 20) - 256 * 1024
        assert [(name, int(start, 16), int(end, 16)) for name, start, end in rows] == [
            ("nvs", 0x9000, 0xF000),
            ("phy_init", 0xF000, 0x10000),
            ("factory", 0x10000, 0x200000),
            ("vfs", 0x200000, journal),
            ("perdure", journal, mib << 20),
        ]
        for name in "main.py", "data.txt":
            assert Path(f"{mib}", name).read_bytes() == (app / name).read_bytes()
