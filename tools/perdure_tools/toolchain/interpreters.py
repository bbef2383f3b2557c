"""Finds usable builds of MicroPython's unix port."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from perdure_tools.errors import CommandError

OLDEST_VERSION = (1, 25)
HOW_TO_GET_MICROPYTHON = (
    "on Windows, MicroPython needs WSL" if os.name == "nt" else "try `perdure setup`"
)
STAND_IN_NOTICE = (
    f"no MicroPython found, so CPython stands in; {HOW_TO_GET_MICROPYTHON}"
)

_PROBE = """
import sys, _thread, vfs
vfs.VfsLfs2
print(sys.implementation.name, *sys.implementation.version[:2], sys.maxsize >> 32 > 0)
"""


@dataclass(frozen=True)
class Interpreter:
    """A MicroPython executable or, where there is none, this CPython."""

    path: Path
    version: tuple[int, int]
    bits: int
    is_micropython: bool = True

    def __str__(self) -> str:
        name = "MicroPython" if self.is_micropython else "CPython"
        return f"{name} {self.version[0]}.{self.version[1]}, {self.bits}-bit"


CPYTHON = Interpreter(
    # On Windows a venv's python.exe only launches the real one, which a kill misses.
    Path(getattr(sys, "_base_executable", sys.executable)),
    sys.version_info[:2],
    64 if sys.maxsize >> 32 else 32,
    is_micropython=False,
)


def install_folder(bits: int) -> Path:
    """Where `perdure setup` puts a build: inside the Python environment."""
    return Path(sys.prefix) / f"micropython{bits}"


def strict() -> bool:
    return os.environ.get("PERDURE_STRICT") == "1"


def probe(program: str | Path) -> Interpreter:
    """Runs `program` to learn which MicroPython it is; CommandError if unfit."""
    path = shutil.which(program)
    if path is None:
        raise CommandError(f"there is no program '{program}'")
    try:
        output = subprocess.run(
            [path, "-c", _PROBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CommandError(f"'{program}' does not run: {error}") from error
    found = re.fullmatch(rb"micropython (\d+) (\d+) (True|False)\n", output)
    if not found or (version := (int(found[1]), int(found[2]))) < OLDEST_VERSION:
        raise CommandError(
            f"'{program}' is not the unix port of MicroPython"
            f" {OLDEST_VERSION[0]}.{OLDEST_VERSION[1]} or later,"
            " with LittleFS and threads"
        )
    return Interpreter(
        Path(path).absolute(), version, 64 if found[3] == b"True" else 32
    )


def switched_off() -> bool:
    return os.environ.get("MICROPYTHON") == "none"


def _chosen_by_user() -> list[Interpreter]:
    programs = os.environ.get("MICROPYTHON", "").split(os.pathsep)
    try:
        return [probe(program) for program in programs if program]
    except CommandError as error:
        raise CommandError(f"$MICROPYTHON: {error}") from error


def find_builds() -> dict[int, Interpreter]:
    """The first build of each word size in $MICROPYTHON, the PATH and our folders."""
    if switched_off():
        return {}
    found = _chosen_by_user()
    installed = [str(install_folder(bits) / "bin/micropython") for bits in (32, 64)]
    for program in ["micropython", *installed]:
        try:
            found.append(probe(program))
        except CommandError:
            continue  # absent, or a distribution's old version: look further
    return {build.bits: build for build in reversed(found)}


def board_interpreter() -> Interpreter:
    """The user's choice, else the 32-bit build, whose objects have a board's sizes."""
    if not switched_off() and (chosen := _chosen_by_user()):
        return chosen[0]
    if builds := find_builds():
        return builds[min(builds)]
    if strict():
        raise CommandError("no MicroPython, and strict mode forbids using CPython")
    return CPYTHON
