"""Moves each package's table of what it loads on first use out of the code."""

import ast

from perdure_tools.packing.library import Library, Module
from perdure_tools.packing.messages import Messages


def move_exports(library: Library, package: Module, messages: Messages) -> None:
    for statement in package.tree.body:
        match statement:
            case ast.Assign([ast.Name("_EXPORTS")], table):
                moved = (_moved(library, package, e) for e in ast.literal_eval(table))
                offset = messages.offset("|".join(filter(None, moved)))
                package.tree.body.remove(statement)
                package.tree = _Reading(offset).visit(package.tree)
                return


def _moved(library: Library, package: Module, export: str) -> str | None:
    """None if the package's own file has those names now."""
    name = export.lstrip("*").split()[0]
    module = library.modules.get(f"{package.name}.{name}")
    if module is None:
        return export
    if module.home is package.home:
        return None
    return export.replace(name, module.home.name.removeprefix(package.name + "."), 1)


class _Reading(ast.NodeTransformer):
    def __init__(self, offset: int) -> None:
        self._code = f"_packed_line({offset}).split('|')"

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return (
            ast.parse(self._code, mode="eval").body if node.id == "_EXPORTS" else node
        )
