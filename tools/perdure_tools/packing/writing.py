"""Turns a tree back into source that MicroPython compiles as well as it can."""

import ast
import builtins
from collections import Counter

from perdure_tools.packing.scopes import bound_in

# Bytecode names the first this many entries of a file's table of names in one byte.
_SHORT_INDEXES = 120
_BUILT_IN = frozenset(dir(builtins))
# A built-in is found only once all of a module's globals have been searched for it. So
# a module with many imports these, which busy code uses.
_MANY_GLOBALS = 30
_QUICK = "bytearray bytes getattr int isinstance len max memoryview min type".split()


class _BareTuples(ast.NodeTransformer):
    """`a, b = b, a` builds no tuple, but `a, b = (b, a)` does."""

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        match node:
            case ast.Assign([ast.Tuple()], ast.Tuple([_, _, *_])):
                node.value = ast.Name(ast.unparse(node.value)[1:-1])
        return node


def write(tree: ast.Module) -> str:
    defined = set(bound_in(tree.body))
    variables: Counter[str] = Counter()
    attributes: Counter[str] = Counter()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            attributes[node.attr] += 1
        elif isinstance(node, ast.Name) and (
            node.id in defined or node.id in _BUILT_IN
        ):
            variables[node.id] += 1
    lines = [_commonest_names_first(variables + attributes)]
    near = [name for name in _QUICK if variables[name] > 1 and name not in defined]
    if near and len(defined) > _MANY_GLOBALS:
        lines.append(f"from builtins import {', '.join(near)}")
    return "\n".join([*lines, ast.unparse(_BareTuples().visit(tree)), ""])


def _commonest_names_first(uses: Counter[str]) -> str:
    """A statement that never runs, and is freed once the module has loaded."""
    if len(uses) < _SHORT_INDEXES:
        return ""
    names = [name for name, _ in uses.most_common(_SHORT_INDEXES)]
    return f"if not __name__: {', '.join(f'__name__.{name}' for name in names)}"
