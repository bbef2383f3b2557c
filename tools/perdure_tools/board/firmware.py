"""A copy of the board's firmware with few names in it, for MicroPython.

MicroPython keeps every name that it has compiled, in pools that double in size. The
firmware's names would push an app into a further pool, of up to 18 KiB, sooner than on
a real board. So the constants of `wire` are inlined, and each file's private names
become those of `math`, which MicroPython has anyway.
"""

import ast
import functools
import math
import re
import tempfile
from pathlib import Path

from perdure_tools.board.onboard import wire
from perdure_tools.packing.vocabulary import firmware_names

SOURCE_FOLDER = Path(__file__).parent
_CONSTANTS = {
    name: repr(value)
    for name, value in vars(wire).items()
    if name.isupper() and name != "TYPE_CHECKING"
}


def compact_folder() -> Path:
    """It holds the package `onboard`, until this process ends."""
    return Path(_written().name)


@functools.cache
def _written() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="perdure-firmware-")
    Path(folder.name, "onboard").mkdir()
    for path in (SOURCE_FOLDER / "onboard").glob("*.py"):
        if path.stem != "on_cpython":
            source = path.read_text("ascii")  # so that columns are bytes
            source = _compact(_inlined(source, is_wire=path.stem == "wire"))
            Path(folder.name, "onboard", path.name).write_text(source, "utf-8")
    return folder


def _inlined(source: str, is_wire: bool) -> str:
    constant = rf"\b({'|'.join(_CONSTANTS)})\b"
    if is_wire:
        source = re.sub(rf"(?m)^{constant}.*", "", source)
    prefix = "" if is_wire else r"\bwire\."
    return re.sub(prefix + constant, lambda found: _CONSTANTS[found[1]], source)


def _compact(source: str) -> str:
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    spare = sorted(set(dir(math)).difference(re.findall(r"\w+", source)))
    spare = [name for name in spare if name in firmware_names() and name[0] != "_"]
    variables = _short(_own_variables(tree), spare)
    attributes = _short(_own_attributes(nodes), spare)
    members = _class_members(nodes)
    # By line and column, which table renames the word there. The text is edited in
    # place, since `ast.unparse` adds brackets that make `a, b = c, d` allocate.
    places: dict[tuple[int | None, int | None], dict[str, str]] = {}
    for node in nodes:
        if isinstance(node, ast.Name):
            places[node.lineno, node.col_offset] = variables
        elif isinstance(node, ast.Attribute) and node.end_col_offset:
            places[node.end_lineno, node.end_col_offset - len(node.attr)] = attributes
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            keyword = "def " if isinstance(node, ast.FunctionDef) else "class "
            names = attributes if node in members else variables
            places[node.lineno, node.col_offset + len(keyword)] = names
        elif isinstance(node, ast.Global):
            places[node.lineno, None] = variables

    def rename(line: int, word: re.Match[str]) -> str:
        names = places.get((line, word.start())) or places.get((line, None), {})
        return names.get(word[0], word[0])

    return "\n".join(
        re.sub(r"\w+", functools.partial(rename, number), line)
        for number, line in enumerate(source.split("\n"), 1)
    )


def _is_private(name: str) -> bool:
    return name.startswith("_") and name.strip("_") != "" and not name.endswith("__")


def _stored(tree: ast.AST) -> set[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _class_members(nodes: list[ast.AST]) -> list[ast.stmt]:
    return [n for each in nodes if isinstance(each, ast.ClassDef) for n in each.body]


def _own_variables(tree: ast.Module) -> set[str]:
    """Private globals, and locals whose names stand for nothing else in the file."""
    nodes = list(ast.walk(tree))
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    members = _class_members(nodes)
    found = set(filter(_is_private, _stored(tree)))
    found.update(f.name for f in functions if f not in members and _is_private(f.name))
    found.update(*map(_stored, functions))
    for node in nodes:
        if isinstance(node, ast.arg):
            found.discard(node.arg)
        elif isinstance(node, ast.alias | ast.ExceptHandler):
            found.discard(getattr(node, "asname", None) or node.name or "")
        elif isinstance(node, ast.Global):
            found -= {name for name in node.names if not _is_private(name)}
    return found.difference(*(_stored(n) for n in members if n not in functions))


def _own_attributes(nodes: list[ast.AST]) -> set[str]:
    """Private methods, and private attributes that are set only on instances."""
    members = _class_members(nodes)
    found = {node.name for node in members if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            found.add(node.attr)
    in_classes = (_stored(n) for n in members if not isinstance(n, ast.FunctionDef))
    return set(filter(_is_private, found.difference(*in_classes)))


def _short(names: set[str], spare: list[str]) -> dict[str, str]:
    numbered = (f"_{number}" for number in range(len(names)))
    return dict(zip(sorted(names), [*spare, *numbered]))
