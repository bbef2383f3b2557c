"""Finds the definitions, members and branches of the library that an app can reach.

Nothing is known of types, so a method is reached if any code that is reached names it.
The exceptions are in `_OWNERS`.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable

from perdure_tools.packing.branches import Branch, Facts, Verdict, take_out
from perdure_tools.packing.effects import has_effect, optional_name
from perdure_tools.packing.folding import Folder
from perdure_tools.packing.library import Library, Module
from perdure_tools.packing.mentions import mentions_in
from perdure_tools.packing.offers import Offers
from perdure_tools.packing.program import Program, Unit
from perdure_tools.packing.resolving import Resolver
from perdure_tools.packing.scopes import (
    NamedFunction,
    all_nodes,
    bound_in,
    is_generator,
    statements_in,
)
from perdure_tools.packing.symbols import (
    RUNTIME,
    in_library,
    module_of,
    name_of,
    symbol,
)
from perdure_tools.packing.usage import Usage
from perdure_tools.packing.vocabulary import (
    CALLED_BY_FIRMWARE,
    firmware_names,
    manual_names,
)

# These methods have names that the library also has for other things. It calls them only
# on a variable whose name ends in the given word, so no other mention reaches them.
_OWNERS = {
    "perdure.actor.system:ActorSystem": ("system", "find"),
    "perdure.flash.engine:Engine": ("engine", "append names"),
    "perdure.store.store:Store": ("store", "dict log"),
    "perdure.homeassistant.device:Device": (
        "device",
        "binary_sensor button event number select sensor switch text valve",
    ),
}


def shake(library: Library, usage: Usage, offers: Offers) -> Program:
    wanted = []
    for module, names in offers.modules.items():
        for name, origin in [("", (module, "")), *names.items()]:
            wanted += [*map(symbol, library.loaded_by(module, name)), symbol(*origin)]
    return _Shaker(library, usage, wanted).shake()


class _Shaker:
    def __init__(self, library: Library, usage: Usage, wanted: list[str]) -> None:
        self._library, self._usage, self._waiting = library, usage, wanted
        self._offered = list(wanted)
        self._program = Program()
        self._facts = Facts(self._is_made, self._is_true, self._is_not_none)
        self._reached: set[str] = set()
        # The names that others than our code may read or set.
        self._outside = {*usage.names, *firmware_names()}
        self._outside |= manual_names() if usage.whole else set()
        self._named = {*usage.names, *CALLED_BY_FIRMWARE}
        self._named |= manual_names() if usage.whole else set()
        # What has not been reached so far. An effect is listed as defining "".
        self._statements: dict[str, dict[int, list[str]]] = {}
        self._members: dict[str, list[tuple[Unit, ast.stmt]]] = defaultdict(list)
        self._branches: dict[Branch, Unit] = {}
        # Each must remain a generator, even if all of its yields are left out.
        self._generators: list[ast.FunctionDef] = []
        self._tests: dict[Unit, set[str]] = defaultdict(set)

    def shake(self) -> Program:
        while self._advance():
            pass
        for branch in self._branches:
            if setting := branch.leave_out(self._facts):
                self._program.settings_left_out.add(setting)
        for name, members in self._members.items():
            for unit, member in members:
                self._leave_out(unit, member, name.rpartition(".")[2])
        changed = set(self._branches.values())
        for unit in self._program.units:
            if unit in changed or self._tests[unit] - self._reached:
                _forget(unit.statement, set(filter(self._is_made, self._tests[unit])))
                Folder().visit(unit.statement)
        for function in filter(lambda each: not is_generator(each), self._generators):
            function.body += [ast.Return(None), ast.Expr(ast.Yield(None))]
        self._program.units.sort(key=lambda unit: (unit.module.name, unit.position))
        return self._program

    def _advance(self) -> bool:
        """False once there is nothing more to reach."""
        while self._waiting:
            self._reach(self._waiting.pop())
        members = [name for name in self._members if self._is_put_together(name)]
        if "getattr" in self._usage.names:
            members += self._documented_members_of_offered_classes()
        self._name(members)
        branches = [each for each in self._branches if each.can_run(self._facts)]
        for branch in branches:
            unit = self._branches.pop(branch)
            taken = list(take_out(branch.statements, self._facts, branch.locals))
            self._include(unit, branch.statements, taken)
            branch.put_back()
            for each in taken:
                if each.block is branch.statements:
                    each.block = branch.block
        return bool(members or branches)

    def _documented_members_of_offered_classes(self) -> list[str]:
        """Those not reached so far, including the members of their base classes."""
        statements = (unit.statement for unit in self._program.units)
        classes = {
            each.name: each for each in statements if isinstance(each, ast.ClassDef)
        }
        line = [name for name in self._offered if name in classes]
        for name in line:
            bases = {ast.unparse(base) for base in classes[name].bases}
            line += bases.intersection(classes).difference(line)
        return [
            name
            for name in manual_names() & self._members.keys()
            if any(unit.defines()[0] in line for unit, _ in self._members[name])
        ]

    def _reach(self, wanted: str) -> None:
        name = module_of(wanted)
        if wanted in self._reached or not in_library(name):
            return
        self._reached.add(wanted)
        module = self._library[name]
        if name not in self._statements:
            self._statements[name] = {
                at: [*bound_in([each]), *[""] * has_effect(self._library, module, each)]
                for at, each in enumerate(module.statements)
            }
            self._program.modules.append(name)
            self._waiting += map(symbol, self._library.closure(name))
        statements = self._statements[name]
        for at in [at for at in statements if name_of(wanted) in statements[at]]:
            self._waiting += [symbol(name, each) for each in statements.pop(at)]
            self._add(module, at)

    def _add(self, module: Module, position: int) -> None:
        resolver = Resolver(self._library, module)
        for statement in resolver.visit_all([module.statements[position]]):
            unit = Unit(module, position, statement)
            self._program.units.append(unit)
            if not isinstance(statement, ast.ClassDef):
                self._include_statement(unit, statement)
                continue
            self._include(unit, [*statement.bases, *statement.decorator_list], [])
            # So that a test of one of these can be decided, whichever is reached first.
            defaults = [
                m
                for m in statement.body
                if not isinstance(m, NamedFunction) or m.name == ".__init__"
            ]
            self._program.mentions.set_at_all |= mentions_in(*defaults).set_at_all
            for member in statement.body:
                name = self._name_that_reaches(statement, member)
                if name is None or name in self._named:
                    self._include_statement(unit, member)
                else:
                    self._members[name].append((unit, member))
        self._program.parameters |= resolver.parameters

    def _name_that_reaches(self, node: ast.ClassDef, member: ast.stmt) -> str | None:
        name, usage = optional_name(member), self._usage
        owner, names = _OWNERS.get(node.name, ("", ""))
        is_apps = usage.whole or usage.names & {name, "getattr"}
        return f"{owner}.{name}" if name in names.split() and not is_apps else name

    def _include_statement(self, unit: Unit, statement: ast.stmt) -> None:
        functions = (
            n for n in statements_in([statement]) if isinstance(n, ast.FunctionDef)
        )
        self._generators += filter(is_generator, functions)
        self._include(unit, [statement], list(take_out([statement], self._facts)))

    def _include(
        self, unit: Unit, nodes: Iterable[ast.AST], taken: list[Branch]
    ) -> None:
        self._branches |= dict.fromkeys(taken, unit)
        found = mentions_in(*nodes)
        self._program.mentions.update(found)
        classes = set(filter(self._is_class, found.tested))
        self._tests[unit] |= classes
        self._waiting += sorted(found.symbols | found.tested - classes)
        self._name(found.attributes | found.owned | found.words | found.keywords)

    def _name(self, names: Iterable[str]) -> None:
        for name in sorted(set(names) - self._named):
            self._named.add(name)
            for unit, member in self._members.pop(name, ()):
                self._include_statement(unit, member)

    def _is_put_together(self, name: str) -> bool:
        return any(re.fullmatch(each, name) for each in self._program.mentions.patterns)

    def _is_class(self, name: str) -> bool:
        module = module_of(name)
        return (
            ":" in name
            and in_library(module)
            and name_of(name) in self._library[module].classes
        )

    def _is_made(self, name: str) -> Verdict | None:
        return (
            Verdict(False)
            if self._is_class(name) and name not in self._reached
            else None
        )

    def _is_true(self, node: ast.Attribute) -> Verdict | None:
        return self._is_among(node, self._program.mentions.set_to_truth)

    def _is_not_none(self, node: ast.Attribute) -> Verdict | None:
        return self._is_among(node, self._program.mentions.set_to_value)

    def _is_among(self, node: ast.Attribute, names: set[str]) -> Verdict | None:
        name, mentions = node.attr, self._program.mentions
        owner = getattr(node.value, "id", None) or getattr(node.value, "attr", "")
        if owner.endswith("settings") and name in self._usage.absent_settings:
            return Verdict(False, f'"{name}"', is_setting=True)
        is_shown = name in manual_names()
        if (
            name not in mentions.set_at_all
            or any(
                name in each
                for each in (names, self._outside, mentions.words, mentions.keywords)
            )
            or self._is_put_together(name)
            or (is_shown and "setattr" in self._usage.names)
        ):
            return None
        return Verdict(False, name * is_shown)

    def _leave_out(self, unit: Unit, member: ast.stmt, name: str) -> None:
        """Remove a member. A documented method becomes a stub that raises ImportError."""
        assert isinstance(unit.statement, ast.ClassDef)
        body = unit.statement.body
        replacement: list[ast.stmt] = [ast.Pass()] * (len(body) == 1)
        if isinstance(member, NamedFunction) and name in manual_names():
            refusal = ast.Name(symbol(RUNTIME, "_refuse"), ast.Load())
            target = ast.Name(member.name, ast.Store())
            replacement = [ast.Assign([target], refusal, lineno=member.lineno)]
        at = body.index(member)
        body[at : at + 1] = replacement


def _forget(statement: ast.stmt, classes: set[str]) -> None:
    """Rewrites the tests against these classes, which are left out."""

    def remaining(kinds: ast.expr) -> ast.expr:
        given = kinds.elts if isinstance(kinds, ast.Tuple) else [kinds]
        kept = [each for each in given if getattr(each, "id", "") not in classes]
        return kept[0] if len(kept) == 1 else ast.Tuple(kept, ast.Load())

    for node in all_nodes(statement) if classes else ():
        match node:
            case ast.Call(ast.Name("isinstance"), [_, kinds]):
                node.args[1] = remaining(kinds)
            case ast.Compare(_, _, [ast.Name(name)]) if name in classes:
                node.comparators = [ast.Constant(...)]
            case ast.Try(handlers=handlers):
                for each in handlers:
                    each.type = each.type and remaining(each.type)
                node.handlers = [h for h in handlers if getattr(h.type, "elts", 1)]
