"""Builds MicroPython for the emulator from Debian's packages, with Perdure frozen in.

It needs no root. The compiler, the sources and the objects are kept in .venv/pico.
"""

import argparse
import fcntl
import hashlib
import inspect
import os
import re
import shutil
import sys
from pathlib import Path

from dev.environment import ROOT, VENV
from perdure_tools import cli
from perdure_tools.errors import CommandError
from perdure_tools.firmware.building import Build
from perdure_tools.firmware.source_tree import find_target
from perdure_tools.link.profiles import board_named
from perdure_tools.toolchain import debian

MANIFEST = ROOT / "firmware/manifest.py"
SOURCE = VENV / "pico/micropython"
WIFI_BOARD = Path(__file__).with_name("wifi_board")

_HOME = SOURCE.parent
_PACKAGES = _HOME / "packages"
_STOCK_MANIFEST = SOURCE / "ports/rp2/boards/manifest.py"
# All in the checkout that can change a firmware.
_INPUTS = """
boards lib pyproject.toml tools/perdure_tools tools/dev/firmware.py
tools/dev/requirements.txt tools/dev/wifi_board
""".split()
# From Debian 12, whose programs run on its own C library and on every later one.
_COMPILER_SUITE = "bookworm"
_COMPILER = (
    "binutils-arm-none-eabi gcc-arm-none-eabi libnewlib-arm-none-eabi libnewlib-dev"
    " libstdc++-arm-none-eabi-dev"
).split()


def _fetch() -> None:
    print("Fetching the Arm compiler and MicroPython's source from Debian", flush=True)
    architecture = debian.native_architecture()
    debian.unpack_packages(_COMPILER, _PACKAGES, architecture, _COMPILER_SUITE)
    debian.unpack_packages(
        ["pico-sdk-source", "tinyusb-source"], _PACKAGES, architecture
    )
    debian.unpack_upstream_sources(
        {"micropython": SOURCE} | {n: SOURCE / "lib" / n for n in ("lwip", "mbedtls")}
    )
    for submodule in ("pico-sdk", "tinyusb"):
        (SOURCE / "lib" / submodule).rmdir()
        (_PACKAGES / "usr/src" / submodule).rename(SOURCE / "lib" / submodule)
    (SOURCE / "lib/pico-sdk/README.md").touch()  # The port's Makefile looks for it.
    # Installing newlib would make these links.
    target = _PACKAGES / "usr/lib/arm-none-eabi"
    (target / "lib").symlink_to("newlib")
    (target / "include").symlink_to("../../include/newlib")
    # g++ does the linking, so libstdc++ must exist. An empty one saves 1.5 GB.
    (target / "newlib/libstdc++.a").write_bytes(b"!<arch>\n")
    # Debian has no micropython-lib, from which the port takes four sensor drivers.
    (SOURCE / "lib/micropython-lib/README.md").touch()
    stock = re.sub(r"(?m)^require\(.*\n", "", _STOCK_MANIFEST.read_text())
    _STOCK_MANIFEST.write_text(stock)


def _fetch_once() -> None:
    # CMake's files hold absolute paths, so a moved checkout starts again.
    recipe = f"{ROOT}\n{_COMPILER}\n{inspect.getsource(_fetch)}"
    stamp = _HOME / "fetched.txt"
    with _HOME.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != recipe:
            shutil.rmtree(_HOME, ignore_errors=True)
            _HOME.mkdir()
            _fetch()
            stamp.write_text(recipe)


def environment() -> dict[str, str]:
    """What a build from `SOURCE` needs added to its environment."""
    return {
        "PICO_TOOLCHAIN_PATH": str(_PACKAGES / "usr"),
        # Without the port's debugging information, it compiles sooner.
        "CFLAGS_EXTRA": "-gtoggle -pipe",
        # Otherwise the banner, on which every object depends, would carry this
        # checkout's commit and today's date.
        "GIT_CEILING_DIRECTORIES": str(_HOME),
        "SOURCE_DATE_EPOCH": str(int((SOURCE / "py/mpconfig.h").stat().st_mtime)),
    }


def build(
    output: Path, is_wifi: bool = False, is_stock: bool = False, app: Path | None = None
) -> int:
    _fetch_once()
    os.environ.update(environment())
    output.parent.mkdir(parents=True, exist_ok=True)
    board, definition = ("pico_w", WIFI_BOARD) if is_wifi else ("pico", None)
    if not is_stock:
        options = [f"--micropython={SOURCE}", f"--output={output}"]
        options += [f"--board-dir={definition}"] * is_wifi
        options += [f"--app={app}"] * bool(app)
        return cli.main(["firmware", board, *options])
    stock = Build(find_target(board_named(board), SOURCE, definition))
    with stock.locked():
        stock.compiler()
        shutil.copyfile(stock.run({}).path, output)
    print(f"Wrote {output}")
    return 0


def _inputs_digest() -> str:
    digest = hashlib.sha256()
    for name in _INPUTS:
        for path in [ROOT / name, *sorted((ROOT / name).rglob("*"))]:
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(os.fsencode(path) + b"\0" + path.read_bytes())
    return digest.hexdigest()


def _build_if_stale(output: Path, is_wifi: bool, is_stock: bool) -> int:
    """Even with nothing to do, a build freezes each size of library until one fits."""
    _fetch_once()
    stamp, inputs = _HOME / f"{output.name}.txt", _inputs_digest()

    def state() -> str:
        result = hashlib.sha256(output.read_bytes()).hexdigest()
        return f"{inputs} {is_wifi} {is_stock} {result}"

    if output.exists() and stamp.exists() and stamp.read_text() == state():
        print(f"{output} is up to date")
    elif status := build(output, is_wifi, is_stock):
        return status
    else:
        stamp.write_text(state())
    return 0


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--stock", action="store_true", help="leave Perdure out")
    parser.add_argument(
        "--wifi", action="store_true", help="for the Pico W with a stand-in radio"
    )
    args = parser.parse_args()
    try:
        return _build_if_stale(args.output, args.wifi, args.stock)
    except CommandError as error:
        return f"No firmware: {error}"


if __name__ == "__main__":
    sys.exit(main())
