"""The part of the library that is being packed, which each step rewrites in place."""

import ast
from dataclasses import dataclass, field

from perdure_tools.packing.library import Module
from perdure_tools.packing.mentions import Mentions
from perdure_tools.packing.resolving import Parameter
from perdure_tools.packing.scopes import all_nodes, bound_in
from perdure_tools.packing.symbols import is_symbol


@dataclass(eq=False)
class Unit:
    """A top-level statement, and its `position` among those of its module."""

    module: Module
    position: int
    statement: ast.stmt
    # Whether only `boot()` runs it.
    is_start_up: bool = False

    def defines(self) -> list[str]:
        return bound_in([self.statement])

    def is_function(self) -> bool:
        return isinstance(self.statement, ast.FunctionDef)

    def uses(self) -> set[str]:
        names = (n.id for n in all_nodes(self.statement) if type(n) is ast.Name)
        return set(filter(is_symbol, names))


@dataclass
class Program:
    units: list[Unit] = field(default_factory=list)
    mentions: Mentions = field(default_factory=Mentions)
    parameters: dict[ast.AST, list[Parameter]] = field(default_factory=dict)
    # The modules that the unpacked library would load, even those shaken to nothing.
    modules: list[str] = field(default_factory=list)
    # The settings, such as "mqtt", whose features were cut.
    settings_left_out: set[str] = field(default_factory=set)
