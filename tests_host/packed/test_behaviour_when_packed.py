"""Runs each file of tests_device on MicroPython, with the library packed for its folder.

So each folder is an app that uses another part of the library, and has the rest left
out. `make soak` packs for each file alone, which leaves more out but takes much longer.
"""

import ast
import functools
import os
import re
import shutil
import subprocess

import pytest

from dev.mip_package import compile_packages, find_compiler
from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.deploy.layers import all_sources
from perdure_tools.deploy.maps import decoder_for
from perdure_tools.deploy.packed import packed_library
from perdure_tools.packing.usage import usage_of
from support.board_scripts import ROOT

TESTS = ROOT / "tests_device"
NAMES = sorted(p.relative_to(TESTS).as_posix() for p in TESTS.rglob("test_*.py"))
EXAMPLES = {path.name: path for path in ROOT.glob("firmware/examples/*")}
# It looks for modules by their names, which a packed library does not have.
LEFT_OUT = "def test_the_code_that_sets_a_region_up_does_not_stay_loaded"
# The packer cannot see what it imports.
USES_EXEC = "test_star_imports.py"
# The first file of each folder.
ACROSS_THE_LAYERS = sorted({n.rpartition("/")[0]: n for n in NAMES[::-1]}.values())


def with_imports(path, found):
    """Adds the tree of this file to `found`, and those of the helpers and examples it loads."""
    if path.exists() and path not in found:
        tree = found[path] = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and node.value in EXAMPLES:
                for example in EXAMPLES[node.value].glob("*.py"):
                    with_imports(example, found)
            if isinstance(node, ast.Import | ast.ImportFrom):
                source = getattr(node, "module", None) or ""
                for name in source, *(f"{source}.{a.name}" for a in node.names):
                    for folder in TESTS, path.parent:
                        stem = name.strip(".").replace(".", "/")
                        with_imports(folder / f"{stem}.py", found)
    return found


def run(micropython32, folder, name):
    (folder / "firmware").symlink_to(ROOT / "firmware")
    shutil.copytree(TESTS, folder / "tests_device")
    test = folder / "tests_device" / name
    test.write_text(test.read_text("utf-8").replace(LEFT_OUT, "def left_out"), "utf-8")
    command = ["-X", "heapsize=1500K", "tests_device/run.py", f"tests_device/{name}"]
    done = subprocess.run(
        [micropython32.path, *command],
        cwd=folder,
        env={**os.environ, "MICROPYPATH": f".frozen:{folder}/lib:tests_device"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if not re.search(r"\d passed, 0 failed\n", done.stdout):
        pytest.fail(decoder_for(files_in(folder)).decode(done.stdout), pytrace=False)


def files_in(folder):
    return lambda path, _: (
        (folder / path).read_bytes() if (folder / path).exists() else b""
    )


def app_of(name):
    if os.environ.get("PERDURE_SOAK"):
        return (name,)
    folder = os.path.dirname(name)
    return tuple(n for n in NAMES if os.path.dirname(n) == folder and n != USES_EXEC)


@functools.cache
def packed_for(names):
    trees = {}
    for name in names:
        with_imports(TESTS / name, trees)
    return packed_library(all_sources(), compiler_for(6), usage_of(trees.values()))


@pytest.mark.parametrize("name", [name for name in NAMES if name != USES_EXEC])
def test_a_test_file_passes_with_the_library_packed_for_it(
    micropython32, tmp_path, name
):
    for path, data in packed_for(app_of(name)).items():
        (tmp_path / "lib" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "lib" / path).write_bytes(data)
    run(micropython32, tmp_path, name)


@pytest.fixture(scope="module")
def whole_library(tmp_path_factory):
    """As `make mpy` packs it, and with the names that the tests use inside it."""
    folder = tmp_path_factory.mktemp("whole")
    trees = {}
    for name in ACROSS_THE_LAYERS:
        with_imports(TESTS / name, trees)
    compile_packages(
        find_compiler(), folder, scripts=[path.read_bytes() for path in trees]
    )
    return folder


@pytest.mark.parametrize("name", [*ACROSS_THE_LAYERS, USES_EXEC])
def test_a_test_file_passes_with_the_library_packed_whole(
    micropython32, whole_library, tmp_path, name
):
    (tmp_path / "lib").symlink_to(whole_library)
    run(micropython32, tmp_path, name)
