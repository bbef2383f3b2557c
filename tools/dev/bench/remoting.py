"""What remoting costs in heap and in time, on 32-bit MicroPython from packed files."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from dev.environment import ROOT
from dev.mip_package import compile_packages, find_compiler
from perdure_tools.toolchain.interpreters import find_builds

_WORKLOADS = Path(__file__).with_name("remoting_workloads.py")
_ASKS = Path(__file__).with_name("remoting_ask_workload.py")
_PAIRS = 21
_PACK = """
import sys
from pathlib import Path
from dev.mip_package import compile_packages
compile_packages(sys.argv[1], Path(sys.argv[2]), scripts=[Path(sys.argv[3]).read_bytes()])
"""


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


def _processor_s(command: list[str], env: dict[str, str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=env, check=True, timeout=300)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(micropython: Path, compiler: str, other: Path, folder: Path) -> None:
    """This checkout's rate of asks over that of `other`, by processor time."""
    envs = []
    for name, root in ("other", other), ("this", ROOT):
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        env["PYTHONPATH"] = f"{root / 'lib'}{os.pathsep}{root / 'tools'}"
        env["MICROPYPATH"] = f".frozen{os.pathsep}{folder / name}"
        pack = [sys.executable, "-c", _PACK, compiler, str(folder / name), str(_ASKS)]
        subprocess.run(pack, env=env, check=True)
        envs.append(env)
    on_a_board = [str(micropython), "-X", "heapsize=160K", str(_ASKS)]
    on_a_laptop = [sys.executable, str(_ASKS)]
    for title, program in ("MicroPython", on_a_board), ("CPython", on_a_laptop):
        for size in 4, 1000:
            ratios = []
            for _ in range(_PAIRS):
                # A run with no asks shows how long starting takes.
                theirs, ours = [
                    _processor_s([*program, "1500", str(size)], env)
                    - _processor_s([*program, "0", "0"], env)
                    for env in envs
                ]
                ratios.append(theirs / ours)
            low, median, high = statistics.quantiles(ratios)
            print(
                f"{title}, asks of {size} bytes: {median:.2f} of the other's rate "
                f"(quartiles {low:.2f} and {high:.2f})",
                flush=True,
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--against", metavar="DIR", type=Path, help="compare asks with another checkout"
    )
    other = parser.parse_args().against
    build, compiler = find_builds().get(32), find_compiler()
    if build is None or compiler is None:
        sys.exit("This benchmark needs 32-bit MicroPython and mpy-cross.")
    print(f"{build}; 160 KiB of heap; UDP on loopback", flush=True)
    if other:
        with tempfile.TemporaryDirectory() as folder:
            compare(build.path, compiler, other.resolve(), Path(folder))
        return 0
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
