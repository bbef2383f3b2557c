"""What an app's source asks of the library."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

from perdure_tools.packing.library import origins
from perdure_tools.packing.scopes import Function, all_nodes, bound_in, children
from perdure_tools.packing.symbols import in_library
from perdure_tools.packing.vocabulary import FREE_NAMES, firmware_names, manual_names


@dataclass(frozen=True)
class Usage:
    # Such as "perdure.device.deep_sleep". A last "*" stands for every public name.
    paths: frozenset[str] = frozenset()
    # Those of them that are certain to be reached as the app starts.
    certain: frozenset[str] = frozenset()
    # Those that it assigns to.
    assigned: frozenset[str] = frozenset()
    # The modules from which it imports *.
    starred: frozenset[str] = frozenset()
    # The attribute, method and keyword names in the app, and its strings that could be
    # one. "setattr" is included if it may set an attribute with a computed name, and
    # "getattr" if it may get one whose name has no part in its source.
    names: frozenset[str] = frozenset()
    # The settings, such as "mqtt", that it does not have.
    absent_settings: frozenset[str] = frozenset()
    # Whether all of the library is wanted, whatever the app names.
    whole: bool = False

    def with_compiled(self, mpy: bytes) -> "Usage":
        """Bytecode has its names in plain text, but for those that the firmware has."""
        words = [word.decode() for word in re.findall(rb"[A-Za-z_][\w.]*(?=\0)", mpy)]
        # The bytes before a name may look like letters.
        names = {word[start:] for word in words for start in range(3)}
        paths = {name + ".*" for name in names if in_library(name)}
        names |= {"setattr", *firmware_names()}
        return replace(self, paths=self.paths | paths, names=self.names | names)

    def within(self, words: Collection[str]) -> "Usage":
        """Keep only the names that are in `words` or could clash with a short name."""
        kept = (
            n
            for n in self.names
            if n in words or n in FREE_NAMES or re.match(r"_[\d_A-Z]", n)
        )
        return replace(self, names=frozenset(kept))


def usage_of(modules: Iterable[ast.Module]) -> Usage:
    found = _Findings()
    for module in modules:
        found.read(module)
    return Usage(
        frozenset(found.paths),
        frozenset(found.certain),
        frozenset(found.assigned),
        frozenset(found.starred),
        frozenset(found.names),
    )


@dataclass
class _Findings:
    paths: set[str] = field(default_factory=set)
    certain: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    starred: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    _aliases: dict[str, set[str]] = field(default_factory=dict)

    def read(self, module: ast.Module) -> None:
        self._aliases = {"perdure": {"perdure"}}
        for node in all_nodes(module):
            match node:
                case ast.ImportFrom(str(source), [ast.alias("*")], 0):
                    self.starred.update([source] * in_library(source))
                case ast.Call(ast.Name("getattr"), [_, given, *_]):
                    values = (getattr(each, "value", None) for each in all_nodes(given))
                    if not any(isinstance(value, str) for value in values):
                        self.names.add("getattr")
                case ast.Import() | ast.ImportFrom(level=0):
                    for name, origin, _ in origins(node):
                        if in_library(origin[0]):
                            self._aliases.setdefault(name, set()).add(_dotted(origin))
                case ast.Attribute(attr=name) | ast.keyword(str(name)):
                    self.names.add(name)
                case ast.Name("setattr") | ast.keyword(None):
                    self.names.add("setattr")
                case ast.Constant(str(text)):
                    self.names.update(_names_suggested_by(text))
                case ast.Call(ast.Attribute(ast.Constant(str(text)), "split")):
                    self.names.update(re.findall(r"\w+", text))
                case ast.ClassDef(body=body):
                    self.names.update(bound_in(body))
        for path, is_certain in self._uses(module, True):
            self.paths.add(path)
            self.certain.update([path] * is_certain)

    def _uses(self, node: ast.AST, is_certain: bool) -> Iterator[tuple[str, bool]]:
        inner = children(node)
        match node:
            case ast.If(ast.Name("TYPE_CHECKING"), _, otherwise):
                inner = [*otherwise]
            case ast.Import() | ast.ImportFrom(level=0):
                for _, _, loaded in origins(node):
                    if in_library(loaded[0]):
                        yield _dotted(loaded), is_certain
            case ast.Name() | ast.Attribute() if paths := self._paths(node):
                if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                    self.assigned.update(paths)
                # If it is a module, it is passed on, as to getattr.
                yield from ((path + ".*", is_certain) for path in paths)
                return
            case ast.Call(
                ast.Name("__import__") | ast.Attribute(_, "import_module"),
                [ast.Constant(str(name)), *_],
            ) if in_library(name):
                yield from ((name + ".*", False), ("perdure.*", False))
        if isinstance(node, Function | ast.If | ast.IfExp | ast.BoolOp | ast.Try):
            is_certain = False
        for child in inner:
            yield from self._uses(child, is_certain)

    def _paths(self, node: ast.expr) -> list[str]:
        match node:
            case ast.Name(name):
                return sorted(self._aliases.get(name, ()))
            case ast.Attribute(
                _, "perdure"
            ):  # Another of the app's modules imported it.
                return ["perdure"]
            case ast.Attribute(owner, name):
                return [f"{path}.{name}" for path in self._paths(owner)]
        return []


def _names_suggested_by(text: str) -> Iterator[str]:
    """A string may be given to `getattr`, perhaps as a part of a name such as "_async"."""
    part = re.sub(r"%s|\{\w*\}", "", text)
    if part.isidentifier() and part.strip("_"):
        yield part
        if part.startswith("_"):
            yield from (name for name in manual_names() if name.endswith(part))
        if part.endswith("_"):
            yield from (name for name in manual_names() if name.startswith(part))


def _dotted(origin: tuple[str, str]) -> str:
    return ".".join(filter(None, origin))
