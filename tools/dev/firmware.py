"""Builds MicroPython for the Pico from Debian's packages, with Perdure frozen in.

It needs no root. The compiler, the sources and the objects are kept in .venv/pico.
"""

import argparse
import fcntl
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from dev.environment import ROOT, VENV
from perdure_tools.errors import CommandError
from perdure_tools.firmware.rp2 import Rp2Firmware
from perdure_tools.toolchain import debian

MANIFEST = ROOT / "firmware/manifest.py"
SOURCE = VENV / "pico/micropython"

_HOME = SOURCE.parent
_PACKAGES = _HOME / "packages"
_OBJECTS = _HOME / "objects"
_STOCK_MANIFEST = SOURCE / "ports/rp2/boards/manifest.py"
# From Debian 12, whose programs run on its own C library and on every later one.
_COMPILER_SUITE = "bookworm"
_COMPILER = (
    "binutils-arm-none-eabi gcc-arm-none-eabi libnewlib-arm-none-eabi libnewlib-dev"
    " libstdc++-arm-none-eabi-dev"
).split()
_HOST_TOOLS = ("cmake", "gcc", "make")
_TIMEOUT_S = 1800


def _fetch() -> None:
    print("Fetching the Arm compiler and MicroPython's source from Debian", flush=True)
    architecture = debian.native_architecture()
    debian.unpack_packages(_COMPILER, _PACKAGES, architecture, _COMPILER_SUITE)
    debian.unpack_packages(
        ["pico-sdk-source", "tinyusb-source"], _PACKAGES, architecture
    )
    debian.unpack_upstream_sources(
        {"micropython": SOURCE, "mbedtls": SOURCE / "lib/mbedtls"}
    )
    for submodule in ("pico-sdk", "tinyusb"):
        (SOURCE / "lib" / submodule).rmdir()
        (_PACKAGES / "usr/src" / submodule).rename(SOURCE / "lib" / submodule)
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


def _run(*command: str | Path) -> None:
    environment = {
        **os.environ,
        "PERDURE_LEAVE_OUT": "mqtt nats",  # A plain Pico has no network.
        "PICO_TOOLCHAIN_PATH": str(_PACKAGES / "usr"),
        # Otherwise the banner, on which every object depends, would carry this
        # checkout's commit and today's date.
        "GIT_CEILING_DIRECTORIES": str(_HOME),
        "SOURCE_DATE_EPOCH": str(int((SOURCE / "py/mpconfig.h").stat().st_mtime)),
    }
    # The variables of our own `make` are not for MicroPython's.
    for name in ("MAKEFLAGS", "MAKELEVEL", "BOARD", "PORT", "PICO_SDK_PATH"):
        environment.pop(name, None)
    log = _HOME / "build.log"
    with log.open("wb") as output:
        status = subprocess.call(
            command, env=environment, stdout=output, stderr=output, timeout=_TIMEOUT_S
        )
    if status:
        ending = log.read_text(errors="replace").splitlines()[-30:]
        raise CommandError("\n".join([*ending, f"{command[0]} failed. See {log}."]))


def _compile(manifest: Path) -> None:
    jobs = f"-j{os.cpu_count() or 1}"
    _run("make", jobs, "-C", SOURCE / "mpy-cross")
    settings = {
        "MICROPY_BOARD": "RPI_PICO",
        "MICROPY_FROZEN_MANIFEST": manifest,
        "Python3_EXECUTABLE": sys.executable,
        # The SDK would clone picotool, of which only its UF2 writer is needed.
        "PICO_NO_PICOTOOL": 1,
        "FETCHCONTENT_FULLY_DISCONNECTED": "ON",
    }
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    _run("cmake", "-S", SOURCE / "ports/rp2", "-B", _OBJECTS, *defines)
    # The build regenerates these when a module changes, but not when one is removed.
    (_OBJECTS / "frozen_content.c").unlink(missing_ok=True)
    shutil.rmtree(_OBJECTS / "frozen_mpy", ignore_errors=True)
    _run("cmake", "--build", _OBJECTS, jobs)


def build(output: Path, manifest: Path) -> None:
    if missing := [tool for tool in _HOST_TOOLS if not shutil.which(tool)]:
        raise CommandError(f"building firmware needs {' and '.join(missing)}")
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
            print("Compiling MicroPython, which takes a minute or two", flush=True)
        _compile(manifest)
        output.parent.mkdir(parents=True, exist_ok=True)
        convert = [sys.executable, str(SOURCE / "tools/uf2conv.py"), "--convert"]
        convert += ["--family", "RP2040", "--base", "0x10000000"]
        _run(*convert, "--output", output.absolute(), _OBJECTS / "firmware.bin")
    try:
        Rp2Firmware(output, output.read_bytes())
    except CommandError:
        output.unlink()
        raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--stock", action="store_true", help="leave Perdure out")
    args = parser.parse_args()
    try:
        build(args.output, _STOCK_MANIFEST if args.stock else MANIFEST)
    except CommandError as error:
        sys.exit(f"No firmware: {error}")
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
