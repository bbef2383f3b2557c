"""Gives private names short ones, and the same one to names that can never meet.

MicroPython keeps each distinct name on the heap, in a table that grows by doubling.
"""

import ast
import builtins
import itertools
import re
import string
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from perdure_tools.packing.scopes import Function, bound_by, parameters

# The manual tells authors of transports to call it.
_OFFERED = {"_wake_for"}
# Where a name is set through something other than `self`, on whatever object.
_ANYWHERE = "anywhere"
# An app may inherit from any two public classes at once.
_PUBLIC = "public"


def is_private(name: str) -> bool:
    return name.startswith("_") and not name.startswith("__") and name != "_"


def short_names(
    files: Iterable[ast.Module], exported: Collection[str]
) -> dict[str, str]:
    """For each private name that the library sets, and that no text of it mentions."""
    files = list(files)
    families = _families(files, exported)
    # The namespaces that hold each name: files, and families of classes.
    places: dict[str, set[object]] = defaultdict(set)
    mentioned = set(_OFFERED)
    for tree in files:
        for name, place in _settings(tree, families):
            if is_private(name):
                places[name].add(place)
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                mentioned.update(re.findall(r"\w+", node.value))
    # An empty set for each short name that is given out, to fill with its places.
    occupied: dict[str, set[object]] = defaultdict(set)
    short = {}
    for name, wanted in places.items():
        if name not in mentioned:
            short[name] = next(n for n in _spellings() if _fits(wanted, occupied[n]))
            occupied[short[name]] |= wanted
    return short


def _fits(wanted: set[object], occupied: set[object]) -> bool:
    if _ANYWHERE in wanted | occupied and occupied:
        # Even so, an attribute cannot meet a name that is only ever a file's global.
        return any(
            all(isinstance(place, ast.Module) for place in places)
            for places in (wanted, occupied)
        ) and wanted.isdisjoint(occupied)
    return wanted.isdisjoint(occupied)


def _spellings() -> Iterator[str]:
    """An app's own names are unlikely to begin with an underscore and a digit."""
    for length in itertools.count():
        for rest in itertools.product(string.ascii_letters, repeat=length):
            yield from (f"_{digit}{''.join(rest)}" for digit in string.digits)


def _families(files: list[ast.Module], exported: Collection[str]) -> dict[str, str]:
    """One name for all classes that are related by inheritance, by each one's name."""
    parent: dict[str, str] = {}

    def root(name: str) -> str:
        while parent.setdefault(name, name) != name:
            name = parent[name]
        return name

    nodes = [node for tree in files for node in ast.walk(tree)]
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    own = {each.name for each in classes}
    aliases = {n.asname: n.name for n in nodes if isinstance(n, ast.alias) and n.asname}
    for each in classes:
        bases = [ast.unparse(base).rpartition(".")[2] for base in each.bases]
        bases = [aliases.get(base, base) for base in bases]
        # A base that is not plainly one of the library's classes may be any of them.
        kin = [b if b in own else _PUBLIC for b in bases if not hasattr(builtins, b)]
        for relative in kin + [_PUBLIC] * (each.name in exported):
            parent[root(each.name)] = root(relative)
    return {each.name: root(each.name) for each in classes}


def _settings(
    tree: ast.Module, families: Mapping[str, str]
) -> Iterator[tuple[str, object]]:
    """Each name that a file sets, with the namespace that it is set in."""

    def within(
        node: ast.AST, family: str, in_body: bool
    ) -> Iterator[tuple[str, object]]:
        if name := bound_by(node):
            yield name, family if in_body else tree
        match node:
            case ast.Name(name) | ast.arg(name) if in_body:
                yield name, family  # A class's body looks there first.
            case ast.arg(name):
                yield name, tree
            case ast.Attribute(owner, name, ast.Store()):
                is_own = isinstance(owner, ast.Name) and owner.id == "self"
                yield name, family if is_own else _ANYWHERE
            case ast.ClassDef(name):
                family, in_body = families[name], True
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                in_body = False
        for child in ast.iter_child_nodes(node):
            yield from within(child, family, in_body)

    return within(tree, _ANYWHERE, False)


def rename(tree: ast.AST, new: Mapping[str, str]) -> None:
    """Respells these names wherever they stand, whatever they name."""
    for node in ast.walk(tree):
        for part in "id", "attr", "name", "asname", "arg":
            if (old := getattr(node, part, "")) in new:
                setattr(node, part, new[old])
        if isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [new.get(name, name) for name in node.names]


def shorten_parameters(files: Iterable[ast.Module]) -> None:
    """A private function's parameters need no names unless a call gives them by name."""
    nodes = [node for tree in files for node in ast.walk(tree)]
    keywords = {node.arg for node in nodes if isinstance(node, ast.keyword)}
    for function in nodes:
        if isinstance(function, Function) and is_private(
            getattr(function, "name", "_a")
        ):
            _shorten_parameters(function, keywords | {"self"})


def _shorten_parameters(function: Function, kept: Collection[str | None]) -> None:
    body = function.body if isinstance(function.body, list) else [function.body]
    inside = [node for statement in body for node in ast.walk(statement)]
    variables = [node for node in inside if isinstance(node, ast.Name | ast.arg)]
    used = {node.id if isinstance(node, ast.Name) else node.arg for node in variables}
    used |= {each.arg for each in parameters(function)}
    # Renaming what a definition, an import or a handler binds would take more care.
    awkward = {bound_by(node) for node in inside if not isinstance(node, ast.Name)}
    if any(isinstance(n, ast.ClassDef | ast.Global | ast.Nonlocal) for n in inside):
        return
    unused = (
        name for letter in string.ascii_uppercase if (name := "_" + letter) not in used
    )
    new = {
        each.arg: next(unused)
        for each in parameters(function)
        if each.arg not in kept and each.arg not in awkward and len(each.arg) > 2
    }
    for node in [*variables, *parameters(function)]:
        part = "id" if isinstance(node, ast.Name) else "arg"
        setattr(node, part, new.get(getattr(node, part), getattr(node, part)))
