"""The library's modules, and what each of their global names stands for."""

import ast
import copy
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from perdure_tools.packing.folding import Folder, literal, truth
from perdure_tools.packing.scopes import all_nodes, bound_in
from perdure_tools.packing.symbols import in_library, symbol

# A module, and one of its names or "" for the module itself.
Origin = tuple[str, str]


@dataclass(eq=False)
class Module:
    name: str
    path: str
    # Its top-level statements, except those that became the fields below.
    statements: list[ast.stmt] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    classes: set[str] = field(default_factory=set)
    constants: dict[str, ast.expr] = field(default_factory=dict)
    aliases: dict[str, Origin] = field(default_factory=dict)
    # What it imports from the library as it loads.
    imports: list[Origin] = field(default_factory=list)
    # From a package's `_EXPORTS`: the module of each name that loads on first use.
    exports: dict[str, str] = field(default_factory=dict)
    # Its globals that the app assigns to.
    patched: set[str] = field(default_factory=set)

    @property
    def is_package(self) -> bool:
        return self.path.endswith("/__init__.py")

    def public_names(self) -> list[str]:
        offered = [*self.names, *self.exports, *self.constants]
        if self.is_package and not self.exports:
            offered += (
                name for name, (at, _) in self.aliases.items() if in_library(at)
            )
        return sorted({name for name in offered if not name.startswith("_")})


def module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def packages_above(module: str) -> list[str]:
    """Outermost first."""
    return [module[: dot.start()] for dot in re.finditer(r"\.", module)]


def origins(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Origin, Origin]]:
    """For each name that `node` binds: the name, what it is, and what is loaded."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            origin = node.module or "", alias.name
            yield alias.asname or alias.name, origin, origin
        else:
            top = alias.name.partition(".")[0]
            meant = alias.name if alias.asname else top
            yield alias.asname or top, (meant, ""), (alias.name, "")


class Library:
    """Reads each module when it is first asked for."""

    def __init__(
        self, sources: Mapping[str, bytes], assigned: Collection[str] = ()
    ) -> None:
        """`assigned` has the paths, such as "perdure.codec.MAX_SIZE", that the app sets."""
        self.sources, self.assigned = sources, assigned
        self.paths = {module_name(path): path for path in sorted(sources)}
        # The symbols that are assigned again after their module has loaded.
        self.variables: set[str] = set()
        # The modules that the code which has been resolved gives to `unload`.
        self.unloaded: set[str] = set()
        self._modules: dict[str, Module] = {}
        self._closures: dict[str, list[str]] = {}

    def __getitem__(self, name: str) -> Module:
        if name not in self._modules:
            self._modules[name] = Module(name, self.paths[name])
            _Reader(self, self._modules[name]).read()
        return self._modules[name]

    def layer_of(self, module: str) -> str:
        """The public package below `perdure` that holds it, or "" if there is none."""
        name = (module + ".").split(".")[1]
        is_layer = f"perdure/{name}/__init__.py" in self.sources and name[0] != "_"
        return name if is_layer else ""

    def find(self, source: str, name: str) -> Origin | None:
        """Where the thing is defined that `from source import name` gives."""
        if not in_library(source):
            return source, name
        if source not in self.paths:
            return None
        module = self[source]
        if not name or name in module.names or name in module.constants:
            return source, name
        if module.aliases.get(name, (source, name)) != (source, name):
            return self.find(*module.aliases[name])
        if name in module.exports:
            return self.find(module.exports[name], name)
        return self.find(f"{source}.{name}", "")

    def constant(self, origin: Origin) -> ast.expr | None:
        source, name = origin
        return (
            copy.copy(self[source].constants.get(name)) if in_library(source) else None
        )

    def loaded_by(self, source: str, name: str) -> list[str]:
        """The modules that `from source import name` asks for, in order."""
        loaded = [
            each for each in (*packages_above(source), source) if each in self.paths
        ]
        if source in loaded and name in self[source].exports:
            return loaded + self.loaded_by(self[source].exports[name], name)
        if (
            source in loaded
            and name
            and self.find(source, name) == (f"{source}.{name}", "")
        ):
            return [*loaded, f"{source}.{name}"]
        return loaded

    def closure(self, name: str) -> list[str]:
        """All that a module imports as it loads, however indirectly, and then itself."""
        if name not in self._closures:
            self._closures[name] = []  # A cycle ends here.
            found: list[str] = []
            for origin in self[name].imports:
                for needed in self.loaded_by(*origin):
                    if needed == origin[0] or needed not in packages_above(name):
                        found += self.closure(needed)
            self._closures[name] = list(dict.fromkeys([*found, name]))
        return self._closures[name]


class _Reader(Folder):
    """Fills in a module from its top level."""

    def __init__(self, library: Library, module: Module) -> None:
        self._library, self._module = library, module
        self._source = library.sources[module.path]

    def read(self) -> None:
        module = self._module
        statements = list(self._running(ast.parse(self._source).body))
        bindings = Counter(bound_in(statements))
        if module.aliases.get("perdure") == ("perdure", ""):
            bindings["perdure"] = 1  # Each `import perdure.x` binds it again.
        for names in re.findall(rb"^ +global (.*)", self._source, re.M):
            bindings.update(re.findall(r"\w+", names.decode()) * 2)
        assigned = self._library.assigned
        module.patched = {n for n in bindings if f"{module.name}.{n}" in assigned}
        bindings.update(module.patched)
        for name in (name for name, count in bindings.items() if count > 1):
            module.constants.pop(name, None)
            module.aliases.pop(name, None)
            self._library.variables.add(symbol(module.name, name))
        known = {*module.constants, *module.aliases}
        module.names = set(bindings) - known
        classes = (each.name for each in statements if isinstance(each, ast.ClassDef))
        module.classes = {name for name in classes if bindings[name] == 1}
        module.statements = [
            each
            for each in statements
            if not known.issuperset(bound_in([each]) or [""])
        ]

    def visit_Name(self, node: ast.Name) -> ast.expr:
        origin = self._library.find(self._module.name, node.id)
        return origin and self._library.constant(origin) or super().visit_Name(node)

    def _value(self, node: ast.expr) -> ast.expr | None:
        """The literal that `node` folds to, or None. `node` is not changed."""
        if any(
            isinstance(n, ast.Lambda | ast.Dict | ast.Tuple) for n in all_nodes(node)
        ):
            return None
        return literal(self.visit(copy.deepcopy(node)))

    def _running(self, body: list[ast.stmt]) -> Iterator[ast.stmt]:
        """The statements that MicroPython runs, but for those of the lazy loader."""
        for node in body:
            match node:
                case ast.If(test) if (known := self._value(test)) is not None:
                    yield from self._running(node.body if truth(known) else node.orelse)
                case ast.AnnAssign(target, _, value) if value:
                    assignment = ast.Assign([target], value, lineno=node.lineno)
                    yield from self._running([assignment])
                case ast.Assign([ast.Name("_EXPORTS")], table):
                    self._read_exports(ast.literal_eval(table))
                case (
                    ast.AnnAssign()
                    | ast.Assign([ast.Name("TYPE_CHECKING" | "const")])
                    | ast.Expr(
                        ast.Constant() | ast.Call(_, [ast.Call(ast.Name("globals"))])
                    )
                    | ast.ImportFrom("micropython", [ast.alias("const")])
                ):
                    pass
                case ast.FunctionDef(
                    "__getattr__", _, [ast.Return(ast.Call(_, [_, _, table]))]
                ):
                    if isinstance(table, ast.Tuple):
                        self._read_exports(ast.literal_eval(table))
                case ast.Assign([ast.Tuple(targets)], value) if parts := _parts(
                    value, targets
                ):
                    for each, part in zip(targets, parts):
                        assignment = ast.Assign([each], part, lineno=node.lineno)
                        yield from self._running([assignment])
                case ast.Assign([ast.Name(name)], value):
                    self._read_assignment(name, value)
                    yield node
                case ast.Import() | ast.ImportFrom():
                    yield from self._read_import(node)
                case _:
                    yield node

    def _read_exports(self, table: tuple[str, ...]) -> None:
        for export in table:
            name, *names = export.lstrip("*").split()
            self._module.exports |= dict.fromkeys(names, f"{self._module.name}.{name}")

    def _read_assignment(self, name: str, value: ast.expr) -> None:
        module = self._module
        match value:
            case ast.Name(other) if other in module.aliases and other != name:
                module.aliases[name] = module.aliases[other]
            case ast.Call(
                ast.Name("__import__"), [ast.Constant(str(source))]
            ) if source.isidentifier() and not in_library(source):
                module.aliases[name] = source, ""
            case _ if (name.isupper() or name == "__version__") and (
                known := self._value(value)
            ):
                module.constants[name] = known

    def _read_import(self, node: ast.Import | ast.ImportFrom) -> Iterator[ast.stmt]:
        for alias, (name, origin, loaded) in zip(node.names, origins(node)):
            if in_library(loaded[0]):
                self._module.imports.append(loaded)
                self._module.aliases[name] = origin
            elif origin == loaded and "." not in origin[0]:
                self._module.aliases[name] = origin
            single = copy.copy(node)
            single.names = [alias]
            yield single


def _parts(value: ast.expr, targets: list[ast.expr]) -> list[ast.expr]:
    """What `A, B = 0, 1` or `A, B = range(2)` gives each name."""
    numbers: list[ast.expr] = []
    match value:
        case ast.Tuple(numbers):
            pass
        case ast.Call(ast.Name("range"), limits) if all(map(literal, limits)):
            numbers = [ast.Constant(number) for number in eval(ast.unparse(value))]
    is_plain = all(map(literal, numbers)) and all(type(t) is ast.Name for t in targets)
    return numbers if is_plain and len(numbers) == len(targets) else []
