"""Writes the modules that an app imports. They hold no code, and lead to the parts."""

import ast
from collections.abc import Iterable, Mapping
from importlib.resources import files

from perdure_tools.packing.library import Library
from perdure_tools.packing.offers import Offers, public_modules
from perdure_tools.packing.splitting import Part, Parts
from perdure_tools.packing.symbols import in_library, symbol
from perdure_tools.packing.texts import Texts
from perdure_tools.packing.writing import Writer

_LEFT_OUT = (
    "%s was left out when Perdure was packed for this app, which did not use it then. "
    "Deploy again, or deploy with --whole"
)
# A longer table is read from flash at each first use of a name.
_LONGEST_TABLE_IN_HEAP = 200
_FIRST_PART = ord("#")


class Facades:
    def __init__(
        self,
        library: Library,
        offers: Offers,
        parts: Parts,
        writers: Mapping[Part, Writer],
        texts: Texts,
    ) -> None:
        self._library, self._offers, self._parts = library, offers, parts
        self._writers, self._texts = writers, texts

    def sources(self, packing: str) -> dict[str, str]:
        """By path. Each public module just below `perdure` has one, if only to say what it lacks."""
        top = [name for name in public_modules(self._library) if name.count(".") == 1]
        names = sorted({*self._offers.modules, *top} - {"perdure"})
        found = {"perdure/__init__.py": self._root(packing)}
        for name in names:
            is_folder = any(other.startswith(name + ".") for other in names)
            path = name.replace(".", "/") + ("/__init__.py" if is_folder else ".py")
            lines = ["import perdure as _"]
            lines += [f"_._check({packing!r})"] * (name in self._offers.modules)
            found[path] = "\n".join([*lines, *self._lines(name, "_.", is_folder), ""])
        return found

    def _root(self, packing: str) -> str:
        parts = self._parts.all
        values = {
            "_PACKING": packing,
            "_PARTS": "".join(
                f" {part.name}\t{_characters(part.needs)}" for part in parts
            )
            + " ",
            "_LEFT_OUT": self._texts.offset(_LEFT_OUT),
        }
        constants = self._library["perdure"].constants
        lines = [(files(__package__) / "onboard.py").read_text("utf-8")]
        lines += [f"{name} = {value!r}" for name, value in values.items()]
        lines += [
            f"{n} = {ast.unparse(v)}" for n, v in constants.items() if n[:2] == "__"
        ]
        return "\n".join([*lines, *self._lines("perdure", "", True), ""])

    def _lines(self, module: str, runtime: str, is_folder: bool) -> list[str]:
        library, offered = self._library, self._offers.modules.get(module)
        if offered is None:
            return [f"raise {runtime}_left_out(__name__)"]
        lines, table = [], " "
        if own := self._parts.holding([module]):
            lines.append(f"{runtime}_load({_characters(own)!r})")
        for name, origin in sorted(offered.items()):
            if (constant := library.constant(origin)) is not None:
                lines.append(f"{name} = {ast.unparse(constant)}")
            elif not in_library(origin[0]):
                what = (
                    f"from {origin[0]} import {origin[1]}"
                    if origin[1]
                    else f"import {origin[0]}"
                )
                lines.append(f"{what} as {name}")
            elif not origin[1]:
                lines += [f"import {origin[0]} as {name}"] * (
                    origin[0] != f"{module}.{name}"
                )
            else:
                table += self._entry(module, name, symbol(*origin)) + " "
        others = sorted(
            {
                *library[module].public_names(),
                *["__path__"]
                * (
                    not is_folder
                    and library.paths[module].endswith("__init__.py")
                    and module not in self._offers.complete
                ),
            }
            - set(offered)
        )
        arguments = [
            (
                repr(table)
                if len(table) <= _LONGEST_TABLE_IN_HEAP
                else self._texts.offset(table)
            ),
            self._texts.offset(" ".join(others)) if others else 0,
        ]
        lines.append(f"{runtime}_serve(globals(), {arguments[0]}, {arguments[1]})")
        if module in self._offers.complete and not library[module].exports:
            # As in its source, `import *` finds every name.
            lines += [
                f"__getattr__({entry.split()[0]!r})"
                for entry in table.split(" ")
                if entry
            ]
            lines.append(f"del globals()[{runtime}_no_star]")
        return lines

    def _entry(self, module: str, name: str, defined: str) -> str:
        home = self._parts.of_symbol[defined]
        spelling = self._writers[home].globals[defined]
        mark = "=" * (defined in self._library.variables)
        also = (
            self._parts.holding(self._library.loaded_by(module, name))
            - home.needs
            - {home}
        )
        parts = _characters(also) + _characters([home])
        return f"{name}\t{mark}{spelling * (spelling != name)}\t{parts}"


def _characters(parts: Iterable[Part]) -> str:
    return "".join(sorted(chr(_FIRST_PART + part.number) for part in parts))
