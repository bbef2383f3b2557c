"""Gives each file here two more pytest items, which run it on MicroPython.

This file is for pytest alone; MicroPython never loads it.
"""

import functools
import os
import re
import subprocess
from pathlib import Path

import pytest

from perdure_tools.terminal import printable
from perdure_tools.toolchain.interpreters import find_builds

_ROOT = Path(__file__).resolve().parents[1]
# In the 32-bit default of 1 MiB, whether a large block is found varies between runs.
_HEAP = "heapsize=2M"
_builds = functools.cache(find_builds)


class OnMicroPython(pytest.Item):
    def __init__(self, *, bits, **arguments):
        super().__init__(**arguments)
        self._bits = bits

    def runtest(self):
        if self._bits not in _builds():
            pytest.skip(f"no {self._bits}-bit MicroPython")
        build = _builds()[self._bits]
        path = self.path.resolve().relative_to(_ROOT).as_posix()
        done = subprocess.run(
            [build.path, "-X", _HEAP, "tests_device/run.py", path],
            cwd=_ROOT,
            env={**os.environ, "MICROPYPATH": ".frozen:lib:tests_device"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        # Check the summary too, in case the interpreter ended early with status 0.
        if done.returncode or not re.search(r"\d passed, 0 failed\n", done.stdout):
            lines = [printable(line) for line in done.stdout.splitlines()]
            lines.append(f"{build} ended with status {done.returncode}")
            pytest.fail("\n".join(lines), pytrace=False)

    def reportinfo(self):
        return self.path, 0, f"{self.path.name} on {self.name}"


class BehaviourTests(pytest.Module):
    def collect(self):
        if "micropython_only" not in self.path.resolve().relative_to(_ROOT).parts:
            yield from super().collect()
        for bits in (32, 64):
            yield OnMicroPython.from_parent(self, name=f"micropython{bits}", bits=bits)


def pytest_pycollect_makemodule(module_path, parent):
    return BehaviourTests.from_parent(parent, path=module_path)
