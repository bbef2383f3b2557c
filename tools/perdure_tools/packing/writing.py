"""Writes a part's source, with the names that MicroPython holds most cheaply."""

import ast
import builtins
import itertools
import keyword
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from perdure_tools.packing.attributes import short_names
from perdure_tools.packing.bytecode import SPARE_NAME
from perdure_tools.packing.scopes import (
    Definition,
    all_nodes,
    bound_by,
    bound_in,
    own_nodes,
    statements_in,
)
from perdure_tools.packing.splitting import Part, Parts
from perdure_tools.packing.symbols import (
    MEMBER,
    RUNTIME,
    AsString,
    ThroughModule,
    in_library,
    is_symbol,
    module_of,
    name_of,
    symbol,
)

# Bytecode names the first this many entries of a file's table of names in one byte.
_SHORT_INDEXES = 124
_BUILT_IN = frozenset(dir(builtins))
# A built-in is found only once all of a module's globals have been searched for it. So
# a module with many imports these, which busy code uses.
_MANY_GLOBALS = 30
_QUICK = "bytearray bytes getattr int isinstance len max memoryview min type".split()
_ROOT = symbol(RUNTIME)


@dataclass(frozen=True)
class Place:
    """Where a line of a part came from."""

    path: str
    line: int
    can_raise: bool
    # Whether it is a class, or one of its members, and so runs as the part loads.
    is_of_class: bool


class Writer:
    """Names the globals of one part, and then writes it."""

    def __init__(
        self,
        part: Part,
        parts: Parts,
        attributes: Mapping[str, str],
        variables: Collection[str],
    ) -> None:
        self._part, self._parts, self._attributes = part, parts, attributes
        self._variables = variables
        self._nodes = [
            node for unit in part.units for node in all_nodes(unit.statement)
        ]
        # What each symbol that is one of this file's globals is called.
        self.globals: dict[str, str] = {}
        self._uses: Counter[str] = Counter()
        self._plain_names: Counter[str] = Counter()

    def name_globals(self, earlier: Mapping[Part, "Writer"]) -> None:
        """A global borrows the name of an attribute, which the file has to hold anyway."""
        wanted: Counter[str] = Counter()
        for node in self._nodes:
            name = node.id if isinstance(node, ast.Name) else bound_by(node)
            if isinstance(node, ast.Attribute):
                self._uses[self._attribute(node.attr)] += 1
            elif isinstance(node, ast.arg):
                self._uses[node.arg] += 1
                self._plain_names[node.arg] += 1
            elif name and is_symbol(name):
                if self._is_global(name, node):
                    wanted[name] += 1
                elif name_of(name) or self._loads(name):
                    wanted[_ROOT] += 1
            elif name and not name.startswith(MEMBER):
                self._plain_names[name] += 1
            elif name:
                self._uses[self._attribute(name_of(name))] += 0
        taken = {*self._plain_names, *_BUILT_IN, *keyword.kwlist}
        hidden = self._hidden_by_members()
        classes = {
            n
            for u in self._part.units
            for n in u.defines()
            if name_of(n) in u.module.classes
        }

        def choose(name: str, candidates: Iterable[str]) -> None:
            for each in candidates:
                if each not in taken and each not in hidden[name] and each[:2] != "__":
                    taken.add(each)
                    self.globals[name] = each
                    self._uses[each] += wanted[name]
                    return

        module = self._part.module
        patched = (
            [symbol(module.name, name) for name in module.patched] if module else []
        )
        for name in sorted({*classes, *patched}):
            choose(name, [name_of(name)])
        taken |= set(map(name_of, classes))
        for name in () if module else wanted:
            if (home := self._parts.of_symbol.get(name)) and home is not self._part:
                choose(name, [earlier[home].globals[name]])
        borrowed = [] if module else [name for name, _ in self._uses.most_common()]
        for name, _ in wanted.most_common():
            if name not in self.globals:
                choose(name, itertools.chain(borrowed, short_names(())))

    def _attribute(self, name: str) -> str:
        return self._attributes.get(name, name)

    def _is_global(self, name: str, node: ast.AST) -> bool:
        """If not, it is reached through its part at each use."""
        if not in_library(module_of(name)):
            return True
        if not name_of(name) or isinstance(getattr(node, "ctx", None), ThroughModule):
            return False
        home = self._parts.of_symbol[name]
        return home is self._part or (
            home in self._part.needs and name not in self._variables
        )

    def _loads(self, name: str) -> list[Part]:
        """The parts that an import of this module has to ask for."""
        parts = self._parts.holding([module_of(name)]) - self._part.needs - {self._part}
        return sorted(
            parts.difference(*(p.needs for p in parts)), key=lambda p: p.number
        )

    def _hidden_by_members(self) -> dict[str, set[str]]:
        """A class's body looks among its own names first."""
        hidden = defaultdict(set)
        for node in self._nodes:
            if isinstance(node, ast.ClassDef):
                members = {
                    self._attribute(name_of(name)) for name in bound_in(node.body)
                }
                evaluated = list(own_nodes(node.body))
                for each in [
                    n for n in evaluated if isinstance(n, Definition | ast.Lambda)
                ]:
                    for field in "args", "decorator_list", "bases":
                        value = getattr(each, field, [])
                        for outside in value if isinstance(value, list) else [value]:
                            evaluated += all_nodes(outside)
                for each in [n for n in evaluated if hasattr(n, "generators")]:
                    evaluated += all_nodes(each)
                for name in [
                    _ROOT,
                    *(n.id for n in evaluated if isinstance(n, ast.Name)),
                ]:
                    hidden[name] |= members
        return hidden

    def write(
        self, writers: Mapping[Part, "Writer"], packing: str
    ) -> tuple[str, dict[int, Place]]:
        """The source, and where each of its statements came from, by its line."""
        body: list[ast.stmt] = []
        places: list[Place] = []
        for unit in self._part.units:
            body.append(statement := self._with_its_name(unit.statement))
            members = (
                [unit.statement, *unit.statement.body]
                if isinstance(unit.statement, ast.ClassDef)
                else []
            )
            for each in statements_in([statement]):
                line = getattr(each, "lineno", None) or places[-1].line
                places.append(
                    Place(unit.module.path, line, _can_raise(each), each in members)
                )
        for node in reversed(self._nodes):
            self._respell(node, writers)
        heading = self._heading(writers, packing)
        source = ast.unparse(ast.Module(body, []))
        lines = (vars(each)["lineno"] for each in statements_in(ast.parse(source).body))
        return (
            "\n".join([*heading, source, ""]),
            {
                len(heading) + line: place
                for line, place in zip(lines, places, strict=True)
            },
        )

    def _with_its_name(self, statement: ast.stmt) -> ast.stmt:
        """A class keeps its name, which errors show, even if its global cannot."""
        if isinstance(statement, ast.ClassDef):
            name, spelling = name_of(statement.name), self.globals[statement.name]
            if name != spelling:
                statement.name = name
                code = f"def {spelling}():\n return {name}\n{spelling} = {spelling}()"
                maker, call = ast.parse(code).body
                vars(maker)["body"].insert(0, statement)
                return ast.If(ast.Constant(True), [maker, call], [], lineno=1)
        return statement

    def _respell(self, node: ast.AST, writers: Mapping[Part, "Writer"]) -> None:
        def spelling(name: str) -> str:
            if not is_symbol(name):
                return self._attribute(name_of(name)) if name[0] == MEMBER else name
            if self._is_global(name, node):
                return self.globals[name]
            if not name_of(name):
                loads = [
                    f"{self.globals[_ROOT]}.{part.name}" for part in self._loads(name)
                ]
                return " and ".join(loads) or "pass"
            home = self._parts.of_symbol[name]
            return f"{self.globals[_ROOT]}.{home.name}.{writers[home].globals[name]}"

        match node:
            case ast.Name(name, AsString()):
                node.id = repr(spelling(name))

            case ast.Name(name):
                node.id = spelling(name)

            case ast.Assign([ast.Tuple()], ast.Tuple([_, _, *_])):
                # `a, b = b, a` builds no tuple, but `a, b = (b, a)` does.
                node.value = ast.Name(ast.unparse(node.value)[1:-1])
            case ast.Attribute(attr=name):
                node.attr = self._attribute(name)
            case ast.Global(names):
                node.names = [self.globals.get(name, "unused__") for name in names]
            case ast.alias(asname=str(name)):
                node.asname = spelling(name)
            case ast.ExceptHandler(name=str(name)):
                node.name = spelling(name)
            case _ if isinstance(node, Definition):
                node.name = spelling(node.name)

    def _heading(self, writers: Mapping[Part, "Writer"], packing: str) -> list[str]:
        self._uses.update(
            {n: c for n, c in self._plain_names.items() if n in _BUILT_IN}
        )
        # Each function's frames name its file, which the bytecode is given afterwards.
        for unit in self._part.units:
            functions = sum(
                isinstance(n, Definition) for n in statements_in([unit.statement])
            )
            self._uses[f"{SPARE_NAME}{unit.module.name.replace('.', '_')}"] += functions
        commonest = [name for name, _ in self._uses.most_common(_SHORT_INDEXES)]
        lines = [
            # It never runs, and is freed once the part has loaded.
            f"if not __name__: {', '.join(f'__name__.{name}' for name in commonest) or 0}"
        ] * (len(self._uses) > _SHORT_INDEXES)
        lines.append(f"__import__('perdure')._check({packing!r})")
        imports = defaultdict(list)
        for name, spelling in self.globals.items():
            source, original = module_of(name), name_of(name)
            if home := self._parts.of_symbol.get(name):
                if home is self._part:
                    continue
                source, original = f"perdure.{home.name}", writers[home].globals[name]
            source = "perdure" if source == RUNTIME else source
            if original:
                imports[source].append(f"{original} as {spelling}")
            else:
                lines.append(f"import {source} as {spelling}")
        if len(self.globals) > _MANY_GLOBALS:
            imports["builtins"] += [
                name for name in _QUICK if self._plain_names[name] > 1
            ]
        return lines + [
            f"from {s} import {', '.join(n)}" for s, n in imports.items() if n
        ]


def _can_raise(statement: ast.AST) -> bool:
    """A line that cannot is in no traceback, and so needs no number."""
    match statement:
        case (
            ast.Pass()
            | ast.Break()
            | ast.Continue()
            | ast.Try()
            | ast.Global()
            | ast.Return(None)
        ):
            return False
        case (
            ast.Return(value) | ast.If(value) | ast.Assign([ast.Name()], value)
        ) if value:
            return not _is_plain(value)
    return True


def _is_plain(node: ast.expr) -> bool:
    match node:
        case ast.Constant() | ast.Name():
            return True
        case ast.Compare(left, [ast.Is() | ast.IsNot()], [right]):
            return _is_plain(left) and _is_plain(right)
    return False
