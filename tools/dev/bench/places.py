"""Runs a workload on 32-bit MicroPython or on the emulated Pico.

A workload is a function in a file of its own, whose result JSON can encode.
"""

import ast
import contextlib
import functools
import importlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dev import emulator
from dev.environment import ROOT
from dev.firmware import build as build_firmware
from dev.mip_package import find_compiler
from perdure_tools import cli
from perdure_tools.deploy.app import read_app
from perdure_tools.deploy.bundle import usage_by
from perdure_tools.deploy.compiler import Compiler
from perdure_tools.deploy.layers import all_sources
from perdure_tools.deploy.packed import packed_library
from perdure_tools.errors import CommandError
from perdure_tools.firmware.files import read_firmware
from perdure_tools.firmware.frozen import read_mark
from perdure_tools.packing.usage import usage_of
from perdure_tools.toolchain.interpreters import find_builds

CPYTHON = "CPython"
MICROPYTHON = "32-bit MicroPython"
PICO = "emulated Pico"

_STOCK = ROOT / "build/micropython-pico.uf2"
_PATIENCE_S = 900


def _call(workloads: Path, function: str, arguments: tuple[object, ...]) -> str:
    module = workloads.stem
    return (
        f"import json, {module}\n"
        f"print('result', json.dumps({module}.{function}(*{arguments!r})), 'end')\n"
    )


@functools.cache
def _compiled_library(workloads: Path) -> tempfile.TemporaryDirectory[str]:
    """The library as `perdure deploy` would pack it for this program."""
    program = find_compiler() or "mpy-cross"
    usage = usage_of([ast.parse(workloads.read_bytes())])
    files = packed_library(all_sources(), Compiler(program, program, (6, 0)), usage)
    folder = tempfile.TemporaryDirectory()
    for name, data in files.items():
        path = Path(folder.name, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return folder


def on_micropython(
    workloads: Path, function: str, *arguments: object, heap_kib: int = 160
) -> Any:
    """In a new 32-bit MicroPython, with the library as .mpy files."""
    printed = printed_on_micropython(workloads, function, *arguments, heap_kib=heap_kib)
    return result_in(printed)


def result_in(printed: str) -> Any:
    return json.loads(printed.rpartition("result ")[2].rpartition(" end")[0])


def printed_on_micropython(
    workloads: Path, function: str, *arguments: object, heap_kib: int = 160
) -> str:
    build = find_builds().get(32)
    if build is None:
        raise CommandError("this row needs 32-bit MicroPython: run `perdure setup`")
    search = [".frozen", _compiled_library(workloads).name, str(workloads.parent)]
    code = _call(workloads, function, arguments)
    done = subprocess.run(
        [build.path, "-X", f"heapsize={heap_kib}K", "-c", code],
        env={**os.environ, "MICROPYPATH": os.pathsep.join(search)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=_PATIENCE_S,
    )
    if done.returncode:
        raise CommandError(f"{function} failed:\n{done.stdout}")
    return done.stdout


def on_pico(
    workloads: Path,
    function: str,
    *arguments: object,
    frozen: bool = False,
    journal_kib: int = 64,
) -> Any:
    """On a new Pico, whose `time.ticks_us()` counts emulated time."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(workloads, folder)
        Path(folder, "main.py").write_text(_call(workloads, function, arguments))
        settings = {"board": "pico", "journal_kib": journal_kib}
        Path(folder, "perdure.json").write_text(json.dumps(settings))
        with pico_with(Path(folder), frozen) as pico:
            return json.loads(pico.wait_for("result (.*) end")[1])


def frozen_for(app: Path, name: str = "bench") -> Path:
    """The usual firmware lacks the library's inner names, which workloads may use."""
    firmware = ROOT / f"build/{name}-pico.uf2"
    library = firmware.exists() and read_mark(read_firmware(firmware).code)
    if not library or library.why_unfit(usage_by(read_app(app))):
        with contextlib.redirect_stdout(io.StringIO()):
            if build_firmware(firmware, app=app):
                raise CommandError(f"no firmware could be built for {app}")
    return firmware


@contextlib.contextmanager
def pico_with(app: Path, frozen: bool = False, name: str = "bench") -> Iterator[Any]:
    """An `EmulatedPico` that has just been powered on with the app in this folder.

    The library is frozen into its firmware, or else is .mpy files beside the app.
    Frozen firmware is kept under `name`, for the next app that it suits.
    """
    sys.path[:0] = [str(emulator.folder()), str(ROOT / "tests_host/pico")]
    emulated = importlib.import_module("emulated_pico")
    firmware, printed = frozen_for(app, name) if frozen else _STOCK, io.StringIO()
    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder, "image.uf2")
        make = ["image", str(app), "--firmware", str(firmware), "-o", str(image)]
        try:
            with contextlib.redirect_stdout(printed):
                if cli.main(make):
                    raise CommandError(f"no image could be made of {app}")
                with emulated.EmulatedPico(image) as pico:
                    yield pico
        except AssertionError as error:
            raise CommandError(f"{error}\n{printed.getvalue()}")
