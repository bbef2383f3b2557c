"""Imports point one way, and the core gets the outside world handed to it."""

import ast
import os
import subprocess

import pytest

import perdure
from support.board_scripts import ROOT

LIBRARY = ROOT / "lib/perdure"
# "base" is the modules directly in the package: futures, the toolbox and the codec.
BELOW = {
    "base": set(),
    "actor": {"base"},
    "persistence": {"base", "actor"},
    "flash": {"base", "actor", "persistence"},
    "remote": {"base", "actor"},
    "cluster": {"base", "actor", "remote"},
}
ON_TOP = {"nats", "mqtt", "device", "testkit"}
# Neither of these tells the time, or reaches a file, a socket or a random source.
PURE_MODULES = set(
    "array binascii collections errno gc hashlib heapq json math micropython perdure"
    " struct sys typing".split()
)
EXPORTED_FROM = {
    name: export.split()[0].lstrip("*")
    for export in perdure._EXPORTS
    for name in export.split()[1:]
}


def layer_of(module):
    package, _, rest = module.partition(".")
    first = rest.partition(".")[0]
    first = EXPORTED_FROM.get(first, first).partition(".")[0]
    if package == "perdure":
        return first if first in BELOW or first in ON_TOP else "base"
    return "tools" if package in ("perdure_tools", "dev") else None


def imports(module, source):
    """What `source` imports at any depth, also by a call or through `perdure.name`."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=start, names=names, level=level):
                parts = module.split(".")[:-level] + ([start] if start else [])
                yield from (".".join([*parts, alias.name]) for alias in names)
            case ast.Call(func=ast.Name("__import__"), args=[ast.Constant(name), *_]):
                yield name
            case ast.Attribute(value=ast.Name("perdure"), attr=name):
                yield f"perdure.{name}"


def upward_imports(module, source):
    own = layer_of(module)
    allowed = {None, own, *BELOW.get(own, {*BELOW, *ON_TOP})}
    return [name for name in imports(module, source) if layer_of(name) not in allowed]


def outside_world(module, source):
    found = [
        name
        for name in imports(module, source)
        if name.partition(".")[0] not in PURE_MODULES and name != "builtins.len"
    ]
    nodes = ast.walk(ast.parse(source))
    return found + [n.id for n in nodes if isinstance(n, ast.Name) and n.id == "open"]


def sources():
    return {
        ".".join(path.relative_to(LIBRARY.parent).with_suffix("").parts): (
            path.read_bytes()
        )
        for path in sorted(LIBRARY.rglob("*.py"))
    }


def test_every_package_has_a_place_among_the_layers():
    packages = {path.parent.name for path in LIBRARY.glob("*/__init__.py")}
    assert {"actor", "persistence", "flash"} <= packages <= {*BELOW, *ON_TOP}


def test_no_module_imports_from_a_layer_above_or_beside_it():
    found = {name: upward_imports(name, text) for name, text in sources().items()}
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


def test_the_core_touches_no_clock_socket_file_or_random_source():
    found = {
        name: outside_world(name, text)
        for name, text in sources().items()
        if layer_of(name) in ("actor", "persistence", "flash", "cluster")
        and not name.startswith("perdure.flash.regions.")
    }
    assert "perdure.flash.log" in found
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import perdure.flash.log",
        "def later():\n    from perdure.persistence import Journal",
        "from perdure import boot",
        "from perdure import testkit",
        "from ..remote import frames",
        "import perdure\nperdure.boot()",
        "__import__('perdure.cluster')",
        "import perdure_tools",
    ],
)
def test_an_upward_import_is_seen_in_each_of_its_forms(source):
    assert len(upward_imports("perdure.actor.cell", source)) == 1


@pytest.mark.parametrize(
    "source",
    ["def f():\n    import time", "from os import urandom", "open('x')"],
)
def test_a_reach_for_the_outside_world_is_seen(source):
    assert len(outside_world("perdure.actor.cell", source)) == 1


def loaded_by(interpreter, modules):
    code = "".join(f"import {module}\n" for module in modules)
    done = subprocess.run(
        [interpreter.path, "-c", code + "import sys; print(*sys.modules)"],
        cwd=ROOT,
        env={**os.environ, "MICROPYPATH": ".frozen:lib", "PYTHONPATH": "lib"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return set(done.stdout.split())


def test_importing_a_whole_layer_loads_nothing_above_it(interpreter):
    for layer, below in BELOW.items():
        modules = [
            name.removesuffix(".__init__")
            for name in sources()
            # Some regions need a board's modules.
            if layer_of(name) == layer
            and (interpreter.is_micropython or ".regions." not in name)
        ]
        loaded = loaded_by(interpreter, modules)
        assert set(modules) <= loaded
        assert set(map(layer_of, loaded)) <= {None, layer, *below}


def test_importing_the_package_alone_loads_no_layer(interpreter):
    loaded = loaded_by(interpreter, ["perdure"])
    assert set(filter(layer_of, loaded)) == {"perdure", "perdure._lazy"}
