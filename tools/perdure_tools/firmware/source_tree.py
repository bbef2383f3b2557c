"""A copy of MicroPython's source, and what must be in place to build a board from it."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from perdure_tools.errors import CommandError
from perdure_tools.link.profiles import Board
from perdure_tools.toolchain.interpreters import OLDEST_VERSION

_CLONE = "`git clone https://github.com/micropython/micropython`"
# Make splits a path at a space, and hands the rest to a shell without quotes.
_UNSAFE_IN_A_PATH = re.compile(r"[^\w/.+@~-]")
# For each port, and for each option in a board's mpconfigboard.cmake.
_SUBMODULES = {
    "rp2": "pico-sdk tinyusb mbedtls micropython-lib",
    "esp32": "berkeley-db-1.xx micropython-lib",
    "MICROPY_PY_LWIP ON": "lwip",
    "MICROPY_PY_NETWORK_CYW43 ON": "cyw43-driver",
    "MICROPY_BLUETOOTH_BTSTACK ON": "btstack",
    "IDF_TARGET esp32s3": "tinyusb",
}
_ARM_COMPILER = (
    "`sudo apt install gcc-arm-none-eabi libnewlib-arm-none-eabi "
    "libstdc++-arm-none-eabi-newlib`, or from "
    "https://developer.arm.com/downloads/-/arm-gnu-toolchain-downloads"
)
_HOST_TOOLS = (
    "`sudo apt install build-essential cmake python3`, or on a Mac "
    "`xcode-select --install` and `brew install cmake`"
)


@dataclass(frozen=True)
class Target:
    """A board's definition in a source tree. Both paths are absolute."""

    board: Board
    source: Path
    definition: Path
    variant: str | None = None

    @property
    def port(self) -> Path:
        return self.source / "ports" / _port_of(self.board)

    def make_variables(self) -> list[str]:
        variables = [f"BOARD={self.definition.name}"]
        if self.definition.parent != self.port / "boards":
            variables.append(f"BOARD_DIR={self.definition}")
        return variables + [f"BOARD_VARIANT={self.variant}"] * bool(self.variant)


def find_target(
    board: Board,
    source: Path,
    definition: Path | None = None,
    variant: str | None = None,
) -> Target:
    """Raises CommandError for all that would stop the build, as far as can be seen."""
    if sys.platform == "win32":
        raise CommandError(
            "MicroPython's build does not run on Windows itself. Run this in WSL: "
            "https://learn.microsoft.com/windows/wsl/install"
        )
    source, port = source.resolve(), _port_of(board)
    _require_micropython(source, port)
    if definition is None and board.micropython_board is None:
        raise CommandError(f"name the {board.name}'s definition with --board-dir")
    usual = source / "ports" / port / "boards" / (board.micropython_board or "")
    target = Target(board, source, (definition or usual).resolve(), variant)
    _require_definition(target)
    for path in (source, target.definition):
        if found := _UNSAFE_IN_A_PATH.search(str(path)):
            what = "a space" if found[0] == " " else repr(found[0])
            raise CommandError(
                f"MicroPython's Makefiles cannot build in {path}, since that has "
                f"{what} in it. Move the folder; a link to it does not help."
            )
    # The ESP-IDF comes first, since it brings CMake and fetches the submodules.
    problems = _missing_idf(target) if port == "esp32" else _missing_compiler(target)
    problems += _missing_host_tools() + _missing_submodules(target)
    if problems:
        raise CommandError(" Also, ".join(problems))
    return target


def _port_of(board: Board) -> str:
    return "rp2" if board.bootloader_offset is None else "esp32"


def _require_micropython(source: Path, port: str) -> None:
    header = "py/mpconfig.h"
    if not source.is_dir():
        raise CommandError(f"there is no folder {source}. Get MicroPython: {_CLONE}.")
    if not (source / header).is_file():
        near = [*source.parents, source / "micropython"]
        meant = next((each for each in near if (each / header).is_file()), None)
        advice = f"Name {meant}." if meant else f"Get it: {_CLONE}."
        raise CommandError(f"{source} is not the top of MicroPython's source. {advice}")
    text = (source / header).read_text("utf-8", "replace")
    numbers = re.findall(r"#define MICROPY_VERSION_M(?:AJ|IN)OR +\(?(\d+)", text)
    if tuple(map(int, numbers)) < OLDEST_VERSION:
        oldest = "%d.%d" % OLDEST_VERSION
        raise CommandError(
            f"{source} has MicroPython {'.'.join(numbers) or 'of an unknown version'}, "
            f"and Perdure needs {oldest} or later. Check out v{oldest}.0, or a later tag."
        )
    if not (source / "ports" / port / "Makefile").is_file():
        raise CommandError(f"{source} has no ports/{port}. Get all of it: {_CLONE}.")


def _require_definition(target: Target) -> None:
    if not (target.definition / "mpconfigboard.cmake").is_file():
        raise CommandError(
            f"{target.definition} does not define a board: it has no mpconfigboard.cmake"
        )
    files = sorted(target.definition.glob("mpconfigvariant_*.cmake"))
    variants = [path.stem.partition("_")[2] for path in files]
    if target.variant is not None and target.variant not in variants:
        raise CommandError(
            f"{target.definition.name} has no variant {target.variant}. It has "
            f"{', '.join(variants) or 'none'}."
        )


def _missing_host_tools() -> list[str]:
    missing = [t for t in ("make", "gcc", "cmake", "python3") if not shutil.which(t)]
    problem = f"the build needs {', '.join(missing)}. Get that with {_HOST_TOOLS}."
    return [problem] * bool(missing)


def _missing_compiler(target: Target) -> list[str]:
    # The Pico SDK looks in PICO_TOOLCHAIN_PATH, and then on the PATH.
    folders = os.get_exec_path()
    if toolchain := os.environ.get("PICO_TOOLCHAIN_PATH"):
        folders = [os.path.join(toolchain, "bin"), toolchain, *folders]
    names, where = ["arm-none-eabi-gcc"], _ARM_COMPILER
    if "RISCV" in (target.variant or ""):
        names = ["riscv32-unknown-elf-gcc", "riscv32-corev-elf-gcc"]
        where = "https://github.com/raspberrypi/pico-sdk-tools/releases"
    if any(shutil.which(name, path=os.pathsep.join(folders)) for name in names):
        return []
    return [
        f"the build needs {names[0]}, on the PATH or in PICO_TOOLCHAIN_PATH. "
        f"Get it: {where}."
    ]


def _missing_idf(target: Target) -> list[str]:
    chip = target.board.chip.lower().replace("-", "")
    idf = os.environ.get("IDF_PATH")
    if not idf or not Path(idf, "tools/cmake/project.cmake").is_file():
        problem = f"IDF_PATH is {idf}, where there is no" if idf else "the build needs"
        return [
            f"{problem} ESP-IDF. Get a version that {target.port / 'README.md'} names "
            "from https://github.com/espressif/esp-idf, and there run "
            f"`./install.sh {chip}` and, in this shell, `source export.sh`."
        ]
    if not shutil.which("idf.py"):
        return [f"idf.py is not on the PATH. In this shell, `source {idf}/export.sh`."]
    is_xtensa = target.board.architecture == "xtensawin"
    compiler = f"xtensa-{chip}-elf-gcc" if is_xtensa else "riscv32-esp-elf-gcc"
    if not shutil.which(compiler):
        return [
            f"the ESP-IDF lacks {compiler}. Run `{idf}/install.sh {chip}`, and then "
            f"`source {idf}/export.sh` again."
        ]
    return []


def _missing_submodules(target: Target) -> list[str]:
    text = (target.definition / "mpconfigboard.cmake").read_text("utf-8", "replace")
    settings = re.findall(r"(?m)^\s*set\((\w+)\s+(\w+)\)", text)
    options = [target.port.name, *map(" ".join, settings)]
    names = " ".join(_SUBMODULES.get(option, "") for option in options).split()
    empty = [f"lib/{n}" for n in names if not any(target.source.glob(f"lib/{n}/[!.]*"))]
    command = " ".join(["make -C", str(target.port), *target.make_variables()])
    problem = (
        f"MicroPython's source lacks the submodule{'s' * (len(empty) > 1)} "
        f"{', '.join(empty)}. In a git clone, `{command} submodules` fetches all."
    )
    return [problem] * bool(empty)
