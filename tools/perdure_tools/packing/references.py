"""Where a piece of code uses each symbol and method, and whether that use may come later."""

import ast
import enum
from collections.abc import Iterator
from dataclasses import dataclass, field

from perdure_tools.packing.scopes import Definition, Function, children
from perdure_tools.packing.symbols import (
    MEMBER,
    in_library,
    is_symbol,
    module_of,
    name_of,
)

_READING_METHODS = "get items keys values".split()


class Use(enum.Enum):
    # It is called, or handed to what is likely to call it at once.
    NOW = enum.auto()
    # It is only looked at, as by `isinstance`.
    LOOK = enum.auto()
    # It is assigned to a local, which may be handed to what keeps it.
    HELD = enum.auto()
    # It is kept or changed, or used by a function that is kept.
    LATER = enum.auto()


@dataclass
class References:
    # Of symbols, and of attributes, which begin with MEMBER.
    uses: set[tuple[str, Use]] = field(default_factory=set)
    # Whether it makes a function that may outlive it.
    makes_closure: bool = False


def references_in(*nodes: ast.AST) -> References:
    found = References()
    for node in nodes:
        _read(found, node, Use.NOW, False)
    return found


def _read(found: References, node: ast.AST, use: Use, is_deferred: bool) -> None:
    match node:
        case ast.Name(name, context):
            if (is_symbol(name) or name.startswith(MEMBER)) and type(
                context
            ) is ast.Load:
                found.uses.add((name, Use.LATER if is_deferred else use))
            return
        case ast.Attribute(_, name, ast.Load()):
            found.uses.add((MEMBER + name, Use.LATER if is_deferred else use))
    if isinstance(node, Definition) or (
        isinstance(node, Function) and use is Use.LATER
    ):
        found.makes_closure = is_deferred = True
    for child, how in _children(node, use):
        _read(found, child, how, is_deferred)


def _children(node: ast.AST, use: Use) -> Iterator[tuple[ast.AST, Use]]:
    match node:
        case ast.Call(called, arguments, keywords):
            yield called, Use.NOW
            how = _use_of_arguments(called)
            yield from ((each, how) for each in arguments)
            yield from ((k.value, Use.NOW if k.arg == "key" else how) for k in keywords)
        case ast.Attribute(owner, name, context):
            is_reading = isinstance(context, ast.Load) and (
                name in _READING_METHODS or name.isupper()
            )
            yield owner, (
                Use.LOOK
                if is_reading
                else Use.LATER if isinstance(owner, ast.Name) else Use.NOW
            )
        case ast.Subscript(owner, index, context):
            yield owner, Use.LOOK if isinstance(context, ast.Load) else Use.LATER
            yield index, Use.LOOK
        case ast.Assign(targets, value):
            yield from ((each, Use.NOW) for each in targets)
            is_local = all(isinstance(each, ast.Name | ast.Tuple) for each in targets)
            yield value, Use.HELD if is_local else Use.LATER
        case ast.Return(value) if value:
            yield value, Use.LATER
        case ast.ExceptHandler(kind, _, body) if kind:
            yield kind, Use.LOOK
            yield from ((each, Use.NOW) for each in body)
        case _:
            how = (
                use
                if isinstance(node, ast.expr) and not isinstance(node, ast.Lambda)
                else Use.NOW
            )
            yield from ((each, how) for each in children(node))


def _use_of_arguments(called: ast.expr) -> Use:
    """Guess when a callee uses its arguments: a function now, a method or class later."""
    match called:
        case ast.Name(
            "getattr" | "hasattr" | "isinstance" | "issubclass" | "len" | "super"
        ):
            return Use.LOOK
        case ast.Name("dict" | "list" | "map" | "sorted" | "tuple"):
            return Use.NOW
        case ast.Name(name) if in_library(module_of(name)) and name_of(name).islower():
            return Use.NOW
    return Use.LATER
