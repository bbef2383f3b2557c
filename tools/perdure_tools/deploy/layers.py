"""Works out which of the library's layers, its subpackages, an app can come to load.

Layers go whole, since they load their own modules on first use.
"""

import ast
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import perdure

_LIBRARY = Path(perdure.__file__).parent
# Stands for the modules at the top of the package, which every layer needs.
_CORE = ""
# boot(), in the device layer, loads these only for the settings' "cluster" and "nats".
_FOR_CLUSTERS = {"cluster", "nats", "remote"}


def library_sources(
    modules: Iterable[ast.Module], clustered: bool = False, on_nats: bool = False
) -> dict[str, bytes]:
    """The files that these modules need, keyed like "perdure/actor/cell.py"."""
    needed: set[str] = set()
    waiting = {layer for module in modules for layer in _layers_named(module)}
    while waiting:
        layer = waiting.pop()
        needed.add(layer)
        named = {
            name for path in _paths(layer) for name in _layers_in(path.read_bytes())
        }
        if layer == "device":
            named = named | {"cluster"} if clustered else named - _FOR_CLUSTERS
            named.discard("mqtt")  # The caller names it if the settings do.
            named = named | {"nats"} if on_nats else named - {"nats"}
        elif layer == "nats":
            named -= _FOR_CLUSTERS  # Whoever builds a cluster on it names those too.
        waiting |= named - needed
    return _read(path for layer in sorted(needed) for path in _paths(layer))


def all_sources() -> dict[str, bytes]:
    return _read(sorted(_LIBRARY.rglob("*.py")))


def _read(paths: Iterable[Path]) -> dict[str, bytes]:
    return {p.relative_to(_LIBRARY.parent).as_posix(): p.read_bytes() for p in paths}


def _paths(layer: str) -> list[Path]:
    return sorted((_LIBRARY / layer).rglob("*.py") if layer else _LIBRARY.glob("*.py"))


@functools.lru_cache(maxsize=512)
def _layers_in(source: bytes) -> frozenset[str]:
    return frozenset(_layers_named(ast.parse(source)))


@functools.cache
def _layer_by_name() -> dict[str, str]:
    """For each X, the layer that `perdure.X` loads."""
    layers = {path.parent.name: path.parent.name for path in _LIBRARY.glob("*/*.py")}
    for export in vars(perdure)["_EXPORTS"]:
        module, *names = export.split()
        layer = layers.get(module.lstrip("*").partition(".")[0], _CORE)
        layers |= dict.fromkeys(names, layer)
    return layers


def _layers_named(module: ast.Module) -> set[str]:
    known, found = _layer_by_name(), set()
    for dotted in _names_used(module):
        package, _, rest = dotted.partition(".")
        name = rest.partition(".")[0]
        if package == "perdure":
            found |= {_CORE, known.get(name, _CORE)}
            if name == "*":
                found |= {known[each] for each in known if each != known[each]}
    return found


def _names_used(module: ast.Module) -> Iterator[str]:
    nodes = list(_running_nodes(module))
    aliases = {"perdure"} | {
        node.asname
        for node in nodes
        if isinstance(node, ast.alias) and node.name == "perdure"
    }
    looked_into = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(str(source), names, 0):
                yield from (f"{source}.{alias.name}" for alias in names)
            case ast.Attribute(ast.Name(owner), name) if owner in aliases:
                yield f"perdure.{name}"
            case ast.Name(name) if name in aliases and node not in looked_into:
                yield "perdure.*"  # Passed on, as to getattr: any export may be used.
            case ast.Call(ast.Name("__import__"), [ast.Constant(str(name)), *_]):
                yield "perdure.*" if name == "perdure" else name


def _running_nodes(node: ast.AST) -> Iterator[ast.AST]:
    waiting = [node]
    while waiting:
        node = waiting.pop()
        yield node
        match node:
            case ast.If(ast.Name("TYPE_CHECKING"), _, otherwise):
                waiting += otherwise
            case _:
                waiting += ast.iter_child_nodes(node)
