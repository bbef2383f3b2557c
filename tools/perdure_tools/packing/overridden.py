"""Leaves out a base class's methods that every class with instances overrides."""

import ast
from collections.abc import Collection, Mapping

from perdure_tools.packing.mentions import mentions_in
from perdure_tools.packing.program import Program
from perdure_tools.packing.scopes import NamedFunction, all_nodes, bound_in
from perdure_tools.packing.symbols import MEMBER

_Classes = Mapping[str, ast.ClassDef]


def drop_overridden_methods(program: Program, offered: Collection[str]) -> None:
    classes = {
        unit.statement.name: unit.statement
        for unit in program.units
        if isinstance(unit.statement, ast.ClassDef)
    }
    # Code that names a class, other than to extend it or test for it, may make one.
    made, through_super = set(offered), set()
    for unit in program.units:
        top = unit.statement
        inside: list[ast.AST] = [top]
        if isinstance(top, ast.ClassDef):
            inside = [*top.body, *(b for b in top.bases if type(b) is not ast.Name)]
            made.update([top.name] * bool(top.decorator_list))
        made |= mentions_in(*inside).symbols
        for node in all_nodes(top):
            match node:
                case ast.Attribute(ast.Call(ast.Name("super")), name):
                    through_super.add(MEMBER + name)
    members = {name: set(bound_in(node.body)) for name, node in classes.items()}
    needed = {
        (owner, member)
        for name in made & classes.keys()
        for member, owner in _owners(name, classes, members).items()
    }
    for name, node in classes.items():
        # A class's body may use a method by its bare name, as for an alias.
        kept = through_super | {
            each.id
            for each in all_nodes(node)
            if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load)
        }
        node.body = [
            each
            for each in node.body
            if not isinstance(each, NamedFunction)
            or (name, each.name) in needed
            or each.name in kept
        ] or [ast.Pass(lineno=node.lineno)]


def _owners(
    name: str, classes: _Classes, members: Mapping[str, set[str]]
) -> dict[str, str]:
    """The class from which this one has each member. MicroPython searches depth first."""
    found: dict[str, str] = {}
    for base in reversed(classes[name].bases):
        if isinstance(base, ast.Name) and base.id in classes:
            found |= _owners(base.id, classes, members)
    return found | dict.fromkeys(members[name], name)
