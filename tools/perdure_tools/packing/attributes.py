"""Gives short names to the attributes and parameters that the app cannot use.

MicroPython keeps each distinct name on the heap, so two attributes that are never on
one object get the same one.
"""

import ast
import itertools
import re
import string
from collections import defaultdict
from collections.abc import Collection, Iterator, Set

from perdure_tools.packing.program import Program
from perdure_tools.packing.scopes import NamedFunction, all_nodes, bound_by, bound_in
from perdure_tools.packing.symbols import MEMBER, in_library, module_of, name_of
from perdure_tools.packing.usage import Usage
from perdure_tools.packing.vocabulary import (
    CALLED_BY_FIRMWARE,
    FREE_NAMES,
    firmware_names,
    manual_names,
)

# Where an attribute is set through something other than `self`, on whatever object.
_ANYWHERE = "any object"
# Stands for a class of the app's, which may inherit from any of the offered classes.
_APPS_CLASS = "an app's class"


def short_names(avoided: Collection[str]) -> Iterator[str]:
    yield from (name for name in FREE_NAMES if name not in avoided)
    for length in itertools.count():
        for rest in itertools.product(string.ascii_letters, repeat=length):
            names = (f"_{digit}{''.join(rest)}" for digit in string.digits)
            yield from (name for name in names if name not in avoided)


class Attributes:
    def __init__(self, program: Program, usage: Usage, offered: Set[str]) -> None:
        self._program, self._usage, self._offered = program, usage, offered
        mentions = program.mentions
        self._spelt = mentions.words | mentions.keywords | usage.names
        self._kept = self._spelt | firmware_names()
        self.heirs = self._find_heirs()
        # The classes whose instances may have each attribute.
        self._places: dict[str, set[str]] = defaultdict(set)
        self._uses: dict[str, int] = defaultdict(int)
        for unit in program.units:
            self._read(unit.statement)
        # The classes that the manual shows, and those that extend one.
        self._shown = {
            heir
            for base, heirs in self.heirs.items()
            if in_library(module_of(base)) and name_of(base) in manual_names()
            for heir in heirs
        }
        for name in manual_names() & self._places.keys():
            places = self._places[name]
            if usage.whole or places == {_ANYWHERE} or places & self._shown:
                self._kept.add(name)

    def _find_heirs(self) -> dict[str, set[str]]:
        """For each top-level class, itself and all that extend it."""
        bases: dict[str, set[str]] = defaultdict(set)
        for unit in self._program.units:
            match unit.statement:
                case ast.ClassDef(name, given):
                    bases[name] |= {ast.unparse(base) for base in given}
                case ast.Assign([ast.Name(name)], ast.Name(other)):
                    bases[name].add(other)
                case ast.Assign(
                    [ast.Name(name)], ast.Call(ast.Name("collections:namedtuple"))
                ):
                    bases[name].add("tuple")
        heirs: dict[str, set[str]] = defaultdict(set)
        for name in list(bases):
            line = [name]
            for each in line:
                line += bases[each].difference(line)
            is_open = name in self._offered
            for each in line:
                heirs[each] |= {name, _APPS_CLASS} if is_open else {name}
        return heirs

    def _read(self, statement: ast.stmt) -> None:
        nodes = all_nodes(statement)
        inner = [node for node in nodes[1:] if isinstance(node, ast.ClassDef)]
        self._kept |= {name_of(node.name) for node in inner}
        # A class that is not at the top level may extend any other.
        owners = {_ANYWHERE}
        if not inner and (name := "".join(bound_in([statement]))) in self.heirs:
            owners = self.heirs[name]
        for node in nodes:
            match node:
                case ast.Attribute(owner, name, context):
                    self._uses[name] += 1
                    is_own = isinstance(owner, ast.Name) and owner.id == "self"
                    if isinstance(context, ast.Store):
                        self._places[name] |= owners if is_own else {_ANYWHERE}
                    elif name == "__dict__" and is_own:
                        self._keep_fields_of(owners)
                case ast.Assign(
                    [ast.Attribute(ast.Name("self"), name)], ast.Name(given)
                ):
                    # An app may have the codec store such a class, by its fields' names.
                    if name == given and _APPS_CLASS in owners:
                        self._kept.add(name)
                case _ if (bound := bound_by(node)) and bound.startswith(MEMBER):
                    self._places[name_of(bound)] |= owners

    def _keep_fields_of(self, classes: set[str]) -> None:
        for unit in self._program.units:
            if not classes.isdisjoint(unit.defines()):
                names = (
                    getattr(node, "attr", "_") for node in all_nodes(unit.statement)
                )
                self._kept.update(name for name in names if not name.startswith("_"))

    def called_from_outside(self) -> set[str]:
        """The members that the app, the firmware or `getattr` may call."""
        names = self._spelt | CALLED_BY_FIRMWARE
        names |= manual_names() if self._usage.whole else set()
        return {MEMBER + name for name in names}

    def spellings(self) -> dict[str, str]:
        """The new name of each attribute that gets one."""
        patterns = re.compile("|".join(["__.*", *self._program.mentions.patterns]))
        names = [
            n for n in self._places if n not in self._kept and not patterns.fullmatch(n)
        ]
        used = {*self._spelt, *self._uses, *self._places}
        # The whole library serves unknown apps, which may use any of FREE_NAMES.
        spare = short_names(used.union(FREE_NAMES) if self._usage.whole else used)
        occupied: dict[str, set[str]] = {}
        spellings = {}
        # The commonest come first, so that few spellings make up most of the uses.
        for name in sorted(names, key=lambda name: (-self._uses[name], name)):
            wanted = self._places[name]
            fitting = (
                short
                for short, places in occupied.items()
                if _ANYWHERE not in wanted
                and _ANYWHERE not in places
                and wanted.isdisjoint(places)
            )
            spellings[name] = next(fitting, None) or next(spare)
            occupied.setdefault(spellings[name], set()).update(wanted)
        return spellings

    def documented_functions(self) -> set[ast.AST]:
        """The functions that the manual shows, which a user may call at the REPL."""
        found: set[ast.AST] = set()
        for unit in self._program.units:
            node = unit.statement
            if isinstance(node, NamedFunction) and node.name in self._offered:
                found.add(node)
            elif isinstance(node, ast.ClassDef):
                heirs = self.heirs[node.name]
                for method in (m for m in node.body if isinstance(m, NamedFunction)):
                    if method.name == MEMBER + "__init__":
                        is_shown = not self._offered.isdisjoint(heirs)
                    else:
                        is_shown = name_of(method.name) in manual_names()
                    if is_shown and (self._usage.whole or heirs & self._shown):
                        found.add(method)
        return found

    def shorten_parameters(self) -> None:
        """Shorten the parameters that no call can pass by keyword."""
        documented = self.documented_functions()
        for function, parameters in self._program.parameters.items():
            for each in parameters:
                is_shown = function in documented and each.name in manual_names()
                if each.name not in self._spelt and not is_shown and each.number < 26:
                    for use in each.uses:
                        field = "id" if isinstance(use, ast.Name) else "arg"
                        setattr(use, field, "_" + string.ascii_uppercase[each.number])
