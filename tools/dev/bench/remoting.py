"""What remoting costs in heap and in time, on 32-bit MicroPython from .mpy files."""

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
    print(f"{build}; 160 KiB of heap; UDP on loopback", flush=True)
    workloads = Path(__file__).with_name("remoting_workloads.py")
    command = [str(build.path), "-X", "heapsize=160K", str(workloads)]
    with tempfile.TemporaryDirectory() as folder:
        compile_packages(compiler, Path(folder))
        env = {**os.environ, "MICROPYPATH": f".frozen{os.pathsep}{folder}"}
        subprocess.run([*command, "heap"], env=env, check=True)
        with subprocess.Popen(
            [*command, "serve"], env=env, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                assert server.stdout
                ports = server.stdout.readline().split()
                return subprocess.run([*command, "ask", *ports], env=env).returncode
            finally:
                server.kill()


if __name__ == "__main__":
    sys.exit(main())
