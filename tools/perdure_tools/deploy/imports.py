"""Refuses an app whose imports work on a laptop and would not on a board."""

import ast
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping

from perdure_tools.errors import CommandError

# Those of MP_REGISTER_EXTENSIBLE_MODULE, to which MicroPython prefers a file or folder.
_BUILT_IN = """
array binascii bluetooth collections cryptolib errno hashlib heapq io json machine os
platform random re select socket struct time websocket
""".split()


def refuse_built_in_names(files: Mapping[str, bytes]) -> None:
    for name in files:
        top, is_folder, _ = name.removeprefix("lib/").partition("/")
        module = top if is_folder else re.sub(r"\.m?py$", "", top)
        if not is_folder and module == top:
            continue
        place = "lib/" * name.startswith("lib/") + top
        hides = module in _BUILT_IN or (top == place and module == "asyncio")
        # micropython-lib's os, time and others add to the built-in, as uos or utime.
        source = files.get(place) or files.get(place + "/__init__.py", b"")
        extends = re.search(
            rb"(from|import) +u%b\b" % re.escape(module).encode(), source
        )
        if module == "perdure" or (hides and not extends):
            raise CommandError(
                f"on a board, {place} would take the place of the module {module}. "
                "Rename it, or list it in .perdureignore."
            )


def refuse_hidden_modules(files: Mapping[str, bytes]) -> None:
    """MicroPython prefers any folder to a module. CPython prefers only a package."""
    for name in files:
        stem, suffix = posixpath.splitext(name)
        if suffix not in (".py", ".mpy") or name in ("boot.py", "main.py"):
            continue
        for folder in (stem + "/", stem.removeprefix("lib/") + "/"):
            inside = [other for other in files if other.startswith(folder)]
            if inside and not any(n.startswith(folder + "__init__.") for n in inside):
                raise CommandError(
                    f"on a board, the folder {folder} would hide {name}. Rename one."
                )


def refuse_missing_modules(
    name: str, module: ast.Module, is_left_out: Callable[[str], bool]
) -> None:
    """`is_left_out` is asked about each path that the module `name` may import."""
    for stem in _stems_imported(name, module):
        for path in (stem + ".py", stem + "/__init__.py"):
            if is_left_out(path):
                raise CommandError(
                    f"{name} imports {path}, and by its name that stays on the laptop. "
                    "Rename it, or take it back with a ! line in .perdureignore."
                )


def _stems_imported(name: str, node: ast.AST) -> Iterator[str]:
    """Leaves out imports in a `try`, or for a type checker: an app can do without."""
    folders = ["", "lib"]
    dotted: list[str] = []
    match node:
        case ast.Import(aliases):
            dotted = [alias.name for alias in aliases]
        case ast.ImportFrom(source, aliases, level):
            dotted = [source or "", *(f"{source or ''}.{a.name}" for a in aliases)]
            if level:
                folders = [posixpath.join(name, *[".."] * level)]
        case ast.Try(handlers=[_, *_]) | ast.If(ast.Name("TYPE_CHECKING")):
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                if not isinstance(child, ast.expr):
                    yield from _stems_imported(name, child)
    for each in filter(None, dotted):
        for folder in folders:
            yield posixpath.normpath(posixpath.join(folder, *each.split(".")))
