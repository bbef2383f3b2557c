"""Tells a module's global names from local ones, while rewriting it."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_CLOSED = Function | ast.ClassDef | ast.Name | ast.Constant


def own_nodes(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes of one scope, in order, without what nested scopes hold."""
    waiting = list(body)[::-1]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, Comprehension):
            yield from (n.target for n in ast.walk(node) if type(n) is ast.NamedExpr)
        elif not isinstance(node, _CLOSED):
            waiting += list(ast.iter_child_nodes(node))[::-1]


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


def locals_of(function: Function) -> set[str]:
    body = function.body if isinstance(function.body, list) else [function.body]
    names, not_local = {each.arg for each in parameters(function)}, set()
    for node in own_nodes(body):
        if isinstance(node, ast.Global):
            not_local.update(node.names)
        elif name := bound_by(node):
            names.add(name)
    return names - not_local


class ScopedTransformer(ast.NodeTransformer):
    """Visits each part of a definition in the scope that evaluates it."""

    def __init__(self) -> None:
        # Those around the node, outermost first, with the names that each binds.
        self._scopes: list[tuple[ast.AST, set[str]]] = []

    def scope_of(self, name: str) -> ast.AST | None:
        """None for a global."""
        for depth, (scope, names) in enumerate(reversed(self._scopes)):
            # Only a class's own body sees its names.
            if name in names and not (depth and isinstance(scope, ast.ClassDef)):
                return scope
        return None

    def is_global(self, name: str) -> bool:
        return self.scope_of(name) is None

    def binds_global(self, name: str) -> bool:
        in_class = self._scopes and isinstance(self._scopes[-1][0], ast.ClassDef)
        return not in_class and self.is_global(name)

    def _visit_all(self, nodes: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(nodes, [])
        self.generic_visit(holder)
        return holder.body

    def _visit_function(self, node: Function) -> ast.AST:
        self.generic_visit(node.args)
        if not isinstance(node, ast.Lambda):
            node.decorator_list = [self.visit(each) for each in node.decorator_list]
        self._scopes.append((node, locals_of(node)))
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
        else:
            node.body = self._visit_all(node.body)
        self._scopes.pop()
        return node

    def _visit_comprehension(self, node: Comprehension) -> ast.AST:
        first = node.generators[0]
        source, first.iter = self.visit(first.iter), ast.Constant(None)
        targets = bound_in(each.target for each in node.generators)
        self._scopes.append((node, set(targets)))
        self.generic_visit(node)
        self._scopes.pop()
        first.iter = source
        return node

    def _visit_class(self, node: ast.ClassDef) -> ast.AST:
        node.bases = [self.visit(each) for each in node.bases]
        node.decorator_list = [self.visit(each) for each in node.decorator_list]
        body: list[ast.stmt] = []
        bound: set[str] = set()  # Until the body has bound a name, it is the global.
        self._scopes.append((node, bound))
        for statement in node.body:
            body += self._visit_all([statement])
            bound.update(bound_in([statement]))
        self._scopes.pop()
        node.body = body
        return node

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, Function):
            return self._visit_function(node)
        if isinstance(node, Comprehension):
            return self._visit_comprehension(node)
        if isinstance(node, ast.ClassDef):
            return self._visit_class(node)
        return super().visit(node)
