"""Rewrites a module's global names and imports for the file that will hold it."""

import ast
import copy
import functools
from collections.abc import Mapping
from typing import Any

from perdure_tools.errors import CommandError
from perdure_tools.packing.folding import Folder
from perdure_tools.packing.library import Library, Module, in_library
from perdure_tools.packing.scopes import (
    Definition,
    ScopedTransformer,
    bound_in,
    own_nodes,
)

_Meaning = tuple[Module, str] | Module


def link(library: Library, module: Module) -> list[ast.stmt]:
    tree = _Linker(library, module).visit(module.tree)
    body: list[ast.stmt] = Folder().visit(tree).body
    return body


class _Linker(ScopedTransformer):
    def __init__(self, library: Library, module: Module) -> None:
        super().__init__()
        self._library, self._module = library, module
        # For each scope, the names that it no longer needs to bind.
        self._resolved = functools.cache(self._resolvable)
        self._resolved(module.tree).update({n: (module, n) for n in module.constants})

    def _resolvable(self, scope: ast.AST) -> dict[str, _Meaning]:
        """Its imports of constants, of joined modules, and from the same file."""
        resolved: dict[str, _Meaning] = {}
        if not isinstance(scope, ast.Module | ast.FunctionDef | ast.AsyncFunctionDef):
            return resolved
        bound = functools.cache(lambda: bound_in(scope.body))
        for node in own_nodes(scope.body):
            if isinstance(node, ast.ImportFrom) and in_library(node.module or ""):
                for alias in node.names:
                    name = alias.asname or alias.name
                    found = self._library.find(node.module or "", alias.name)
                    if isinstance(found, Module):
                        if found.home is not found and _only_looked_into(name, scope):
                            resolved[name] = found
                    elif found and bound().count(name) == 1:
                        owner, own_name = found
                        if own_name in owner.constants or self._is_here(owner):
                            resolved[name] = found
        return resolved

    def _is_here(self, module: Module) -> bool:
        return module.home is self._module.home

    def _meaning(self, name: str) -> _Meaning | None:
        return self._resolved(self.scope_of(name) or self._module.tree).get(name)

    def _own(self, name: str) -> str:
        return self._module.names.get(name, name) if self.is_global(name) else name

    def _reference(self, owner: Module, name: str) -> ast.expr:
        if name in owner.constants:
            return copy.copy(owner.constants[name])
        shared = owner.names[name]
        if not self.is_global(shared) and self._meaning(shared) is None:
            raise CommandError(
                f"{self._module.path}: a local {shared} hides that of {owner.path}"
            )
        return ast.Name(shared, ast.Load())

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            self._resolved(node)  # While its imports are still there to be seen.
        if isinstance(node, Definition) and self.binds_global(node.name):
            node.name = self._own(node.name)
        return super().visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if isinstance(node.ctx, ast.Load):
            if isinstance(meaning := self._meaning(node.id), tuple):
                return self._reference(*meaning)
            node.id = self._own(node.id)
        elif self.binds_global(node.id):
            node.id = self._own(node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name):
            if isinstance(owner := self._meaning(node.value.id), Module):
                if node.attr in owner.constants or self._is_here(owner):
                    if not isinstance(node.ctx, ast.Load):
                        raise CommandError(
                            f"{self._module.path} sets {ast.unparse(node)}"
                        )
                    return self._reference(owner, node.attr)
                node.attr = owner.names[node.attr]
        return self.generic_visit(node)

    def visit_Global(self, node: ast.Global) -> ast.AST:
        return ast.Global([self._own(name) for name in node.names])

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        module, names = self._module, bound_in(node.targets)
        if names and all(self.binds_global(n) and n in module.constants for n in names):
            # A module on its own goes on offering them, and a joined one's stub does.
            offered = module.home is module and any(n[0] != "_" for n in names)
            exported = any(name in self._library.exported for name in names)
            if not offered and not exported:
                return None
        return self.generic_visit(node)

    def _alias(self, name: str, bound: str) -> ast.alias:
        bound = self._own(bound) if self.binds_global(bound) else bound
        return ast.alias(name, None if bound == name.partition(".")[0] else bound)

    def visit_Import(self, node: ast.Import) -> ast.AST:
        return ast.Import(
            [
                self._alias(a.name, a.asname or a.name.partition(".")[0])
                for a in node.names
            ]
        )

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        by_source: dict[str, list[ast.alias]] = {}
        for alias in node.names:
            source, name = node.module or "", alias.name
            bound = alias.asname or name
            meaning = self._meaning(bound)
            if isinstance(meaning, Module) and not self._is_here(meaning):
                statements.append(ast.Import([self._alias(meaning.home.name, bound)]))
            elif meaning is None:
                found = self._library.find(source, name)
                if isinstance(found, tuple) and found[0].home is not found[0]:
                    if found[1] not in found[0].constants:
                        source, name = found[0].home.name, found[0].names[found[1]]
                by_source.setdefault(source, []).append(self._alias(name, bound))
        return statements + [ast.ImportFrom(s, a, 0) for s, a in by_source.items()]


def _only_looked_into(name: str, scope: ast.AST) -> bool:
    uses = looks = 0
    for node in ast.walk(scope):
        match node:
            case ast.Name(used) if used == name:
                uses += 1
            case ast.Attribute(ast.Name(used)) if used == name:
                looks += 1
    return uses == looks


def stub(module: Module, short: Mapping[str, str]) -> str:
    """Keeps a joined module's own name importable. It loads only if it is asked for."""
    names = {name: short.get(now, now) for name, now in module.names.items()}
    renamed = {name: now for name, now in names.items() if now != name}
    constants = [f"{n} = {ast.unparse(v)}\n" for n, v in module.constants.items()]
    return (
        f"import {module.home.name} as _home\n{''.join(constants)}"
        "def __getattr__(name):\n"
        f"    return getattr(_home, {renamed}.get(name, name))\n"
    )
