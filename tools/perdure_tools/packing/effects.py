"""Which of the library's statements must stay although nothing uses what they define."""

import ast

from perdure_tools.packing.library import Library, Module
from perdure_tools.packing.scopes import Definition, NamedFunction, bound_in, own_nodes
from perdure_tools.packing.symbols import in_library, name_of
from perdure_tools.packing.vocabulary import manual_names

_ONLY_FOR_CPYTHON = "__await__", "__class_getitem__"


def has_effect(library: Library, module: Module, statement: ast.stmt) -> bool:
    """Whether a top-level statement has a side effect. Making an object is not one."""
    if isinstance(statement, Definition):
        called = statement.decorator_list
    elif isinstance(statement, ast.Assign | ast.Try) and bound_in([statement]):
        nodes = list(own_nodes([statement]))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        for node in nodes:
            if (
                isinstance(node, ast.Attribute | ast.Subscript)
                and type(node.ctx) is ast.Store
            ):
                return True
    else:
        return True
    return any(_is_our_function(library, module, each) for each in called)


def _is_our_function(library: Library, module: Module, node: ast.expr) -> bool:
    match node:
        case ast.Name(name) if name.lstrip("_")[:1].isupper():
            return False
        case ast.Name(name):
            origin = library.find(module.name, name)
            return origin is not None and in_library(origin[0])
        case ast.Call(inner) | ast.Attribute(inner):
            return _is_our_function(library, module, inner)
    return False


def optional_name(member: ast.stmt) -> str | None:
    """The name of a resolved class's member, if the member can go when nothing names it."""
    match member:
        case ast.Assign([ast.Name(name)], ast.Constant()):
            is_method = False
        case _ if isinstance(member, NamedFunction):
            marks = {ast.unparse(each) for each in member.decorator_list}
            name, is_method = member.name, marks <= {"staticmethod", "classmethod"}
        case _:
            return None
    name = name_of(name)
    # A documented member that is not a method stays, since no stub can replace it.
    stays = name in manual_names() and not is_method
    stays |= name.startswith("__") and name not in _ONLY_FOR_CPYTHON
    return None if stays else name
