"""Which names a piece of code binds, and where."""

import ast
from collections.abc import Iterable, Iterator

NamedFunction = ast.FunctionDef | ast.AsyncFunctionDef
Function = NamedFunction | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Definition = NamedFunction | ast.ClassDef
_CLOSED = Function | ast.ClassDef | ast.Name | ast.Constant


def children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, which would take half of the time of packing."""
    found: list[ast.AST] = []
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            found += [each for each in value if isinstance(each, ast.AST)]
        elif isinstance(value, ast.AST) and value._fields:
            found.append(value)
    return found


def replace_child(parent: ast.AST, old: ast.AST, new: ast.AST) -> None:
    for field, value in ast.iter_fields(parent):
        if value is old:
            setattr(parent, field, new)
        elif isinstance(value, list):
            value[:] = [new if each is old else each for each in value]


def all_nodes(node: ast.AST) -> list[ast.AST]:
    """Parents come before their children."""
    nodes = [node]
    for each in nodes:
        if type(each) is not ast.Name:
            nodes += children(each)
    return nodes


def own_nodes(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of one scope, in order, without what nested scopes hold."""
    waiting = list(body)[::-1]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, Comprehension):
            yield from (n.target for n in all_nodes(node) if type(n) is ast.NamedExpr)
        elif not isinstance(node, _CLOSED):
            waiting += children(node)[::-1]


def statements_in(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every statement and `except` clause, however deep, in the order of their lines."""
    for node in body:
        yield node
        for field in "body", "handlers", "orelse", "finalbody":
            yield from statements_in(getattr(node, field, ()))


def bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    return node.name if isinstance(node, Definition | ast.ExceptHandler) else None


def bound_in(body: Iterable[ast.AST]) -> list[str]:
    """Each name, as often as this scope binds it."""
    return [name for node in own_nodes(body) if (name := bound_by(node))]


def parameters(function: Function) -> list[ast.arg]:
    given = function.args
    rest = [each for each in (given.vararg, given.kwarg) if each]
    return [*given.posonlyargs, *given.args, *given.kwonlyargs, *rest]


def body_of(function: Function) -> list[ast.AST]:
    return [*function.body] if isinstance(function.body, list) else [function.body]


def is_generator(function: NamedFunction) -> bool:
    return any(
        isinstance(n, ast.Yield | ast.YieldFrom) for n in own_nodes(function.body)
    )
