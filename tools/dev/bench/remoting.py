"""What remoting costs in heap and in time, on 32-bit MicroPython from packed files."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from dev.environment import ROOT
from dev.mip_package import compile_packages, find_compiler
from perdure_tools.toolchain.interpreters import find_builds

_WORKLOADS = Path(__file__).with_name("remoting_workloads.py")


def race(command: list[str], env: dict[str, str], cores: tuple[int, int]) -> None:
    """The asking process runs on the first core, and the echoing one on the second."""
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores[1:])  # A child inherits it.
    with subprocess.Popen(
        [*command, "serve"], env=env, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            ports = server.stdout.readline().split()
            os.sched_setaffinity(0, cores[:1])
            subprocess.run([*command, "ask", *ports], env=env, check=True, timeout=300)
        finally:
            server.kill()
            os.sched_setaffinity(0, everywhere)


def main() -> int:
    build, compiler = find_builds().get(32), find_compiler()
    if build is None or compiler is None:
        sys.exit("This benchmark needs 32-bit MicroPython and mpy-cross.")
    print(f"{build}; 160 KiB of heap; UDP on loopback", flush=True)
    # Run this workload from source, since it reads names that the packer renames.
    source = {**os.environ, "MICROPYPATH": f".frozen{os.pathsep}{ROOT / 'lib'}"}
    subprocess.run([build.path, _WORKLOADS, "heap"], env=source, check=True)
    first, *others = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        compile_packages(compiler, Path(folder), scripts=[_WORKLOADS.read_bytes()])
        command = [str(build.path), "-X", "heapsize=160K", str(_WORKLOADS)]
        env = {**os.environ, "MICROPYPATH": f".frozen{os.pathsep}{folder}"}
        for second in [*others[:1], first]:
            print("On one core:" if second == first else "On a core each:", flush=True)
            race(command, env, (first, second))
    return 0


if __name__ == "__main__":
    sys.exit(main())
