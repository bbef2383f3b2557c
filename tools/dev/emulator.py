"""Makes a copy of rp2040py that runs three times as fast as its wheel.

The wheel is built for Python's stable ABI, which slows every emulated instruction. It
includes its C sources, and those are compiled again, unchanged, for this Python alone.
"""

import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from dev.environment import VENV

_BUSIEST = "_bit _cortex_m0_core _rp2040 _simulation_clock _simulator".split()


def folder() -> Path:
    """The folder of the fast copy, to go first on the import path. It may not exist."""
    version = metadata.version("rp2040py")
    return VENV / "emulator" / f"{version}-{sys.implementation.cache_tag}"


def main() -> None:
    if folder().exists():
        return
    unfinished = folder().with_name("unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    installed = metadata.distribution("rp2040py").locate_file("rp2040py")
    shutil.copytree(str(installed), unfinished / "rp2040py")
    gcc = ["gcc", "-O1", "-DNDEBUG", "-shared", "-fPIC", "-fwrapv", "-w"]
    gcc += ["-fno-strict-aliasing", "-I", sysconfig.get_path("include")]
    compilers = [
        subprocess.Popen(
            [*gcc, f"{name}.c", "-o", f"{name}.abi3.so"],
            cwd=unfinished / "rp2040py/native",
            stderr=subprocess.DEVNULL,
        )
        for name in _BUSIEST
    ]
    if any([compiler.wait() for compiler in compilers]):
        print("The emulator will be slow: compiling it needs Python's headers.")
    else:
        unfinished.rename(folder())


if __name__ == "__main__":
    main()
