"""Saves the heap that each class and each empty method would take for nothing."""

import ast
import copy
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from perdure_tools.packing.program import Program, Unit
from perdure_tools.packing.scopes import all_nodes
from perdure_tools.packing.symbols import MEMBER, RUNTIME, name_of, symbol
from perdure_tools.packing.usage import Usage

_SET_BY_THE_COMPILER = "__module__", "__qualname__"


def trim_classes(
    program: Program,
    usage: Usage,
    heirs: Mapping[str, set[str]],
    offered: Collection[str],
) -> None:
    _share_empty_methods(program, heirs)
    if usage.names.isdisjoint(_SET_BY_THE_COMPILER):
        _share_empty_classes(program, offered)
        _drop_class_labels(program, offered if usage.whole else ())


def _drop_class_labels(program: Program, kept: Collection[str]) -> None:
    """Delete `__module__` and `__qualname__`, which would only name a part."""
    for unit in program.units:
        if isinstance(node := unit.statement, ast.ClassDef) and node.name not in kept:
            names = [
                ast.Name(MEMBER + name, ast.Del()) for name in _SET_BY_THE_COMPILER
            ]
            node.body.insert(0, ast.Delete([*names], lineno=node.lineno))


def _share_empty_classes(program: Program, kept: Collection[str]) -> None:
    """Let classes with no members share one dict, unless code could add to it."""
    changed = set(kept)
    for node in (n for unit in program.units for n in all_nodes(unit.statement)):
        match node:
            case ast.Attribute(ast.Name(name), _, ast.Store()) | ast.Call(
                ast.Name("setattr"), [ast.Name(name), *_]
            ):
                changed.add(name)
    members = ast.Name(symbol(RUNTIME, "_no_members"), ast.Load())
    for unit in program.units:
        match unit.statement:
            case ast.ClassDef(name, bases, [], [ast.Pass()], []) as node if (
                name not in changed
            ):
                parts = [
                    ast.Constant(name_of(name)),
                    ast.Tuple(bases, ast.Load()),
                    copy.copy(members),
                ]
                made = ast.Call(ast.Name("type", ast.Load()), parts, [])
                unit.statement = ast.Assign(
                    [ast.Name(name, ast.Store())], made, lineno=node.lineno
                )


def _share_empty_methods(program: Program, heirs: Mapping[str, set[str]]) -> None:
    """A module's methods that only return the same constant become one function."""
    classes = [
        (u, u.statement) for u in program.units if isinstance(u.statement, ast.ClassDef)
    ]
    alike: dict[tuple[str, str], list[tuple[Unit, ast.ClassDef, ast.FunctionDef]]] = (
        defaultdict(list)
    )
    inherited: Counter[tuple[str, str]] = Counter()
    for unit, owner in classes:
        for method in (
            each for each in owner.body if isinstance(each, ast.FunctionDef)
        ):
            if _is_empty(method):
                key = "".join(map(ast.dump, [method.args, *method.body]))
                alike[unit.module.name, key].append((unit, owner, method))
                inherited.update(
                    (heir, method.name) for heir in heirs[owner.name] if ":" in heir
                )
    for number, methods in enumerate(alike.values()):
        # Code may tell whether a method is overridden by comparing the two.
        methods = [m for m in methods if inherited[m[1].name, m[2].name] == 1]
        if len(methods) > 1:
            unit, _, first = methods[0]
            shared = symbol(unit.module.name, f"empty{number}")
            for _, owner, method in methods:
                target, value = ast.Name(method.name, ast.Store()), ast.Name(
                    shared, ast.Load()
                )
                owner.body[owner.body.index(method)] = ast.Assign(
                    [target], value, lineno=method.lineno
                )
            first.name = shared
            program.units.insert(
                program.units.index(unit), Unit(unit.module, unit.position, first)
            )


def _is_empty(method: ast.FunctionDef) -> bool:
    match method.body:
        case [ast.Pass() | ast.Return(None | ast.Constant())]:
            is_plain = not any(isinstance(n, ast.expr) for n in all_nodes(method.args))
            return is_plain and not method.decorator_list and ".__" not in method.name
    return False
