"""Makes private the attributes of classes that no app ever holds."""

import ast
import collections
import gc
import hashlib
import struct
import sys
import types
from collections.abc import Iterator, Mapping

from perdure_tools.packing.scopes import bound_by, own_nodes

_INTERNAL = tuple(f"perdure/{name}.py" for name in """
    actor/scheduler actor/shortage cluster/placement cluster/requests flash/blocks
    flash/compaction flash/events flash/index flash/log flash/mount
    flash/requests flash/settling persistence/claims
    persistence/recovery persistence/store_actor remote/link remote/refs
    """.split())
# A name that is used here may be a driver's, a socket's or a file's.
_OUTWARD = tuple(
    f"perdure/{name}" for name in "_ device/ flash/regions/ remote/u toolbox".split()
)
# Of what is not the library's, the other modules handle only these.
_BUILT_IN = (
    *(str, bytes, bytearray, memoryview, int, list, dict, set, OSError),
    *(types.GeneratorType, collections.deque, hashlib.sha256(), gc, struct, sys),
)


def hide_internals(trees: Mapping[str, ast.Module]) -> dict[str, str]:
    """Rewrites `trees`. Returns what each such attribute is now called."""
    declared: set[str] = set()
    kept = {name for each in _BUILT_IN for name in dir(each)} | {"threshold"}
    for path, tree in trees.items():
        (declared if path in _INTERNAL else kept).update(_attributes_declared(tree))
        # Another module may reach a global as an attribute.
        kept.update(filter(None, map(bound_by, own_nodes(tree.body))))
        for node in ast.walk(tree):
            match node:
                case ast.Constant(str(text)) if text.isidentifier():
                    kept.add(text)
                case ast.Attribute(attr=name) if path.startswith(_OUTWARD):
                    kept.add(name)
    new = {n: f"_{n}_" for n in sorted(declared - kept) if not n.startswith("_")}
    for tree in trees.values():
        _rename_attributes(tree, new)
    return new


def _attributes_declared(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.ClassDef(body=body):
                yield from filter(None, map(bound_by, own_nodes(body)))
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def _rename_attributes(tree: ast.Module, new: Mapping[str, str]) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            node.attr = new.get(node.attr, node.attr)
        elif isinstance(node, ast.ClassDef):
            for member in own_nodes(node.body):
                if isinstance(member, ast.Name):
                    member.id = new.get(member.id, member.id)
                elif isinstance(member, ast.FunctionDef):
                    member.name = new.get(member.name, member.name)
