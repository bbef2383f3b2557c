"""Decides what each function of a part shows in a traceback, and notes it for the map.

A frame gives the line in the library's source, and in place of the function's name the
file. A function that the manual shows keeps its name, if the two then tell its file.
"""

import ast
import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from perdure_tools.packing.bytecode import Lines
from perdure_tools.packing.program import Unit
from perdure_tools.packing.scopes import Definition, all_nodes, statements_in
from perdure_tools.packing.source_map import Function, innermost
from perdure_tools.packing.symbols import name_of
from perdure_tools.packing.writing import Place


def find_functions(
    units: Iterable[Unit],
    attributes: Mapping[str, str],
    documented: Collection[ast.AST],
) -> dict[str, list[Function]]:
    """By their files, for code whose attributes have not been respelled yet."""
    found: dict[str, list[Function]] = defaultdict(list)
    by_name: dict[str, list[Function]] = defaultdict(list)
    for unit in units:
        for name, node in _definitions([unit.statement], ""):
            respelled: dict[str, list[str]] = defaultdict(list)
            if not isinstance(node, ast.ClassDef):
                for each in sorted(
                    {getattr(n, "attr", "") for n in all_nodes(node)}
                    & attributes.keys()
                ):
                    respelled[attributes[each]].append(each)
            function = Function(
                name, node.lineno, node.end_lineno or node.lineno, False, respelled
            )
            found[unit.module.path].append(function)
            if node in documented:
                by_name[name.rpartition(".")[2]].append(function)
    for name in by_name:
        for one in by_name[name]:
            overlapping = [
                f for f in by_name[name] if f.first <= one.last and one.first <= f.last
            ]
            one.is_named = len(overlapping) == 1 and not name.startswith("_")
    return found


def _definitions(
    body: Iterable[ast.AST], prefix: str
) -> Iterator[tuple[str, Definition]]:
    inner: set[ast.AST] = set()
    for node in statements_in(body):
        if isinstance(node, Definition) and node not in inner:
            inner.update(statements_in(node.body))
            yield (name := prefix + name_of(node.name)), node
            yield from _definitions(node.body, name + ".")


class Frames:
    def __init__(
        self,
        part: str,
        places: Mapping[int, Place],
        functions: Mapping[str, list[Function]],
    ) -> None:
        self._part, self._places, self._functions = part, places, functions
        self._starts = sorted(places)
        # For the part's top level, which spans files: the file and line of each line.
        self.top_level: list[tuple[int, str, int]] = []

    def _place(self, line: int) -> Place:
        return self._places[self._starts[max(0, bisect.bisect(self._starts, line) - 1)]]

    def relabel(self, lines: Lines, is_module: bool) -> tuple[str, Lines] | None:
        places = [(offset, self._place(line)) for offset, line in lines]
        if is_module or (len(places) > 1 and places[0][1].is_of_class):
            self.top_level += [
                (n, p.path, p.line) for (_, n), (_, p) in zip(lines, places)
            ]
            return f"perdure.{self._part}", lines
        if not places:
            return None
        (_, first), *rest = [each for each in places if each[1].can_raise] or places[:1]
        function = innermost(self._functions.get(first.path, ()), first.line)
        name = first.path.removeprefix("perdure/")
        if function and function.is_named:
            name = function.name.rpartition(".")[2]
        return name, [
            (0, first.line),
            *((offset, place.line) for offset, place in rest),
        ]
