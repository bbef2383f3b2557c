"""Fetch MicroPython for the virtual board and for tests.

Looks for a 64-bit and a 32-bit build in $MICROPYTHON and on the PATH. What is missing
comes from conda-forge or Debian and goes into this Python environment, without root.
"""

import argparse
import os
import shutil

from perdure_tools.errors import CommandError
from perdure_tools.terminal import printable
from perdure_tools.toolchain import conda_forge, debian, interpreters
from perdure_tools.toolchain.interpreters import Interpreter

_SOURCES = {"conda-forge": conda_forge.install, "Debian": debian.install}


def configure(parser: argparse.ArgumentParser) -> None:
    """The command takes no arguments."""


def _fetch(bits: int) -> Interpreter:
    if interpreters.switched_off():
        raise CommandError("$MICROPYTHON is 'none'")
    if os.name == "nt":
        raise CommandError("MicroPython's unix port does not run on Windows")
    print(f"Fetching {bits}-bit MicroPython", flush=True)
    folder = interpreters.install_folder(bits)
    reasons = []
    for source, install in _SOURCES.items():
        shutil.rmtree(folder, ignore_errors=True)
        try:
            install(bits, folder)
            return interpreters.probe(folder / "bin/micropython")
        except (CommandError, OSError) as error:
            reasons.append(f"{source}: {error}")
    shutil.rmtree(folder, ignore_errors=True)
    raise CommandError("; ".join(reasons))


def run(args: argparse.Namespace) -> int:
    builds = interpreters.find_builds()
    for bits in (64, 32):
        try:
            if bits not in builds:
                builds[bits] = _fetch(bits)
            print(printable(f"{builds[bits]}: {builds[bits].path}"))
        except CommandError as error:
            missing = f"No {bits}-bit MicroPython ({error})."
            if interpreters.strict():
                raise CommandError(f"{missing} Strict mode needs it.") from error
            print(printable(f"{missing} Tests that need it will be skipped."))
    if not builds:
        print("The virtual board falls back to CPython, with the same simulated flash.")
    return 0
