"""Chooses what each global of a part is called.

It borrows the name of an attribute, which the file has to hold anyway.
"""

import ast
import builtins
import itertools
import keyword
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from perdure_tools.packing.attributes import short_names
from perdure_tools.packing.scopes import (
    Function,
    all_nodes,
    body_of,
    bound_by,
    bound_in,
    children,
)
from perdure_tools.packing.splitting import Part, Parts
from perdure_tools.packing.symbols import (
    MEMBER,
    RUNTIME,
    ThroughModule,
    in_library,
    is_symbol,
    module_of,
    name_of,
    symbol,
)

_BUILT_IN = frozenset(dir(builtins))
# The package itself, through which a part reaches those that it has not imported.
_ROOT = symbol(RUNTIME)


class Namespace:
    """The global names of one part.

    `others` maps each part to its namespace. Make those of the parts that this one needs
    first.
    """

    def __init__(
        self,
        part: Part,
        parts: Parts,
        others: Mapping[Part, "Namespace"],
        attributes: Mapping[str, str],
        variables: Collection[str],
    ) -> None:
        self.part, self._parts, self._others = part, parts, others
        self._attributes, self._variables = attributes, variables
        self.nodes = [node for unit in part.units for node in all_nodes(unit.statement)]
        # What each symbol that is one of this file's globals is called.
        self.globals: dict[str, str] = {}
        # How often the bytecode will refer to each name.
        self.uses: Counter[str] = Counter()
        self._wanted: Counter[str] = Counter()
        self._taken = {*_BUILT_IN, *keyword.kwlist}
        self._hidden: dict[str, set[str]] = defaultdict(set)
        for node in self.nodes:
            self._count(node)
        self._name_globals()

    def attribute(self, name: str) -> str:
        return self._attributes.get(name, name)

    def spelling(self, name: str, node: ast.AST) -> str:
        """The source for a name that stands in `node`. For an import, it is a statement."""
        if not is_symbol(name):
            return self.attribute(name_of(name)) if name[0] == MEMBER else name
        if self._is_global(name, node):
            return self.globals[name]
        if not name_of(name):
            loads = [f"{self.globals[_ROOT]}.{part.name}" for part in self._loads(name)]
            if self._parts.may_be_missing(module_of(name), self.part):
                loads.insert(0, f"__import__({module_of(name)!r})")
            return " and ".join(loads) or "pass"
        home = self._parts.of_symbol[name]
        return f"{self.globals[_ROOT]}.{home.name}.{self._others[home].globals[name]}"

    def imports(self) -> Iterable[tuple[str, str, str]]:
        """Each import as (module, name there or "", name here)."""
        for name, spelling in self.globals.items():
            home = self._parts.of_symbol.get(name)
            if home is None:
                source = "perdure" if module_of(name) == RUNTIME else module_of(name)
                yield source, name_of(name), spelling
            elif home is not self.part:
                yield f"perdure.{home.name}", self._others[home].globals[name], spelling

    def _count(self, node: ast.AST) -> None:
        name = node.id if isinstance(node, ast.Name) else bound_by(node)
        if isinstance(node, ast.ClassDef):
            self._note_hidden_names(node)
        if isinstance(node, ast.Attribute):
            self.uses[self.attribute(node.attr)] += 1
        elif isinstance(node, ast.arg):
            self.uses[node.arg] += 1
            self._taken.add(node.arg)
        elif name is None:
            pass
        elif name.startswith(MEMBER):
            self.uses[self.attribute(name_of(name))] += 0
        elif not is_symbol(name):
            self._taken.add(name)
            self.uses.update([name] * (name in _BUILT_IN))
        elif self._is_global(name, node):
            self._wanted[name] += 1
        elif name_of(name) or self._loads(name):
            self._wanted[_ROOT] += 1

    def _note_hidden_names(self, node: ast.ClassDef) -> None:
        """Note the members that would shadow a global in the class's body."""
        members = {self.attribute(name_of(name)) for name in bound_in(node.body)}
        self._hidden[_ROOT] |= members
        for statement in node.body:
            inside = body_of(statement) if isinstance(statement, Function) else []
            outside = [each for each in children(statement) if each not in inside]
            for each in (n for part in outside for n in all_nodes(part)):
                if isinstance(each, ast.Name):
                    self._hidden[each.id] |= members

    def _is_global(self, name: str, node: ast.AST) -> bool:
        """Whether it is a global here. If not, each use looks it up in its own part."""
        if not in_library(module_of(name)):
            return True
        if not name_of(name) or isinstance(getattr(node, "ctx", None), ThroughModule):
            return False
        home = self._parts.of_symbol[name]
        is_imported = home in self.part.needs and name not in self._variables
        return home is self.part or is_imported

    def _loads(self, name: str) -> list[Part]:
        """The parts that an import of this module has to ask for."""
        parts = self._parts.holding([module_of(name)]) - self.part.needs - {self.part}
        last = parts.difference(*(part.needs for part in parts))
        return sorted(last, key=lambda part: part.number)

    def _name_globals(self) -> None:
        if module := self.part.module:
            # A local of the same name does no harm, as it did none in the source.
            self.globals |= {
                symbol(module.name, name): name for name in sorted(module.patched)
            }
            self._taken |= module.patched
        units = self.part.units
        classes = [
            n for u in units for n in u.defines() if name_of(n) in u.module.classes
        ]
        # If two share a name, the methods of one would find it in place of the other.
        counts = Counter(map(name_of, set(classes)))
        for name in classes:
            if counts[name_of(name)] == 1:
                self._choose(name, [name_of(name)])
        self._taken |= set(map(name_of, classes))
        borrowed: list[str] = []
        # An app sees the globals of a part that is also a module.
        if not self.part.module:
            for name in self._wanted:
                if (
                    home := self._parts.of_symbol.get(name)
                ) in self.part.needs and home:
                    self._choose(name, [self._others[home].globals[name]])
            borrowed = [name for name, _ in self.uses.most_common() if name[:2] != "__"]
        for name, _ in self._wanted.most_common():
            self._choose(name, itertools.chain(borrowed, short_names(())))

    def _choose(self, name: str, candidates: Iterable[str]) -> None:
        for each in () if name in self.globals else candidates:
            if each not in self._taken and each not in self._hidden[name]:
                self._taken.add(each)
                self.globals[name] = each
                self.uses[each] += self._wanted[name]
                return
