"""Gives private names short ones, and the same one to names that can never meet.

MicroPython keeps each distinct name on the heap, in a table that grows by doubling.
"""

import ast
import itertools
import re
import string
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from perdure_tools.packing.scopes import Function, bound_by, parameters

# The manual tells authors of transports to call it.
_OFFERED = {"_wake_for"}
# Where a name is set through something other than `self`, on whatever object.
_ANYWHERE = "any object"
# An app's class may extend any two of these, or of their public subclasses, at once.
_CONTRACTS = """
Actor BlockListProvider ClusterProvider Exception Extension ExtensionId Journal
PlacementLock SnapshotStore Toolbox Transport ValueError
""".split()
_APPS_CLASS = "an app's class"


def is_private(name: str) -> bool:
    return name.startswith("_") and not name.startswith("__") and name != "_"


def short_names(
    files: Iterable[ast.Module], exported: Collection[str]
) -> dict[str, str]:
    """For each private name that the library sets, and that no text of it mentions."""
    files = list(files)
    heirs = _heirs(files, exported)
    # The namespaces that hold each name: files, and classes with their instances.
    places: dict[str, set[object]] = defaultdict(set)
    mentioned = set(_OFFERED)
    for tree in files:
        for name, place in _settings(tree):
            if is_private(name):
                places[name] |= heirs.get(place, {place})
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                mentioned.update(re.findall(r"\w+", node.value))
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


def _heirs(
    files: list[ast.Module], exported: Collection[str]
) -> dict[object, set[object]]:
    """For each class's name, the classes whose instances have its attributes."""
    nodes = [node for tree in files for node in ast.walk(tree)]
    # What else a base's name may stand for, and what each class extends.
    above: dict[str, set[str]] = defaultdict(set)
    for node in nodes:
        match node:
            case ast.ClassDef(name, bases):
                above[name] |= {ast.unparse(b).rpartition(".")[2] for b in bases}
            case ast.alias(name, str(alias)) | ast.Assign(
                [ast.Name(alias)], ast.Name(name)
            ):
                above[alias].add(name)
    heirs: dict[object, set[object]] = defaultdict(set)
    for name in {node.name for node in nodes if isinstance(node, ast.ClassDef)}:
        line = [name]
        for each in line:
            line += above[each].difference(line)
        is_open = name in exported and not set(line).isdisjoint(_CONTRACTS)
        for each in line:
            heirs[each] |= {name, _APPS_CLASS} if is_open else {name}
    return heirs


def _settings(tree: ast.Module) -> Iterator[tuple[str, object]]:
    """Each name that a file sets, and where: in the file, a named class, or anywhere."""
    waiting: list[tuple[ast.AST, str, bool]] = [(tree, _ANYWHERE, False)]
    while waiting:
        node, within, in_class_body = waiting.pop()
        if name := bound_by(node):
            yield name, within if in_class_body else tree
        match node:
            case ast.Name(name) if in_class_body:
                yield name, within  # A class's body looks there first.
            case ast.arg(name):
                yield name, tree
            case ast.Attribute(owner, name, ast.Store()):
                is_own = isinstance(owner, ast.Name) and owner.id == "self"
                yield name, within if is_own else _ANYWHERE
            case ast.ClassDef(name):
                within, in_class_body = name, True
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                # Its defaults and decorators belong to the scope around it.
                outside = [node.args, *getattr(node, "decorator_list", ())]
                for part in outside if in_class_body else ():
                    yield from (
                        (n.id, within) for n in ast.walk(part) if type(n) is ast.Name
                    )
                in_class_body = False
        children = reversed(list(ast.iter_child_nodes(node)))
        waiting += [(child, within, in_class_body) for child in children]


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
