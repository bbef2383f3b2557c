"""Imports point one way, packages use only what others offer by name, and the core
gets the outside world handed to it."""

import ast
import graphlib
import os
import subprocess

import pytest

from support.board_scripts import ROOT
from support.library_source import (
    LIBRARY,
    TOOLS,
    foreign_private_names,
    imports,
    imports_by_string,
    package_of,
)

BELOW = {
    "root": set(),
    "flash log": {"root"},
    "store": {"root", "flash log"},
    "actor": {"root"},
    "persistence": {"root", "actor"},
    "flash stores": {"root", "flash log", "store", "actor", "persistence"},
    "remote": {"root", "actor"},
    "cluster": {"root", "actor", "remote"},
    "mqtt": {"root", "actor"},
}
ON_TOP = {"nats", "device", "homeassistant", "management", "testkit"}
FLASH_STORES = {
    f"perdure.flash.{name}"
    for name in "store journal snapshots values caretaker".split()
}
PURE_LAYERS = ("actor", "persistence", "flash log", "flash stores", "store", "cluster")
# None of these tells the time, or reaches a file, a socket or a random source.
PURE_MODULES = set(
    "array binascii builtins collections errno gc hashlib heapq json math micropython"
    " perdure struct sys typing".split()
)
# These names are public despite the underscore. The manual tells the authors of
# transports to call `_wake_for`, and Python and MicroPython document the others.
DOCUMENTED = {"_wake_for", "_fields", "_replace", "_machine"}
# `perdure check` watches the library from inside, since hooks would cost every board heap.
WATCHED_BY_CHECK = {
    "perdure_tools.check.child.booting": ["_submit"],
    "perdure_tools.check.child.observer": (
        "_actor _base _cls _engine _inspected _perdure_overrides _recovered _registered"
        " _retainer _snapshot _store _system _watermark"
    ).split(),
    "perdure_tools.check.child.session": ["_system"],
}


def layer_of(module):
    package = package_of(module)
    if package == "flash":
        return "flash stores" if module in FLASH_STORES else "flash log"
    return package


def upward_imports(module, source):
    own = layer_of(module)
    allowed = {None, own, *BELOW.get(own, {*BELOW, *ON_TOP})}
    # A package's own file only names what it offers, for type checkers.
    is_package = any(name.startswith(module + ".") for name in LIBRARY)
    found = imports(module, source, with_types=not is_package)
    return [name for name in found if layer_of(name) not in allowed]


def outside_world(module, source):
    found = [n for n in imports(module, source) if n.split(".")[0] not in PURE_MODULES]
    nodes = ast.walk(ast.parse(source))
    return found + [n.id for n in nodes if isinstance(n, ast.Name) and n.id == "open"]


def import_cycle(sources):
    graph = {
        module: set(imports(module, source, with_types=False)) - {module}
        for module, source in sources.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_every_package_has_a_place_among_the_layers():
    assert set(map(layer_of, LIBRARY)) == {*BELOW, *ON_TOP}


def test_the_library_has_no_import_cycle():
    assert import_cycle(LIBRARY) is None


def test_a_cycle_is_seen_inside_a_function_but_not_in_types():
    first = {"perdure.a": "from perdure.b import B"}
    hidden = "def later():\n    from perdure.a import A"
    for_types = "if TYPE_CHECKING:\n    from perdure.a import A"
    assert set(import_cycle(first | {"perdure.b": hidden})) == {*first, "perdure.b"}
    assert import_cycle(first | {"perdure.b": for_types}) is None


def test_only_the_lazy_loader_imports_by_string():
    found = {name: imports_by_string(source) for name, source in LIBRARY.items()}
    assert [name for name, lines in found.items() if lines] == ["perdure._lazy"]


def test_an_import_by_string_is_seen_outside_a_packages_getattr():
    loader = "from perdure._lazy import load\ndef %s(name):\n    return load(name)"
    assert imports_by_string("__import__('perdure.' + name)") == [1]
    assert imports_by_string(loader % "part") == [3]
    assert imports_by_string(loader % "__getattr__") == []


def test_no_package_touches_a_private_name_of_another():
    found = {
        module: private
        for module, names in foreign_private_names(LIBRARY | TOOLS).items()
        if (private := [name for name in names if name not in DOCUMENTED])
    }
    assert found == WATCHED_BY_CHECK


@pytest.mark.parametrize(
    "source",
    [
        "def f(ref): return ref._mailbox",
        "def f(ref): ref._mailbox = []",
        "def f(ref): return hasattr(ref, '_mailbox')",
        "from perdure.actor.cell import _mailbox",
        "from perdure.actor.cell import Cell\nclass A(Cell):\n def _mailbox(self): ...",
        "from perdure.actor.cell import Cell\nclass A(Cell):\n def f(self): self._mailbox = 1",
    ],
)
def test_the_use_of_a_private_name_is_seen_in_each_of_its_forms(source):
    cell = {"perdure.actor.cell": LIBRARY["perdure.actor.cell"]}
    outside, inside = {"perdure.remote.x": source}, {"perdure.actor.x": source}
    assert foreign_private_names(cell | outside) == {"perdure.remote.x": ["_mailbox"]}
    assert foreign_private_names(cell | inside) == {}


def test_no_module_imports_from_a_layer_above_or_beside_it():
    found = {name: upward_imports(name, text) for name, text in LIBRARY.items()}
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


def test_the_core_touches_no_clock_socket_file_or_random_source():
    found = {
        name: outside_world(name, text)
        for name, text in LIBRARY.items()
        if layer_of(name) in PURE_LAYERS
        and not name.startswith("perdure.flash.regions")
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
            name
            for name in LIBRARY
            # Some of flash.regions imports modules that only MicroPython has.
            if layer_of(name) == layer
            and (interpreter.is_micropython or ".regions." not in name)
        ]
        loaded = loaded_by(interpreter, modules)
        assert set(modules) <= loaded
        assert set(map(layer_of, loaded)) <= {None, layer, *below}


def test_importing_the_package_alone_loads_no_layer(interpreter):
    loaded = loaded_by(interpreter, ["perdure"])
    assert set(filter(layer_of, loaded)) == {"perdure", "perdure._lazy"}
