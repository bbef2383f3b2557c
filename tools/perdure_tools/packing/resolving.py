"""Rewrites a top-level statement so that it means the same in any file.

Global names become symbols, constants become their values, and an import of the library
becomes a statement that only names the modules to be loaded.
"""

import ast
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from perdure_tools.errors import CommandError
from perdure_tools.packing.folding import Folder
from perdure_tools.packing.library import Library, Module, Origin, origins
from perdure_tools.packing.scopes import (
    Comprehension,
    Function,
    body_of,
    bound_by,
    bound_in,
    own_nodes,
    parameters,
)
from perdure_tools.packing.symbols import (
    MEMBER,
    AsString,
    ThroughModule,
    in_library,
    runtime_call,
    symbol,
)

_NAMED_TUPLE = "collections", "namedtuple"
_UNLOAD = "perdure._lazy", "unload"


@dataclass
class Parameter:
    name: str
    # Counts on from those of the enclosing functions, so that no two are confused.
    number: int
    uses: list[ast.arg | ast.Name]


@dataclass
class _Scope:
    names: set[str]
    is_class: bool = False
    aliases: dict[str, Origin] = field(default_factory=dict)
    parameters: dict[str, Parameter] = field(default_factory=dict)
    declared_global: set[str] = field(default_factory=set)


class Resolver(Folder):
    def __init__(self, library: Library, module: Module) -> None:
        self._library, self._module = library, module
        self._scopes: list[_Scope] = []
        self._parameters_around = 0
        # Of each function that was visited, the parameters that can be renamed.
        self.parameters: dict[ast.AST, list[Parameter]] = {}

    def _refusal(self, node: ast.expr | ast.stmt, what: str) -> CommandError:
        return CommandError(
            f"{self._module.path}, line {node.lineno}, cannot be packed: {what}"
        )

    def _scope_of(self, name: str) -> _Scope | None:
        """None for a global."""
        for scope in reversed(self._scopes):
            if name in scope.declared_global:
                return None
            # Only a class's own body sees its names.
            if name in scope.names and (
                scope is self._scopes[-1] or not scope.is_class
            ):
                return scope
        return None

    def _bound(self, name: str) -> str:
        if self._scopes and self._scopes[-1].is_class:
            return MEMBER + name
        return name if self._scope_of(name) else symbol(self._module.name, name)

    def _origin(self, node: ast.expr) -> Origin | None:
        """For a global, an imported name, or an attribute of one of our modules."""
        if isinstance(node, ast.Name):
            if scope := self._scope_of(node.id):
                alias = scope.aliases.get(node.id)
                return alias and self._found(node, alias)
            module = self._module
            if any(
                node.id in each
                for each in (module.names, module.aliases, module.constants)
            ):
                return self._found(node, (module.name, node.id))
        elif isinstance(node, ast.Attribute) and (owner := self._origin(node.value)):
            if not owner[1] and (
                in_library(owner[0]) or (owner[0], node.attr) == _NAMED_TUPLE
            ):
                return self._found(node, (owner[0], node.attr))
        return None

    def _found(self, node: ast.expr | ast.stmt, origin: Origin) -> Origin:
        if found := self._library.find(*origin):
            return found
        raise self._refusal(node, f"there is no {'.'.join(origin).rstrip('.')}")

    def _reference(self, node: ast.expr | ast.stmt, origin: Origin) -> ast.expr:
        if in_library(origin[0]) and not origin[1]:
            raise self._refusal(node, f"it uses the module {origin[0]} as a value")
        if origin == ("perdure._lazy", "load"):
            raise self._refusal(node, "it imports by a string")
        return self._library.constant(origin) or ast.Name(symbol(*origin), ast.Load())

    def visit_Name(self, node: ast.Name) -> ast.expr:
        scope = self._scope_of(node.id)
        if scope and node.id in scope.parameters:
            scope.parameters[node.id].uses.append(node)
        elif not isinstance(node.ctx, ast.Load) or (scope and scope.is_class):
            node.id = self._bound(node.id)
        elif origin := self._origin(node):
            return self._reference(node, origin)
        elif node.id == "__name__":
            return ast.Constant(self._module.name)
        elif not scope and node.id in ("globals", "__file__"):
            raise self._refusal(node, f"it uses {node.id}")
        return super().visit_Name(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        origin = self._origin(node)
        if origin is None:
            return super().visit_Attribute(node)
        if isinstance(node.ctx, ast.Load):
            return self._reference(node, origin)
        is_variable = in_library(origin[0]) and not self._library.constant(origin)
        if isinstance(node.ctx, ast.Del) or not is_variable:
            raise self._refusal(node, f"it changes the constant {node.attr}")
        self._library.variables.add(symbol(*origin))
        return ast.Name(symbol(*origin), ThroughModule())

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(
                ast.Name("__import__") | ast.Attribute(ast.Attribute(_, "modules")),
                [name, *_],
            ):
                self._refuse_module_name(name)
            case ast.Call(called, [_, fields], []) if (
                self._origin(called) == _NAMED_TUPLE
            ):
                node.func = self.visit(called)
                given = ast.literal_eval(self.visit(fields))
                names = re.findall(
                    r"\w+", given if type(given) is str else " ".join(given)
                )
                # A tuple would be a constant of the file, and so stay in the heap.
                node.args[1] = ast.List(
                    [ast.Name(MEMBER + n, AsString()) for n in names], ast.Load()
                )
                return node
            case ast.Call(called, [package, names]) if self._origin(called) == _UNLOAD:
                top, below = (ast.literal_eval(self.visit(n)) for n in (package, names))
                self._library.unloaded.update(f"{top}.{n}" for n in below.split())
                return runtime_call("_release")
        return super().visit_Call(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node:
            case ast.Subscript(ast.Attribute(_, "modules"), name):
                self._refuse_module_name(name)
        return self.generic_visit(node)

    def _refuse_module_name(self, name: ast.expr) -> None:
        if "'perdure" in ast.unparse(name) or "__name__" in ast.unparse(name):
            raise self._refusal(name, "it names a module of the library by a string")

    def visit_Global(self, node: ast.Global) -> ast.AST:
        node.names = [symbol(self._module.name, name) for name in node.names]
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        node.name = node.name and self._bound(node.name)
        return self.generic_visit(node)

    def _visit_import(self, node: ast.Import | ast.ImportFrom) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for alias, (name, _, loaded) in zip(node.names, origins(node)):
            target = ast.Name(self._bound(name), ast.Store())
            if not in_library(loaded[0]):
                statements.append(self._foreign_import(node, alias, name, target.id))
                continue
            found = self._found(node, loaded)
            for module in dict.fromkeys(self._library.loaded_by(*loaded)):
                load = ast.Name(symbol(module), ast.Load())
                statements.append(ast.Expr(load, lineno=node.lineno))
            if not (self._scopes and name in self._scopes[-1].aliases):
                value = self._reference(node, found)
                statements.append(ast.Assign([target], value, lineno=node.lineno))
        return statements

    def _foreign_import(
        self, node: ast.Import | ast.ImportFrom, alias: ast.alias, name: str, bound: str
    ) -> ast.stmt:
        if bound != name and "." in alias.name and not alias.asname:
            raise self._refusal(node, f"it imports {alias.name} without `as`")
        names = [alias if bound == name else ast.alias(alias.name, bound)]
        if isinstance(node, ast.Import):
            return ast.Import(names, lineno=node.lineno)
        return ast.ImportFrom(node.module, names, 0, lineno=node.lineno)

    def _function_scope(self, node: Function) -> _Scope:
        scope = _Scope({each.arg for each in parameters(node)})
        nodes = list(own_nodes(body_of(node)))
        bindings = Counter(filter(None, map(bound_by, nodes)))
        imported: Counter[tuple[str, Origin]] = Counter()
        fixed = {"self"}  # Only a Name or an arg is renamed.
        for each in nodes:
            if isinstance(each, ast.Global):
                scope.declared_global.update(each.names)
            elif isinstance(each, ast.Import | ast.ImportFrom):
                imported.update(
                    (n, at) for n, at, _ in origins(each) if in_library(at[0])
                )
            elif not isinstance(each, ast.Name) and (name := bound_by(each)):
                fixed.add(name)
        for (name, origin), count in imported.items():
            if (
                bindings[name] == count
                and name not in scope.names | scope.declared_global
            ):
                scope.aliases[name] = origin
        for number, each in enumerate(parameters(node), self._parameters_around):
            if each.arg not in fixed:
                scope.parameters[each.arg] = Parameter(each.arg, number, [each])
        scope.names |= set(bindings)
        return scope

    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.AST:
        self._scopes[-1].names.difference_update(node.names)
        for name in node.names:
            if scope := self._scope_of(name):
                scope.parameters.pop(name, None)
        return node

    def _visit_function(self, node: Function) -> ast.AST:
        for each in parameters(node):
            each.annotation = None
        given = node.args
        given.defaults = [self.visit(each) for each in given.defaults]
        given.kw_defaults = [each and self.visit(each) for each in given.kw_defaults]
        if not isinstance(node, ast.Lambda):
            node.decorator_list = [self.visit(each) for each in node.decorator_list]
            node.name, node.returns = self._bound(node.name), None
        self._scopes.append(self._function_scope(node))
        self._parameters_around += len(parameters(node))
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
        else:
            node.body = self.visit_all(node.body) or [ast.Pass()]
        self._parameters_around -= len(parameters(node))
        self.parameters[node] = list(self._scopes.pop().parameters.values())
        return node

    def _visit_comprehension(self, node: Comprehension) -> ast.AST:
        first = node.generators[0]
        source, first.iter = self.visit(first.iter), ast.Constant(None)
        self._scopes.append(_Scope(set(bound_in(g.target for g in node.generators))))
        self.generic_visit(node)
        self._scopes.pop()
        first.iter = source
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.bases = [self.visit(each) for each in node.bases]
        node.decorator_list = [self.visit(each) for each in node.decorator_list]
        node.name = self._bound(node.name)
        # Until the body has bound a name, it is the global.
        self._scopes.append(scope := _Scope(set(), is_class=True))
        body: list[ast.stmt] = []
        for statement in node.body:
            names = bound_in([statement])
            if isinstance(statement, ast.For | ast.If | ast.Try | ast.With):
                scope.names.update(names)
            body += (visited := self.visit_all([statement]))
            scope.names.update(names if visited else ())
        self._scopes.pop()
        node.body = body or [ast.Pass()]
        return node

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, Function):
            return self._visit_function(node)
        if isinstance(node, Comprehension):
            return self._visit_comprehension(node)
        if isinstance(node, ast.Import | ast.ImportFrom):
            return self._visit_import(node)
        return super().visit(node)
