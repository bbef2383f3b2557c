"""The library's modules, what their global names stand for, and which are joined."""

import ast
import builtins
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from perdure_tools.packing.folding import literal
from perdure_tools.packing.scopes import bound_in, own_nodes

# Modules that are loaded together anyway. Each key's file takes in the siblings listed,
# and those that any of them imports, unless an earlier key has. The rest stay apart.
_JOINED = {
    "perdure": "_messages actor.system actor.ask",
    "perdure.persistence": "persistent_actor stores",
    "perdure.persistence.retention": "",
    "perdure.flash": "store",
    "perdure.flash.regions": "region",
    "perdure.device": "startup",
    "perdure.remote": "extension",
    "perdure.cluster": "config extension",
    "perdure.mqtt": "",
    "perdure.nats": "client jetstream",
    "perdure.nats.journal": "snapshots",
    "perdure.nats.provider": "transport",
    "perdure.nats.membership": "lock",
}
# A package that has no names of its own, and whose modules count as its parent's.
HOLLOW = "perdure.actor"


@dataclass(eq=False)
class Module:
    name: str
    path: str
    tree: ast.Module
    # The module whose file will hold this one's code.
    home: "Module" = field(init=False)
    # What it imports from the library at its top level: a module's name, and a name.
    imports: dict[str, tuple[str, str]] = field(default_factory=dict)
    # Its other global names, and what each is called in `home`.
    names: dict[str, str] = field(default_factory=dict)
    classes: set[str] = field(init=False)
    constants: dict[str, ast.expr] = field(default_factory=dict)
    # For a package: the module of each name that it offers.
    exports: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.home = self
        self.classes = {n.name for n in self.tree.body if isinstance(n, ast.ClassDef)}
        for node in own_nodes(self.tree.body):
            match node:
                case ast.ImportFrom(str(source), aliases) if in_library(source):
                    self.imports |= {
                        a.asname or a.name: (source, a.name) for a in aliases
                    }
                    self.exports |= {
                        a.name: source for a in aliases if a.asname == a.name
                    }
                case ast.Assign([ast.Name("_EXPORTS")], table):
                    for export in ast.literal_eval(table):
                        module, *names = export.lstrip("*").split()
                        self.exports |= dict.fromkeys(names, f"{self.name}.{module}")
        self.names = {n: n for n in bound_in(self.tree.body) if n not in self.imports}

    @property
    def is_package(self) -> bool:
        return self.path.endswith("/__init__.py")

    @property
    def package(self) -> str:
        return self.name if self.is_package else self.name.rpartition(".")[0]


def in_library(module: str) -> bool:
    return module.partition(".")[0] == "perdure"


def module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


class Library:
    def __init__(self, trees: Mapping[str, ast.Module]) -> None:
        modules = [
            Module(name, path, ast.Module([], []) if name == HOLLOW else tree)
            for path, tree in trees.items()
            for name in [module_name(path)]
        ]
        self.modules = {module.name: module for module in modules}
        # Each file's modules, in the order in which they must run.
        self.files: dict[Module, list[Module]] = {}
        self.exported = {name for module in modules for name in module.exports}
        for name, siblings in _JOINED.items():
            if name in self.modules:
                self._join(self.modules[name], siblings.split())
        self.files |= {m: [m] for m in modules if m.home is m and m not in self.files}
        self._find_constants()
        for home, members in self.files.items():
            self._share_names(home, members)

    def find(self, source: str, name: str) -> tuple[Module, str] | Module | None:
        """What `from source import name` gives: a module's global, or a module."""
        module = self.modules.get(source)
        if module is None:
            return None
        if name in module.imports:
            return self.find(*module.imports[name])
        if name in module.names:
            return module, name
        if name in module.exports:
            return self.find(module.exports[name], name)
        return self.modules.get(f"{source}.{name}")

    def _needed_by(self, module: Module) -> Iterator[Module]:
        for source, name in module.imports.values():
            found = self.find(source, name)
            if found is not None:
                yield found if isinstance(found, Module) else found[0]

    def _join(self, home: Module, siblings: list[str]) -> None:
        members: list[Module] = []
        seen = {module for others in self.files.values() for module in others}

        def add(module: Module) -> None:
            belongs = module.package.replace(HOLLOW, "perdure") == home.package
            if module not in seen and (
                module is home or (belongs and not module.is_package)
            ):
                seen.add(module)
                for needed in self._needed_by(module):
                    add(needed)
                module.home = home
                members.append(module)

        add(home)
        for name in siblings:
            add(self.modules.get(f"{home.package}.{name}", home))
        self.files[home] = members

    def _find_constants(self) -> None:
        changed: set[str] = set()
        for module in self.modules.values():
            for node in ast.walk(module.tree):
                match node:
                    case ast.Global(names):
                        changed.update(names)
                    case ast.Attribute(attr=name, ctx=ast.Store() | ast.Del()):
                        changed.add(name)
        done: set[Module] = set()

        def find_in(module: Module) -> None:
            done.add(module)
            for needed in self._needed_by(module):
                if needed not in done:
                    find_in(needed)
            bindings = Counter(bound_in(module.tree.body))
            for name, value in _assignments(module.tree):
                fixed = bindings[name] == 1 and name not in changed
                if fixed and name.isupper() and (known := self._known(module, value)):
                    module.constants[name] = known

        for module in self.modules.values():
            if module not in done:
                find_in(module)

    def _known(self, module: Module, value: ast.expr) -> ast.expr | None:
        library = self

        class Substitution(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.expr:
                found = library.find(module.name, node.id)
                if isinstance(found, tuple):
                    return found[0].constants.get(found[1], node)
                return node

        copy = ast.parse(ast.unparse(value), mode="eval").body
        return literal(Substitution().visit(copy))

    def _share_names(self, home: Module, members: list[Module]) -> None:
        """What joining has made private gets an underscore, and clashes get more."""
        prefix = home.name + "."
        taken: dict[str, object] = dict.fromkeys(dir(builtins))
        # Importing a module sets the name in its package.
        taken |= {n.removeprefix(prefix): n for n in self.modules}
        taken |= {name: (at, name) for name, at in home.exports.items()}
        for module in [home, *members]:
            meanings = self._meanings(module)
            for name, meaning in meanings.items():
                shared = "_" * (name[0] != "_" and self._is_hidden(meaning)) + name
                if module is home and name not in module.imports:
                    taken[shared] = meaning
                while taken.setdefault(shared, meaning) != meaning:
                    shared += "_"
                module.names[name] = shared

    def _is_hidden(self, meaning: object) -> bool:
        """A class keeps its name, which shows in errors and in its instances' text."""
        match meaning:
            case str(source), str(name) if source in self.modules:
                module = self.modules[source]
                joined = module.home is not module and name not in self.exported
                return joined and name not in module.classes
        return False

    def _meanings(self, module: Module) -> dict[str, object]:
        """Equal for two modules' globals that are certain to be the same object."""
        meanings: dict[str, object] = {n: (module.name, n) for n in module.names}
        bindings = Counter(bound_in(module.tree.body))
        for node in module.tree.body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    if bindings[name := alias.asname or alias.name] == 1:
                        meanings[name] = getattr(node, "module", ""), alias.name
        for name, origin in module.imports.items():
            found = self.find(*origin)
            if isinstance(found, tuple):
                meanings[name] = found[0].name, found[1]
                if found[0].home is module.home:
                    del meanings[name]
            elif found is not None:
                meanings[name] = found.name
        return {n: m for n, m in meanings.items() if n not in module.constants}


def _assignments(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value):
                yield name, value
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, value in zip(targets, values):
                    if isinstance(target, ast.Name):
                        yield target.id, value
