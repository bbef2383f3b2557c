"""Runs tests_device on MicroPython against the very files that `make mpy` writes.

Some tests look inside the library, so they are given its new names first.
"""

import ast
import functools
import os
import re
import shutil
import subprocess

import pytest

from dev.mip_package import compile_packages, find_compiler
from perdure_tools.deploy.layers import all_sources
from perdure_tools.packing import pack
from perdure_tools.packing.library import Module
from perdure_tools.packing.linking import link
from perdure_tools.packing.writing import write
from support.board_scripts import ROOT

TESTS = ROOT / "tests_device"
# Each lowers a limit by assigning to a constant, which packing has inlined.
PATCH_A_CONSTANT = {
    "test_a_request_beyond_the_limit_fails_and_the_others_are_served",
    "test_an_id_beyond_the_limit_is_rejected",
    "test_size_is_limited_both_ways",
}


def own_attributes(tree):
    """What a test's classes have of their own. A subclass may override private names."""
    for each in ast.walk(tree):
        for node in ast.walk(each) if isinstance(each, ast.ClassDef) else ():
            match node:
                case ast.Attribute(
                    ast.Name("self"), name, ast.Store()
                ) | ast.FunctionDef(name):
                    if not (each.bases and name.startswith("_")):
                        yield name


@functools.cache
def attributes_of_helpers(path):
    found = set()
    for name in re.findall(r"^from (\w+) import", path.read_text("utf-8"), re.M):
        if (helper := TESTS / f"{name}.py").exists():
            found.update(own_attributes(ast.parse(helper.read_bytes())))
            found.update(attributes_of_helpers(helper))
    return found


def rewritten(path, packed):
    tree = ast.parse(path.read_bytes())
    tree.body = [n for n in tree.body if getattr(n, "name", "") not in PATCH_A_CONSTANT]
    own = set(own_attributes(tree)) | attributes_of_helpers(path)
    tree.body = link(packed.library, Module(path.stem, path.name, tree))
    new = {name: now for name, now in packed.renamed.items() if name not in own}
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name):
                node.attr = new.get(name, name)
            case ast.ClassDef(body=body):
                for method in (n for n in body if isinstance(n, ast.FunctionDef)):
                    method.name = new.get(method.name, method.name)
            case ast.ImportFrom(source, aliases) if source.startswith("perdure"):
                for alias in (a for a in aliases if a.name.startswith("_")):
                    alias.asname = alias.asname or alias.name
                    alias.name = packed.renamed.get(alias.name, alias.name)
    return write(tree).encode()


@pytest.fixture(scope="session")
def packed():
    return pack(all_sources())


@pytest.fixture(scope="session")
def checkout(tmp_path_factory, packed):
    folder = tmp_path_factory.mktemp("packed")
    compile_packages(find_compiler(), folder / "lib")
    (folder / "firmware").symlink_to(ROOT / "firmware")
    shutil.copytree(TESTS, folder / "tests_device")
    for path in TESTS.rglob("*.py"):
        if not path.name.startswith("test_"):
            (folder / path.relative_to(ROOT)).write_bytes(rewritten(path, packed))
    return folder


@pytest.mark.parametrize(
    "name", sorted(p.relative_to(TESTS).as_posix() for p in TESTS.rglob("test_*.py"))
)
def test_it_passes(micropython32, checkout, packed, name):
    (checkout / "tests_device" / name).write_bytes(rewritten(TESTS / name, packed))
    done = subprocess.run(
        [
            micropython32.path,
            "-X",
            "heapsize=1500K",
            "tests_device/run.py",
            f"tests_device/{name}",
        ],
        cwd=checkout,
        env={**os.environ, "MICROPYPATH": f".frozen:{checkout}/lib:tests_device"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if not re.search(r"\d passed, 0 failed\n", done.stdout):
        pytest.fail(done.stdout, pytrace=False)
