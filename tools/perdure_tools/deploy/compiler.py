"""Compiles modules with an mpy-cross whose output the board accepts."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import mpy_cross

from perdure_tools.errors import CommandError

# In the order of py/persistentcode.h, from 1. Only native and viper code depend on it.
_ARCHITECTURES = """
x86 x64 armv6 armv6m armv7m armv7em armv7emsp armv7emdp xtensa xtensawin rv32imc rv64imc
""".split()
_TIMEOUT_SECONDS = 60
# Its own 2 MB are too few for the part of a library that is all loaded at the start.
_HEAP = "-X", "heapsize=16M"


@dataclass(frozen=True)
class Compiler:
    program: str
    release: str
    # The .mpy version that it writes, such as (6, 3).
    version: tuple[int, int]
    options: tuple[str, ...] = ()

    def compile(self, name: str, source: bytes) -> bytes:
        """`name` is what tracebacks will show."""
        return _compile(self, name, source)


@functools.cache
def installed_compilers() -> list[Compiler]:
    """The one that came with Perdure, then the one on the PATH."""
    programs = filter(None, (mpy_cross.mpy_cross, shutil.which("mpy-cross")))
    return list(filter(None, map(compiler_at, programs)))


def compiler_at(program: str) -> Compiler | None:
    """None if it does not run."""
    try:
        said = _run([program, "--version"]).stdout
    except CommandError:
        return None
    match = re.search(r"MicroPython (\S+).* mpy v(\d+)(?:\.(\d+))?", said)
    program = os.path.abspath(program)  # It is run in another folder.
    return match and Compiler(program, match[1], (int(match[2]), int(match[3] or 0)))


def compiler_for(mpy: int) -> Compiler | None:
    """For a board with this `sys.implementation._mpy`, if one is installed."""
    major, minor, architecture = mpy & 0xFF, mpy >> 8 & 3, mpy >> 10 & 0xF
    for each in installed_compilers():
        if each.version == (major, minor) and 0 < architecture <= len(_ARCHITECTURES):
            return replace(
                each, options=(f"-march={_ARCHITECTURES[architecture - 1]}",)
            )
    # Bytecode alone suits every minor version.
    return next((c for c in installed_compilers() if c.version[0] == major), None)


@functools.lru_cache(maxsize=1024)
def _compile(compiler: Compiler, name: str, source: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "module.py").write_bytes(source)
        # On Windows only ASCII reaches mpy-cross unchanged. So it is not told the folder,
        # and gets a stand-in for the name with as many bytes.
        stand_in = re.sub(rb"[^\0-\x7f]", b"\x7f", name.encode())
        options = [*compiler.options, "-s", stand_in.decode(), "-o", "module.mpy"]
        done = _run([compiler.program, *_HEAP, *options, "module.py"], folder)
        if done.returncode:
            line = re.search(r", line \d+", done.stderr)
            reason = (done.stderr.strip().splitlines() or ["mpy-cross failed"])[-1]
            raise CommandError(f"{name}{line[0] if line else ''}: {reason}")
        made = Path(folder, "module.mpy").read_bytes()
        return made.replace(stand_in, name.encode(), 1)


def _run(
    command: list[str], folder: str | None = None
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CommandError(f"mpy-cross does not run: {error}")
