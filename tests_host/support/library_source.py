"""Reads what each module of the library imports, defines and reaches for."""

import ast
import functools
from collections import defaultdict

from support.board_scripts import ROOT


def modules_in(folder):
    """Each module's source, by its dotted name. A package is named by its folder."""
    return {
        ".".join(path.relative_to(folder.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path.read_text("utf-8")
        for path in sorted(folder.rglob("*.py"))
    }


LIBRARY = modules_in(ROOT / "lib/perdure")
TOOLS = modules_in(ROOT / "tools/perdure_tools")
_PACKAGES = {path.parent.name for path in ROOT.glob("lib/perdure/[a-z]*/__init__.py")}
parse = functools.cache(ast.parse)


def package_of(module):
    """The first part after "perdure.", or "root" for its own modules and `_io`."""
    top, _, rest = module.partition(".")
    first = rest.partition(".")[0]
    if top != "perdure":
        return "tools" if top in ("perdure_tools", "dev") else None
    return first if first in _PACKAGES else "root"


@functools.cache
def _exports(package):
    for node in parse(LIBRARY.get(package, "")).body:
        match node:
            case ast.Assign([ast.Name("_EXPORTS")], table):
                rows = [row.lstrip("*").split() for row in ast.literal_eval(table)]
                return {name: f"{package}.{row[0]}" for row in rows for name in row[1:]}
    return {}


def _provider(module, name):
    """The module that `from module import name` loads."""
    if name in _exports(module):
        return _provider(_exports(module)[name], name)
    return f"{module}.{name}" if f"{module}.{name}" in LIBRARY else module


def _running_nodes(node):
    """Like `ast.walk`, without what only a type checker reads."""
    yield node
    match node:
        case ast.If(ast.Name("TYPE_CHECKING")):
            children = node.orelse
        case _:
            children = ast.iter_child_nodes(node)
    for child in children:
        yield from _running_nodes(child)


def imports(module, source, with_types=True):
    """The modules that `source` loads, also in functions and as `perdure.name`."""
    for node in (ast.walk if with_types else _running_nodes)(parse(source)):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=start, names=names, level=level):
                parts = module.split(".")[:-level] + ([start] if start else [])
                yield from (_provider(".".join(parts), alias.name) for alias in names)
            case ast.Call(func=ast.Name("__import__"), args=[ast.Constant(name), *_]):
                yield name
            case ast.Attribute(value=ast.Name("perdure"), attr=name):
                yield _provider("perdure", name)


def imports_by_string(source):
    """The lines that import by a computed name, outside a package's `__getattr__`."""
    tree = parse(source)
    hooks = [n for n in tree.body if getattr(n, "name", "") == "__getattr__"]
    allowed = {node for hook in hooks for node in ast.walk(hook)}
    loaders = {"__import__"} | {
        alias.asname or alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module == "perdure._lazy"
        for alias in node.names
        if alias.name == "load"
    }
    return [
        node.lineno
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and node.id in loaders and node not in allowed
    ]


def _is_private(name):
    return name.startswith("_") and not name.startswith("__") and name != "_"


def _is_self(node):
    return isinstance(node, ast.Name) and node.id == "self"


def _defined(tree):
    """The private names that `tree` gives to functions, classes, globals and `self`."""
    for node in ast.walk(tree):
        match node:
            case (
                ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name)
            ):
                yield name
            case ast.Name(name, ast.Store()):
                yield name
            case ast.Attribute(value, name, ast.Store()) if _is_self(value):
                yield name


def _reached(tree):
    """The names of attributes in `tree`, also those given to `getattr` and its kin."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name):
                yield name
            case ast.Call(
                ast.Name("getattr" | "hasattr" | "setattr" | "delattr"),
                [_, ast.Constant(str(name)), *_],
            ):
                yield name


def foreign_private_names(sources):
    """For each module, the private names of other packages that it imports, reads, sets,
    asks for by `hasattr`, or shares with a base class."""
    owners, classes = defaultdict(set), defaultdict(list)
    for module, source in sources.items():
        for name in filter(_is_private, _defined(parse(source))):
            owners[name].add(package_of(module))
        for node in ast.walk(parse(source)):
            if isinstance(node, ast.ClassDef):
                classes[node.name].append((module, node))

    def inherited(module, cls):
        """Pairs of a package, and a name that it defines in a base of `cls`."""
        near = {module, *imports(module, sources[module])}
        for base in cls.bases:
            name = ast.unparse(base).partition("[")[0].rpartition(".")[2]
            for home, parent in classes[name]:
                if home in near and parent is not cls:
                    yield from ((package_of(home), each) for each in _defined(parent))
                    yield from inherited(home, parent)

    found = defaultdict(set)
    for module, source in sources.items():
        package, tree = package_of(module), parse(source)
        for name in _reached(tree):
            if owners[name] and package not in owners[name]:
                found[module].add(name)
        for node in ast.walk(tree):
            match node:
                case ast.ImportFrom(str(start), aliases):
                    for alias in aliases:
                        home = _provider(start, alias.name)
                        is_module = home.endswith("." + alias.name)
                        if package_of(home) not in (None, package) and not is_module:
                            found[module].add(alias.name)
                case ast.ClassDef():
                    members = {n.name for n in node.body if hasattr(n, "name")}
                    used = members | set(_reached(node))
                    for home, name in inherited(module, node):
                        if home != package and name in used:
                            found[module].add(name)
    private = {m: sorted(filter(_is_private, names)) for m, names in found.items()}
    return {module: names for module, names in private.items() if names}
