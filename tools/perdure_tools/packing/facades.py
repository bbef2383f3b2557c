"""Writes the modules that an app imports. They hold no code, and lead to the parts."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files

from perdure_tools.packing.library import Library
from perdure_tools.packing.namespaces import Namespace
from perdure_tools.packing.offers import Offers, public_modules
from perdure_tools.packing.splitting import Part, Parts
from perdure_tools.packing.symbols import in_library, symbol
from perdure_tools.packing.texts import Texts

_LEFT_OUT = (
    "%s was left out when Perdure was packed for this app, which did not use it then. "
    "Deploy with --whole, or deploy again if the app or its settings have changed"
)
_NO_DIR = "dir() would load all of a packed package. The manual's reference lists it"
# A longer table is read from flash at each first use of a name.
_LONGEST_TABLE_IN_HEAP = 200
_FIRST_PART = ord("#")
# These take the place of onboard.py's. Frozen code has its texts with it, and its import
# leaves too little garbage to be worth a collection. With the usual path, each `import os`
# and the like would first search the filesystem, for 6 ms on a Pico.
_WHEN_FROZEN = """
def _line(offset, texts=%r):
    return texts[offset : texts.find(b"\\n", offset)].decode()
def _import(part):
    path, sys.path = sys.path, [".frozen"]
    try:
        return __import__("perdure." + part, None, None, ("_",))
    finally:
        sys.path = path"""
# It hides the built-in one from `_import`, which gives it "perdure.PART"; see joining.py.
_WHEN_JOINED = """
def __import__(name, *rest, original=__import__):
    part = original("perdure._parts", *rest).Part(name[8:])
    try:
        return original(name, *rest)
    finally:
        part.close()
"""


class Facades:
    def __init__(
        self,
        library: Library,
        offers: Offers,
        parts: Parts,
        names: Mapping[Part, Namespace],
        texts: Texts,
    ) -> None:
        self._library, self._offers, self._parts = library, offers, parts
        self._names, self._texts = names, texts

    def sources(self, packing: str, frozen: bool, joined: bool) -> dict[str, str]:
        """Each facade's source, by path. That of an unused package raises ImportError."""
        top = [name for name in public_modules(self._library) if name.count(".") == 1]
        modules = sorted({*self._offers.modules, *top} - {"perdure"})
        found = {}
        root, serving = self._root(packing), list(self._lines("perdure", "", True))
        for name in modules:
            is_folder = any(other.startswith(name + ".") for other in modules)
            lines = ["raise _._left_out(__name__)"]
            if name in self._offers.modules:
                lines = [f"_._check({packing!r})", *self._lines(name, "_.", is_folder)]
            path = name.replace(".", "/") + ("/__init__.py" if is_folder else ".py")
            found[path] = "\n".join(["import perdure as _", *lines, ""])
        root += _WHEN_JOINED * joined
        if frozen:  # Only now are all the texts known.
            root += _WHEN_FROZEN % self._texts.file(packing)
        return {"perdure/__init__.py": "\n".join([root, *serving, ""]), **found}

    def _root(self, packing: str) -> str:
        entries = (
            f"{part.name}\t{_characters(part.needs)}" for part in self._parts.all
        )
        values = {
            "_PACKING": packing,
            "_PARTS": f" {' '.join(entries)} ".encode(),
            "_NO_DIR": self._texts.offset(_NO_DIR),
            "_LEFT_OUT": self._texts.offset(_LEFT_OUT),
        }
        if version := self._library.constant(("perdure", "__version__")):
            values["__version__"] = ast.literal_eval(version)
        lines = [(files(__package__) / "onboard.py").read_text("utf-8")]
        lines += [f"{name} = {value!r}" for name, value in values.items()]
        return "\n".join(lines)

    def _lines(self, module: str, runtime: str, is_folder: bool) -> Iterator[str]:
        """A facade's source. `runtime` is the prefix for the names of `onboard.py`."""
        if own := self._parts.holding([module]):
            yield f"{runtime}_load({_characters(own)!r})"
        entries = {}
        for name, (source, original) in sorted(self._offers.modules[module].items()):
            if (constant := self._library.constant((source, original))) is not None:
                yield f"{name} = {ast.unparse(constant)}"
            elif original and in_library(source):
                entries[name] = self._entry(module, name, symbol(source, original))
            elif original:
                yield f"from {source} import {original} as {name}"
            elif source != f"{module}.{name}":
                yield f"import {source} as {name}"
        table = f" {' '.join(entries.values())} "
        is_short = len(table) <= _LONGEST_TABLE_IN_HEAP
        given = repr(table) if is_short else self._texts.offset(table)
        yield f"{runtime}_serve(globals(), {given}, {self._others(module, is_folder)})"
        is_plain = module in self._offers.complete and not self._library[module].exports
        if is_plain or module in self._offers.starred:
            # So that `import *` finds every name.
            yield from (f"__getattr__({name!r})" for name in entries)
            yield f"del globals()[{runtime}_no_star]"

    def _entry(self, module: str, name: str, defined: str) -> str:
        home = self._parts.of_symbol[defined]
        spelling = self._names[home].globals[defined]
        mark = "=" * (defined in self._library.variables)
        loaded = self._parts.holding(self._library.loaded_by(module, name))
        parts = _characters(loaded - home.needs - {home}) + _characters([home])
        return f"{name}\t{mark}{spelling * (spelling != name)}\t{parts}"

    def _others(self, module: str, is_folder: bool) -> int:
        """The offset of a text that lists the names which were left out, or 0."""
        source = self._library[module]
        others = set(source.public_names()).difference(self._offers.modules[module])
        if source.is_package and not is_folder and module not in self._offers.complete:
            others.add("__path__")  # Importing a submodule looks this up.
        return self._texts.offset(" ".join(sorted(others))) if others else 0


def _characters(parts: Iterable[Part]) -> str:
    return "".join(sorted(chr(_FIRST_PART + part.number) for part in parts))
