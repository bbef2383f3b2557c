"""Puts a function of one statement in the place of its calls, where that is smaller.

A function takes about 50 bytes besides its statement. A traceback then lacks its frame,
and gives the line of the call.
"""

import ast
import copy
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from perdure_tools.packing.library import Library
from perdure_tools.packing.program import Program, Unit
from perdure_tools.packing.scopes import (
    Comprehension,
    NamedFunction,
    all_nodes,
    bound_by,
    children,
    replace_child,
)
from perdure_tools.packing.symbols import MEMBER, is_symbol, module_of, name_of

# What a function takes besides its statement, in nodes of the tree.
_OVERHEAD = 24
# A larger statement stays a function, which can leave the heap if only `boot()` runs it.
_MOST_NODES = 40
# These bind names, suspend their function, or run their parts out of order.
_IMMOVABLE = (
    Comprehension
    | ast.Lambda
    | ast.NamedExpr
    | ast.Yield
    | ast.YieldFrom
    | ast.Await
    | ast.Dict
)
# An expression of these only reads, so it may be worked out twice, or not at all.
_READING = ast.Name | ast.Constant | ast.Attribute | ast.Subscript


@dataclass
class _Use:
    """A mention of a function, and the nodes around it, innermost first."""

    unit: Unit
    node: ast.AST
    around: list[ast.AST]


def inline_small_functions(
    library: Library,
    program: Program,
    private: Collection[str],
    offered: Collection[str],
) -> None:
    """`private` has the attributes that no app can meet, so none can override."""
    while _inline_some(library, program, private, {*offered, *library.variables}):
        pass


def _inline_some(
    library: Library, program: Program, private: Collection[str], kept: set[str]
) -> bool:
    uses = _find_uses(program)
    # The uses in a function that has been copied or changed have to be found again.
    changed: set[ast.AST] = set()
    for name, mentions in uses.items():
        is_ours = name not in kept if is_symbol(name) else name_of(name) in private
        definitions = [use for use in mentions if isinstance(use.node, ast.FunctionDef)]
        if not is_ours or len(definitions) != 1:
            continue
        (home,) = definitions
        calls = [use for use in mentions if use is not home]
        assert isinstance(home.node, ast.FunctionDef)
        body = _only_statement(home.node)
        involved = {home.node, *(_function_around(call) for call in calls)}
        if not body or not calls or not involved.isdisjoint(changed):
            continue
        results = [_expanded(library, home, body, call) for call in calls]
        if all(results):
            swaps = [each for each in results if each]
            growth = sum(_size(new) - _size(old) for _, old, new in swaps)
            if growth < _size(body) + _OVERHEAD:
                for parent, old, new in swaps:
                    replace_child(parent, old, new)
                _remove(program, home)
                changed |= involved
    return bool(changed)


def _size(node: ast.AST) -> int:
    return len(all_nodes(node))


def _find_uses(program: Program) -> dict[str, list[_Use]]:
    """By symbol, or by MEMBER and the attribute's name. A definition counts as one."""
    uses = defaultdict(list)
    for unit in program.units:
        waiting: list[tuple[ast.AST, list[ast.AST]]] = [(unit.statement, [])]
        for node, around in waiting:
            if isinstance(node, ast.Attribute):
                name = MEMBER + node.attr
            else:
                name = node.id if isinstance(node, ast.Name) else bound_by(node) or ""
            if is_symbol(name) or name.startswith(MEMBER):
                uses[name].append(_Use(unit, node, around))
            if type(node) is not ast.Name:
                path = [node, *around]
                waiting += [(child, path) for child in children(node)]
    return uses


def _function_around(use: _Use) -> ast.AST:
    """The outermost, or else the use itself."""
    functions = (n for n in reversed(use.around) if isinstance(n, NamedFunction))
    return next(functions, use.node)


def _only_statement(function: ast.FunctionDef) -> ast.stmt | None:
    """None unless it is a plain function with one statement that can stand anywhere."""
    given = function.args
    if given.vararg or given.kwarg or given.kwonlyargs or given.posonlyargs:
        return None
    statement: ast.stmt
    match function.body:
        case [ast.Assign([ast.Name(name)], value), ast.Return(ast.Name(returned))] if (
            name == returned
        ):
            statement = ast.Return(value)
        case [
            ast.Return(ast.expr())
            | ast.Expr()
            | ast.Assign([ast.Attribute()])
            | ast.AugAssign(ast.Attribute()) as only
        ]:
            statement = only
        case _:
            return None
    for node in all_nodes(statement):
        if isinstance(node, _IMMOVABLE) or getattr(node, "id", "") == "super":
            return None
    is_small = _size(statement) <= _MOST_NODES
    return statement if is_small and not function.decorator_list else None


def _expanded(
    library: Library, home: _Use, body: ast.stmt, use: _Use
) -> tuple[ast.AST, ast.AST, ast.AST] | None:
    """A node, its child that is the call, and what can stand for that."""
    call, caller = use.around[0] if use.around else None, _function_around(use)
    if not isinstance(call, ast.Call) or call.func is not use.node:
        return None
    if caller is use.node or caller is home.node:
        return None
    arguments = _arguments(home, call)
    if arguments is None or not _keeps_order(body, arguments):
        return None
    free = {n.id for n in all_nodes(body) if type(n) is ast.Name} - arguments.keys()
    if not _means_the_same(library, free, home.unit, use.unit, caller):
        return None
    new = copy.deepcopy(body)
    for parent in all_nodes(new):
        for child in children(parent):
            if isinstance(child, ast.Name) and child.id in arguments:
                replace_child(parent, child, copy.deepcopy(arguments[child.id]))
    holder = use.around[1]
    if isinstance(new, ast.Return) and new.value:
        return holder, call, new.value
    if isinstance(holder, ast.Expr):
        return use.around[2], holder, ast.copy_location(new, holder)
    return None


def _arguments(home: _Use, call: ast.Call) -> dict[str, ast.expr] | None:
    """By the names of the parameters. None unless each is given by its position."""
    assert isinstance(home.node, ast.FunctionDef)
    given, wanted = list(call.args), home.node.args
    if isinstance(call.func, ast.Attribute):
        match call.func.value:
            # It may be a class, whose method is given its object as an argument.
            case ast.Name(name) if is_symbol(name):
                return None
        given.insert(0, call.func.value)
    missing = len(wanted.args) - len(given)
    if call.keywords or not 0 <= missing <= len(wanted.defaults):
        return None
    defaults = wanted.defaults[len(wanted.defaults) - missing :]
    if not all(isinstance(each, ast.Constant) for each in defaults):
        return None
    return dict(zip((each.arg for each in wanted.args), given + defaults))


def _keeps_order(body: ast.stmt, arguments: dict[str, ast.expr]) -> bool:
    """Whether each argument still has the value that it had at the call."""
    changeable = set()
    for name, value in arguments.items():
        if not all(isinstance(node, _READING) for node in all_nodes(value)):
            return False
        match value:
            case ast.Constant():
                pass
            case ast.Name(local) if not is_symbol(local):
                pass
            case _:
                changeable.add(name)
    order = list(_in_order_of_running(body))
    calls = [at for at, node in enumerate(order) if isinstance(node, ast.Call)]
    if calls and isinstance(body, ast.Assign | ast.AugAssign):
        calls = [0]  # The target is worked out after the value.
    after_a_call = order[calls[0] :] if calls else []
    return changeable.isdisjoint(getattr(node, "id", "") for node in after_a_call)


def _in_order_of_running(node: ast.AST) -> Iterator[ast.AST]:
    for child in children(node):
        yield from _in_order_of_running(child)
    yield node


def _means_the_same(
    library: Library, names: set[str], home: Unit, unit: Unit, caller: ast.AST
) -> bool:
    """Whether the caller hides none of `names`, and need load nothing more for them."""
    inside = all_nodes(caller)
    if any(isinstance(node, ast.Nonlocal) for node in inside):
        return False  # A call could then change a local that is an argument.
    bound = {n.arg if isinstance(n, ast.arg) else bound_by(n) for n in inside}
    loaded = library.closure(unit.module.name)
    if any(map(is_symbol, names)) and home.module.name not in loaded:
        return False
    return bound.isdisjoint(names) and not any(
        module_of(name) == home.module.name and name_of(name) in home.module.patched
        for name in names
    )


def _remove(program: Program, home: _Use) -> None:
    assert isinstance(home.node, ast.FunctionDef)
    if not home.around:
        program.units.remove(home.unit)
    elif len(vars(home.around[0])["body"]) == 1:
        replace_child(home.around[0], home.node, ast.Pass(lineno=home.node.lineno))
    else:
        vars(home.around[0])["body"].remove(home.node)
