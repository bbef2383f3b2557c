"""`perdure firmware` on MicroPython's own Makefiles.

There is no ESP-IDF here, so stand-ins note what the port's Makefile asks of it.
"""

import json
import os
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from dev.firmware import SOURCE, environment
from perdure_tools.errors import CommandError
from perdure_tools.firmware.files import read_firmware
from perdure_tools.firmware.frozen import MARK_MODULE, read_mark
from perdure_tools.firmware.source_tree import find_target
from perdure_tools.link.profiles import board_named, known_boards
from support.deploy_samples import write_app
from support.firmware_samples import esp_firmware
from support.journal_samples import perdure

# Where the official build of MicroPython 1.26.1 ends, by picotool.
STOCK_PICO_W_BYTES = 0xD5998
IDF_PY = f"""#!{sys.executable}
import json, os, sys
os.makedirs(sys.argv[sys.argv.index("-B") + 1], exist_ok=True)
json.dump(sys.argv[1:], open(os.environ["IDF_PATH"] + "/arguments", "w"))
"""
# In place of the Python that runs makeimg.py, whose fifth argument is the result.
MAKEIMG = '#!/bin/sh\ncp "$IDF_PATH/firmware.bin" "$6"\n'
COMPILERS = "xtensa-esp32-elf-gcc", "xtensa-esp32s3-elf-gcc", "riscv32-esp-elf-gcc"


@pytest.fixture
def idf(tmp_path, monkeypatch):
    files = {"idf.py": IDF_PY, "makeimg": MAKEIMG, "tools/cmake/project.cmake": ""}
    idf = write_app(tmp_path / "idf", files | dict.fromkeys(COMPILERS, ""))
    for path in idf.iterdir():
        path.chmod(0o755)
    monkeypatch.setenv("IDF_PATH", str(idf))
    monkeypatch.setenv("PYTHON", str(idf / "makeimg"))
    monkeypatch.setenv("PATH", f"{idf}{os.pathsep}{os.environ['PATH']}")
    return idf


@pytest.fixture
def source(tmp_path):
    """The real source by links, with the submodules that Debian lacks."""
    source = tmp_path / "micropython"
    names = "berkeley-db-1.xx", "micropython-lib", "tinyusb"
    write_app(source, {f"lib/{name}/README.md": "" for name in names})
    (source / "ports/esp32").mkdir(parents=True)
    for name in "py", "extmod":
        (source / name).symlink_to(SOURCE / name)
    (source / "mpy-cross").mkdir()
    (source / "mpy-cross/Makefile").write_text("all:")
    (source / "mpy-cross/build").symlink_to(SOURCE / "mpy-cross/build")
    for name in "Makefile", "modules":
        (source / "ports/esp32" / name).symlink_to(SOURCE / "ports/esp32" / name)
    shutil.copytree(SOURCE / "ports/esp32/boards", source / "ports/esp32/boards")
    return source


@pytest.mark.parametrize(
    "key, variant", [("esp32", "SPIRAM"), ("esp32_s3", None), ("esp32_c3", None)]
)
def test_the_esp32_ports_makefile_hands_the_board_and_the_library_to_the_idf(
    key, variant, idf, source, tmp_path, capsys
):
    board, output = board_named(key), tmp_path / "out.bin"
    (idf / "firmware.bin").write_bytes(esp_firmware(board.chip))
    options = ["--micropython", source, "-o", output]
    made = perdure(
        capsys, "firmware", key, *options, *["--variant", variant] * bool(variant)
    )
    assert made.status == 0, made.err
    assert read_firmware(output).chip == board.chip

    arguments = json.loads((idf / "arguments").read_text())
    given = dict(each.split("=") for each in arguments if "=" in each)
    assert arguments[-1] == "build" and given.get("MICROPY_BOARD_VARIANT") == variant
    text = Path(given["MICROPY_BOARD_DIR"], "mpconfigboard.cmake").read_text()
    target = re.findall(r"IDF_TARGET (\w+)", text) or ["esp32"]
    assert target == [board.chip.lower().replace("-", "")]

    tool = runpy.run_path(SOURCE / "tools/manifestfile.py")
    paths = {"MPY_DIR": str(source), "PORT_DIR": str(source / "ports/esp32")}
    reader = tool["ManifestFile"](tool["MODE_FREEZE"], paths | {"MPY_LIB_DIR": None})
    reader.require = lambda name: None  # Debian has no micropython-lib.
    reader.execute(given["MICROPY_FROZEN_MANIFEST"])
    frozen = {file.target_path for file in reader.files()}
    assert {"_boot.py", "perdure/__init__.mpy", MARK_MODULE + ".mpy"} <= frozen


@pytest.mark.parametrize("board", known_boards(), ids=lambda board: board.key)
def test_each_board_is_defined_and_lacks_only_the_submodules_that_debian_lacks(
    board, idf, monkeypatch
):
    monkeypatch.setenv("PICO_TOOLCHAIN_PATH", environment()["PICO_TOOLCHAIN_PATH"])
    lacking = (
        "lib/cyw43-driver, lib/btstack" if "_w" in board.key else "lib/berkeley-db"
    )
    if board.key in ("pico", "pico2"):
        assert find_target(board, SOURCE).definition.is_dir()
    else:
        with pytest.raises(CommandError, match=f"^MicroPython's .*modules? {lacking}"):
            find_target(board, SOURCE)


@pytest.mark.parametrize(
    "firmware, packages",
    [("frozen", {"store", "mqtt"}), ("frozen_for_a_member", {"cluster", "mqtt"})],
)
def test_mqtt_is_frozen_with_the_store_or_the_cluster_and_would_fit_a_real_pico_w(
    firmware, packages, stock, request, report
):
    with_library = read_firmware(request.getfixturevalue(firmware)).code
    assert read_mark(with_library).without.isdisjoint(packages)
    size = len(with_library) - len(read_firmware(stock).code)
    report(f"{read_mark(with_library)} takes {size // 1024} KiB of a firmware's flash")
    assert STOCK_PICO_W_BYTES + size <= board_named("pico_w").filesystem_offset
