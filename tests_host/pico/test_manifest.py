"""firmware/manifest.py, as MicroPython's own tool reads it for several ports."""

import runpy

import pytest

from dev.firmware import MANIFEST, SOURCE
from perdure import __version__
from perdure_tools.firmware.frozen import (
    MARK_MODULE,
    FrozenLibrary,
    read_mark,
    sources_digest,
)
from support.board_scripts import ROOT


def paths_frozen_by(manifest, port, board, libraries=True):
    tool = runpy.run_path(SOURCE / "tools/manifestfile.py")
    paths = {
        "MPY_DIR": SOURCE,
        "MPY_LIB_DIR": SOURCE / "lib/micropython-lib",
        "PORT_DIR": SOURCE / "ports" / port,
        "BOARD_DIR": SOURCE / "ports" / port / "boards" / board if board else "",
    }
    paths = {name: str(path) for name, path in paths.items()}
    reader, required = tool["ManifestFile"](tool["MODE_FREEZE"], paths), []
    if libraries:  # Debian has no micropython-lib.
        reader.require = lambda name, **_: required.append(name)
    reader.execute(str(manifest).replace("$(PORT_DIR)", paths["PORT_DIR"]))
    return {f.target_path: f.full_path for f in reader.files()} | dict.fromkeys(
        required
    )


def frozen_by(*arguments, **options):
    return set(paths_frozen_by(*arguments, **options))


@pytest.mark.parametrize(
    "port, board, default",
    [
        ("esp32", "ESP32_GENERIC", "boards/manifest.py"),
        ("rp2", "RPI_PICO_W", "boards/RPI_PICO_W/manifest.py"),
        ("stm32", "PYBV10", "boards/PYBV10/manifest.py"),
        ("nrf", "PCA10056", "modules/manifest.py"),
        ("unix", None, "variants/standard/manifest.py"),
    ],
)
def test_the_manifest_adds_the_library_to_what_the_board_freezes(port, board, default):
    usual = frozen_by(f"$(PORT_DIR)/{default}", port, board)
    ours = frozen_by(MANIFEST, port, board)
    lib = ROOT / "lib"
    library = {path.relative_to(lib).as_posix() for path in lib.rglob("*.py")}
    assert usual and usual <= ours
    assert {name for name in ours - usual if not name.startswith("_perdure_")} == {
        name for name in library if not name.startswith("perdure/testkit/")
    }


def test_a_layer_can_be_left_out(monkeypatch):
    whole = frozen_by(MANIFEST, "rp2", "RPI_PICO_W")
    monkeypatch.setenv("PERDURE_LEAVE_OUT", "nats")
    missing = whole - frozen_by(MANIFEST, "rp2", "RPI_PICO_W")
    assert missing == {name for name in whole if "/nats/" in name} != set()


def test_its_mark_tells_a_deploy_what_is_frozen(monkeypatch):
    monkeypatch.setenv("PERDURE_LEAVE_OUT", "nats mqtt")
    path = paths_frozen_by(MANIFEST, "rp2", "RPI_PICO_W")[MARK_MODULE + ".py"]
    assert read_mark(runpy.run_path(path)["MARK"]) == FrozenLibrary(
        __version__, sources_digest(), frozenset({"nats", "mqtt"})
    )


def test_an_error_in_the_boards_own_manifest_is_not_hidden():
    with pytest.raises(Exception, match="'bundle-networking' not found"):
        frozen_by(MANIFEST, "rp2", "RPI_PICO_W", libraries=False)
