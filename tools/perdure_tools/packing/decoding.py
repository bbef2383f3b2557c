"""Gives back the files, names and texts in what a packed library has printed."""

import ast
import functools
import re
from collections.abc import Callable, Iterator

from perdure_tools.packing.source_map import Function, SourceMap, innermost

_NAME = r"perdure@[0-9a-f]{8}"
_FROZEN_PART = r"perdure/_([0-9a-f]{8})_\w+\.py"
# Matches any text that needs a map.
PACKING = f"{_NAME}|{_FROZEN_PART}"
_FRAME = re.compile(rf'File "({_NAME})", line (\d{{1,9}}), in ([\w./<>]+)')
# The last text of a line comes first, since it may be a value of one before it.
_TEXT = re.compile(rf"(.*)\[({_NAME}) text (\d{{1,9}})((?: \| .*)?)\]")
_ATTRIBUTE = re.compile(r"(?<=attribute ')\w+(?=')")
_PLACEHOLDER = re.compile(r"%[-+ #0-9.]*[a-z%]")
_MAX_TEXTS_IN_A_LINE = 8
_MAPS_KEPT = 16
# What 0.2.0 and 0.3.0 printed. They left no map.
_OLD_FRAME = re.compile(r'(File "perdure[\w.]*"), line 1(?:, in _\d\w*|(, in \S+))')
_OLD_TEXT = re.compile(r"byte (\d+) of perdure/messages\.txt")
_OLD = "Perdure 0.3.0 or earlier"


class Decoder:
    """Takes the lines of one log in order, and changes only what packing has."""

    def __init__(self, find_map: Callable[[str], SourceMap | None]) -> None:
        self._find_map = functools.lru_cache(_MAPS_KEPT)(find_map)
        self._function: Function | None = None
        # The packings that it has met, and has no map of.
        self.missing: set[str] = set()

    def decode(self, text: str) -> str:
        return "\n".join(map(self._line, text.split("\n")))

    def _line(self, line: str) -> str:
        if 'File "' in line:
            self._function = None
            line = _OLD_FRAME.sub(rf"\1\2 (line unknown: packed by {_OLD})", line)
            line = re.sub(_FROZEN_PART, r"perdure@\1", line)
            return _FRAME.sub(self._frame, line)
        line = _OLD_TEXT.sub(rf"(wording unknown: text \1 of {_OLD})", line)
        for _ in range(_MAX_TEXTS_IN_A_LINE if "perdure@" in line else 0):
            if found := _TEXT.match(line):
                line = found[1] + self._text(found) + line[found.end() :]
        names = self._function.attributes if self._function else {}
        return _ATTRIBUTE.sub(lambda n: "' or '".join(names.get(n[0], [n[0]])), line)

    def _map(self, packing: str) -> SourceMap | None:
        found = self._find_map(packing)
        if found is None and len(self.missing) < _MAPS_KEPT:
            self.missing.add(packing)
        return found

    def _frame(self, found: re.Match[str]) -> str:
        packing, line, shown = found[1], int(found[2]), found[3]
        source_map = self._map(packing)
        places = list(_places(source_map, line, shown))
        if len({path for path, _, _ in places}) == 1:
            path, source_line, self._function = places[0]
            name = self._function.name if self._function else "<module>"
            return f'File "{path}", line {source_line}, in {name}'
        why = f"no map of {packing}" if source_map is None else f"in {packing}"
        if shown.endswith(".py"):
            return f'File "perdure/{shown}", line {line} (function unknown: {why})'
        return f'File "perdure", in {shown}, line {line} (file unknown: {why})'

    def _text(self, found: re.Match[str]) -> str:
        source_map = self._map(found[2])
        wording = source_map and source_map.texts.get(int(found[3]))
        values = found[4].split(" | ")[1:]
        if not wording:
            text = f"text {found[3]}{found[4]}"
            return f"(wording unknown: no map of {found[2]}, {text})"
        wanted = [each for each in _PLACEHOLDER.findall(wording) if each != "%%"]
        if not values or len(values) != len(wanted):
            return wording + found[4]
        filled = map(_filled, wanted, values)
        return _PLACEHOLDER.sub(
            lambda p: "%" if p[0] == "%%" else next(filled), wording
        )


def _places(
    source_map: SourceMap | None, line: int, shown: str
) -> Iterator[tuple[str, int, Function | None]]:
    """The file, line and function of each place that a frame could stand for."""
    if source_map is None:
        return
    for at, path, was in source_map.top_levels.get(shown.removeprefix("perdure."), ()):
        if at == line:
            yield path, was, None
    for path, functions in source_map.functions.items():
        named = (
            f for f in functions if f.is_named and f.name.rpartition(".")[2] == shown
        )
        if path == "perdure/" + shown:
            yield path, line, innermost(functions, line)
        elif innermost(named, line):
            yield path, line, innermost(functions, line)


def _filled(placeholder: str, value: str) -> str:
    """`value` is what `repr` gave on the board."""
    try:
        return (
            value if placeholder == "%r" else placeholder % (ast.literal_eval(value),)
        )
    except (
        ValueError,
        SyntaxError,
        TypeError,
        MemoryError,
        RecursionError,
        OverflowError,
    ):
        return value
