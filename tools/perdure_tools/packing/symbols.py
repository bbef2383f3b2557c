"""How the packer writes a global name once it knows which module's it is.

A symbol such as "perdure.codec:encode" or "binascii:crc32" stands in the tree where the
name stood. One with nothing after the colon is the module itself.
"""

import ast

# Stands for `onboard.py`, which becomes the packed library's `perdure/__init__.mpy`.
RUNTIME = "onboard"
# Begins a name that a class's body binds, and that is therefore an attribute.
MEMBER = "."


class ThroughModule(ast.Store):
    """The context of a symbol that is assigned through its module, as in `module.name = 1`."""


class AsString(ast.Store):
    """The context of a member that is written in quotes: a field of a named tuple."""


def symbol(module: str, name: str = "") -> str:
    return f"{module}:{name}"


def is_symbol(name: str) -> bool:
    return ":" in name


def module_of(symbol: str) -> str:
    return symbol.partition(":")[0]


def name_of(symbol: str) -> str:
    """The bare name of a symbol or a class member. A plain name is returned as it is."""
    return symbol.rpartition(":")[2].removeprefix(MEMBER)


def in_library(module: str) -> bool:
    return module.partition(".")[0] == "perdure"


def runtime_call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(symbol(RUNTIME, function), ast.Load()), [*arguments], [])
