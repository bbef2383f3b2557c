"""One version of an app: its files, and what its source shows without being run."""

import ast
import functools
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from perdure.device.schema import RULES
from perdure.device.settings import SECRETS_FILE_NAME
from perdure_tools.errors import CommandError
from perdure_tools.settings import FILE_NAMES, parse_settings

_VALUE_KINDS = ("counter", "dict", "log")


class Version:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = {
            name: _known_settings(data) if name in FILE_NAMES else data
            for name, data in files.items()
        }
        self._sources = [data for name, data in files.items() if name.endswith(".py")]

    def completed_from(self, new: "Version") -> "Version":
        """With the data files and secrets of `new` in place of any that are missing."""
        lent = {
            name: data
            for name, data in new.files.items()
            if name == SECRETS_FILE_NAME or not _is_code(name)
        }
        return Version(lent | self.files)

    def has_same_code(self, other: "Version") -> bool:
        return self._code() == other._code()

    def node_name(self) -> object:
        """As the settings have it, before a chip's id is filled in."""
        documents = (_document(self.files.get(name, b"")) for name in FILE_NAMES)
        return next((x["node_name"] for x in documents if "node_name" in x), None)

    def secrets(self) -> list[str]:
        try:
            return list(parse_settings(self.files, "", to_boot=False).secret_texts)
        except CommandError:
            return list(_texts(_document(self.files.get(SECRETS_FILE_NAME, b""))))

    def uses_asyncio(self) -> bool:
        return any(b"async" in source for source in self._sources)

    def calls_boot(self) -> bool:
        return any(_outline(source).calls_boot for source in self._sources)

    def quotes(self, text: str) -> bool:
        pattern = re.compile(b"[\"']%b[\"']" % re.escape(text.encode()))
        return any(map(pattern.search, self._code().values()))

    def named_values(self) -> list[tuple[str, str]]:
        """The kind and name in each call such as `store.counter("litres")`."""
        return sorted({x for each in self._sources for x in _outline(each).values})

    def compiled_modules(self) -> set[str]:
        return {_module_of(name) for name in self.files if name.endswith(".mpy")}

    def foreign_modules(self) -> set[str]:
        """Those that it cannot do without, and that are not among its files."""
        own = {_module_of(name) for name in self.files if name.endswith(".py")}
        needed = {name for each in self._sources for name in _outline(each).imports}
        return needed - own - {"perdure"}

    def _code(self) -> dict[str, bytes]:
        return {name: data for name, data in self.files.items() if _is_code(name)}


@dataclass(frozen=True)
class _Outline:
    calls_boot: bool
    values: frozenset[tuple[str, str]]
    imports: frozenset[str]


@functools.lru_cache(maxsize=1024)  # A fleet's boards mostly have the same files.
def _outline(source: bytes) -> _Outline:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        module = ast.Module([], [])  # Running it gives the error.
    calls, defined, values = set(), set(), set()
    for node in ast.walk(module):
        match node:
            case ast.Call(
                ast.Attribute(owner, kind), [ast.Constant(str(name)), *_]
            ) if (kind in _VALUE_KINDS and "store" in ast.unparse(owner).lower()):
                values.add((kind, name))
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("perdure"), name)):
                calls.add(name)
            case ast.FunctionDef(name):
                defined.add(name)
    return _Outline(
        "boot" in calls - defined, frozenset(values), frozenset(_imports(module))
    )


def _imports(node: ast.AST) -> Iterator[str]:
    """Leaves out those in a `try` that has a handler, as the board may lack them."""
    match node:
        case ast.Import(aliases):
            yield from (alias.name.partition(".")[0] for alias in aliases)
        case ast.ImportFrom(str(source), _, 0):
            yield source.partition(".")[0]
        case ast.Try(handlers=[_, *_]) | ast.expr():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _imports(child)


def _is_code(name: str) -> bool:
    return name.endswith((".py", ".mpy")) or name in FILE_NAMES


def _module_of(name: str) -> str:
    return re.split(r"[/.]", name.removeprefix("lib/"))[0]


def _document(data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _known_settings(data: bytes) -> bytes:
    """Without the keys of another release of the library, which `boot()` would refuse."""
    known = {key: value for key, value in _document(data).items() if key in RULES}
    text = json.dumps(known, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    return text.encode(errors="replace")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif isinstance(value, str) and value:
        yield value
