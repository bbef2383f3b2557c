"""Turns a tree back into source that MicroPython compiles as well as it can."""

import ast
import builtins
from collections import Counter

from perdure_tools.packing.scopes import bound_in

# Bytecode names the first this many entries of a file's table of names in one byte.
_SHORT_INDEXES = 120


class _BareTuples(ast.NodeTransformer):
    """`a, b = b, a` builds no tuple, but `a, b = (b, a)` does."""

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        match node:
            case ast.Assign([ast.Tuple()], ast.Tuple([_, _, *_])):
                node.value = ast.Name(ast.unparse(node.value)[1:-1])
        return node


def write(tree: ast.Module) -> str:
    return _commonest_names_first(tree) + ast.unparse(_BareTuples().visit(tree)) + "\n"


def _commonest_names_first(tree: ast.Module) -> str:
    """A statement that never runs, and is freed once the module has loaded."""
    in_file = set(bound_in(tree.body)).union(dir(builtins))
    uses: Counter[str] = Counter()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            uses[node.attr] += 1
        elif isinstance(node, ast.Name) and node.id in in_file:
            uses[node.id] += 1
    if len(uses) < _SHORT_INDEXES:
        return ""
    names = [name for name, _ in uses.most_common(_SHORT_INDEXES)]
    return f"if not __name__:\n    {', '.join(f'__name__.{name}' for name in names)}\n"
