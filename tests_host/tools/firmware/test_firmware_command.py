"""`perdure firmware`, with a source tree whose build only pretends to compile.

tests_host/pico has the tests on MicroPython's own Makefiles.
"""

import shutil
import sys
from pathlib import Path

import mpy_cross
import pytest

from perdure import __version__
from perdure_tools.firmware.files import read_firmware
from perdure_tools.link.profiles import known_boards
from support.deploy_samples import assert_refused, write_app
from support.firmware_samples import PICOS, RP2040, flash_from_uf2, rp2_firmware
from support.journal_samples import perdure

PROGRAM = flash_from_uf2(rp2_firmware(*PICOS["Pico W"]), RP2040)
# It runs into the filesystem if its manifest has any of the words in `too-large`.
MAKEFILE = """
all:
\tmkdir -p $(BUILD)
\techo PICO_PLATFORM:STRING=rp2040 > $(BUILD)/CMakeCache.txt
\techo $(BOARD) $(BOARD_DIR) $(CMAKE_ARGS) >> $(BUILD)/builds
\tcp program $(BUILD)/firmware.bin
\tif grep -qf too-large $(FROZEN_MANIFEST); then head -c 1230000 /dev/zero >> $(BUILD)/firmware.bin; fi
"""
VERSION = "#define MICROPY_VERSION_MAJOR 1\n#define MICROPY_VERSION_MINOR %d\n"
SUBMODULES = "pico-sdk tinyusb mbedtls micropython-lib lwip berkeley-db-1.xx".split()
BOARD = "ports/rp2/boards/RPI_PICO_W/"
BUILD = Path("mp/ports/rp2/build-perdure-RPI_PICO_W")

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    files = {
        "py/mpconfig.h": VERSION % 25,
        "mpy-cross/Makefile": "all:",
        "ports/rp2/Makefile": MAKEFILE,
        "ports/rp2/program": PROGRAM,
        "ports/rp2/too-large": "nothing",
        BOARD + "mpconfigboard.cmake": "set(MICROPY_PY_LWIP ON)",
        "ports/esp32/Makefile": "",
        "ports/esp32/boards/ESP32_GENERIC_C3/mpconfigboard.cmake": "",
        **{f"lib/{name}/README.md": "" for name in SUBMODULES},
    }
    source = write_app(tmp_path / "mp", files)
    (source / "mpy-cross/build").mkdir()
    (source / "mpy-cross/build/mpy-cross").symlink_to(mpy_cross.mpy_cross)
    (tools := tmp_path / "tools").mkdir()
    for name in "make mkdir cp grep head".split():
        (tools / name).symlink_to(shutil.which(name))
    for name in "gcc cmake python3 arm-none-eabi-gcc".split():
        (tools / name).symlink_to(sys.executable)
    monkeypatch.setenv("PATH", str(tools))
    for name in "IDF_PATH", "PICO_TOOLCHAIN_PATH", "CMAKE_ARGS":
        monkeypatch.delenv(name, raising=False)
    return source


@pytest.fixture
def build(capsys):
    return lambda *options, board="pico_w", source="mp": perdure(
        capsys, "firmware", board, "--micropython", source, "--unpacked", *options
    )


def frozen_packages():
    folders = (BUILD / "frozen/perdure").iterdir()
    return {each.name for each in folders} & {"cluster", "mqtt", "nats", "testkit"}


def test_all_but_the_test_kit_is_frozen_if_it_fits(build, monkeypatch):
    monkeypatch.setenv("BOARD_DIR", "of/another/project")
    made = build()
    assert made.out.endswith(f"MicroPython 1.25 and Perdure {__version__}\n")
    assert read_firmware(Path("build/perdure-pico_w.uf2")).code == PROGRAM
    assert frozen_packages() == {"cluster", "mqtt", "nats"}
    assert (BUILD / "objects/builds").read_text() == "RPI_PICO_W -DPICO_NO_PICOTOOL=1\n"


def test_nats_is_the_first_to_go_and_the_output_says_so(build, source):
    (source / "ports/rp2/too-large").write_text("perdure/nats")
    made = build("-o", "my firmware.uf2")
    assert "the firmware is 6 KiB too large" in made.out
    assert made.out.endswith("without nats\n") and Path("my firmware.uf2").exists()
    assert frozen_packages() == {"cluster", "mqtt"}


def test_the_app_in_the_working_folder_decides_what_stays(build, source):
    (source / "ports/rp2/too-large").write_text("mqtt")
    Path(".perdureignore").write_text("mp/\ntools/")
    Path("main.py").write_text("from perdure.nats import NatsClient")
    assert build().status == 0
    assert {"nats"} <= frozen_packages() <= {"nats", "cluster"}


@pytest.mark.parametrize(
    "said",
    [
        "ld: region `FLASH' overflowed by 65784 bytes",
        "Error: app partition is too small for binary micropython.bin size 0x2000f8:\n"
        "  - Part 'factory' 0/0 @ 0x10000 size 0x1f0000 (overflow 0x100f8)",
        "ERROR: application overflows allocated space of 2031616 bytes by 65784 bytes",
    ],
)
def test_firmware_that_never_fits_is_refused_with_advice(said, build, source):
    failing = {"said": said, "Makefile": "all:\n\tgrep '' said; exit 1"}
    write_app(source / "ports/rp2", failing)
    made = build()
    assert_refused(made, "does not fit this board's flash. Build without --unpacked")
    assert made.out.count("is 65 KiB too large") == 4 and not Path("build").exists()


def test_a_failed_build_shows_the_end_of_its_log_as_plain_text(build, source):
    failing = {"said": "main.c:1: \x1b[2Jerror", "Makefile": "all:\n\tgrep . said; no"}
    write_app(source / "ports/rp2", failing)
    made = build()
    assert made.status == 1 and "main.c:1: \\x1b[2Jerror\n" in made.err
    assert f"see {BUILD.absolute()}/build.log" in made.err


def test_objects_are_kept_unless_the_definition_is_another(build, source):
    shutil.copytree(source / BOARD, "mine/RPI_PICO_W")
    build(), build()
    assert (BUILD / "objects/builds").read_text().count("\n") == 2
    build("--board-dir", "mine/RPI_PICO_W")
    (only,) = (BUILD / "objects/builds").read_text().splitlines()
    assert str(Path("mine/RPI_PICO_W").absolute()) in only


def test_a_wrong_folder_is_named_with_the_right_one(build, source):
    assert_refused(build(source="nowhere"), "there is no folder")
    assert_refused(build(source="tools"), "Get it: `git clone https://github.com/")
    assert_refused(build(source="mp/ports/rp2"), f"source. Name {source}.")


def test_too_old_a_micropython_is_refused(build, source):
    (source / "py/mpconfig.h").write_text(VERSION % 9)
    assert_refused(build(), "has MicroPython 1.9, and Perdure needs 1.25 or later")


@pytest.mark.parametrize("name, what", [("my mp", "a space"), ("mp;x", "';'")])
def test_a_path_that_make_cannot_take_is_refused_even_by_a_link(name, what, build):
    Path("mp").rename(name)
    Path("mp").symlink_to(name)
    assert_refused(build(), f"since that has {what} in it")


def test_all_that_is_missing_is_named_at_once_with_where_to_get_it(build, source):
    for path in "tools/arm-none-eabi-gcc", "tools/cmake", "mp/lib/lwip/README.md":
        Path(path).unlink()
    (source / "lib/lwip/.git").touch()
    made = build()
    assert_refused(made, "apt install gcc-arm-none-eabi")
    assert "the build needs cmake." in made.err and "submodule lib/lwip." in made.err
    assert f"`make -C {source}/ports/rp2 BOARD=RPI_PICO_W submodules`" in made.err


def test_each_step_of_setting_up_the_esp_idf_is_named(build, monkeypatch):
    assert_refused(build(board="esp32_c3"), "`./install.sh esp32c3`")
    monkeypatch.setenv("IDF_PATH", "idf")
    assert_refused(build(board="esp32_c3"), "IDF_PATH is idf, where there is no")
    write_app(Path("idf"), {"tools/cmake/project.cmake": ""})
    assert_refused(build(board="esp32_c3"), "`source idf/export.sh`")
    Path("tools/idf.py").symlink_to(sys.executable)
    assert_refused(build(board="esp32_c3"), "lacks riscv32-esp-elf-gcc")


@pytest.mark.parametrize(
    "options, why",
    [
        (["-o", "a.bin"], "name a .uf2 file"),
        (["-o", "no/a.uf2"], "there is no folder no"),
        (["--variant", "BIG"], "has no variant BIG. It has none."),
        (["--board-dir", "tools"], "does not define a board"),
        (["--app", "tools"], "there is no main.py"),
    ],
)
def test_a_wrong_option_is_refused_before_the_build(options, why, build):
    assert_refused(build(*options), why)
    assert not BUILD.exists()


def test_a_definition_for_another_chip_is_refused(build):
    made = build("--board-dir", "mp/" + BOARD, board="pico2")
    assert_refused(made, "is for the RP2040, and a Pico 2 has the RP2350")


def test_every_board_names_its_definition():
    assert all(board.micropython_board for board in known_boards())
