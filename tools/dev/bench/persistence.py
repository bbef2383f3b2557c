"""What persistence costs in heap and in time, on 32-bit MicroPython from .mpy files."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from dev.mip_package import compile_packages, find_compiler
from perdure_tools.toolchain.interpreters import find_builds


def main() -> int:
    build, compiler = find_builds().get(32), find_compiler()
    if build is None or compiler is None:
        sys.exit("This benchmark needs 32-bit MicroPython and mpy-cross.")
    print(f"{build}; simulated flash", flush=True)
    workloads = Path(__file__).with_name("persistence_workloads.py")
    with tempfile.TemporaryDirectory() as folder:
        compile_packages(compiler, Path(folder), scripts=[workloads.read_bytes()])
        return subprocess.run(
            [build.path, "-X", "heapsize=3M", workloads],
            env={**os.environ, "MICROPYPATH": f".frozen{os.pathsep}{folder}"},
        ).returncode


if __name__ == "__main__":
    sys.exit(main())
