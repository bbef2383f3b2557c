"""What remoting costs in heap and in time, on 32-bit MicroPython from packed files."""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dev.environment import ROOT
from dev.mip_package import compile_packages, find_compiler
from perdure_tools.toolchain.interpreters import find_builds

_WORKLOADS = Path(__file__).with_name("remoting_workloads.py")
_ASKS = Path(__file__).with_name("remoting_ask_workload.py")
_PAIRS = 201
_HEAP_KIB = 192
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


def _processor_ns(process: "subprocess.Popen[bytes]", size: int) -> int:
    """What 100 asks take."""
    assert process.stdin and process.stdout
    statistic = Path(f"/proc/{process.pid}/schedstat")
    before = int(statistic.read_text().split()[0])
    process.stdin.write(b"100 %d\n" % size)
    if process.stdout.readline() != b"done\n":
        sys.exit("The asks failed.")
    time.sleep(0.002)  # The count is brought up to date when the process sleeps.
    return int(statistic.read_text().split()[0]) - before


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
    on_a_board = [str(micropython), "-X", f"heapsize={_HEAP_KIB}K", str(_ASKS)]
    on_a_laptop = [sys.executable, "-u", str(_ASKS)]
    for title, program in ("MicroPython", on_a_board), ("CPython", on_a_laptop):
        with contextlib.ExitStack() as stack:
            pipe = subprocess.PIPE
            pair = [
                stack.enter_context(
                    subprocess.Popen(program, 0, stdin=pipe, stdout=pipe, env=env)
                )
                for env in envs
            ]
            for size in 4, 1000:
                runs = [[_processor_ns(x, size) for x in pair] for _ in range(_PAIRS)]
                low, median, high = statistics.quantiles(a / b for a, b in runs)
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
    print(f"{build}; {_HEAP_KIB} KiB of heap; UDP on loopback", flush=True)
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
        command = [str(build.path), "-X", f"heapsize={_HEAP_KIB}K", str(_WORKLOADS)]
        env = {**os.environ, "MICROPYPATH": f".frozen{os.pathsep}{folder}"}
        for second in [*others[:1], first]:
            print("On one core:" if second == first else "On a core each:", flush=True)
            race(command, env, (first, second))
    return 0


if __name__ == "__main__":
    sys.exit(main())
