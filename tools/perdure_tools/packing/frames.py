"""Decides what each function of a part shows in a traceback, and notes it for the map.

A frame gives the line in the library's source, and in place of the function's name the
file. A function that the manual shows keeps its name, if its name and line identify the
file. So does one whose name the library may read.
"""

import ast
import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from perdure_tools.packing.bytecode import Lines
from perdure_tools.packing.program import Program
from perdure_tools.packing.scopes import Definition, all_nodes, statements_in
from perdure_tools.packing.source_map import Function, innermost
from perdure_tools.packing.symbols import name_of
from perdure_tools.packing.writing import Place


def find_functions(
    program: Program, attributes: Mapping[str, str], documented: Collection[ast.AST]
) -> dict[str, list[Function]]:
    """The functions of each source file. Call it before attributes are respelled."""
    found: dict[str, list[Function]] = defaultdict(list)
    by_name: dict[str, list[Function]] = defaultdict(list)
    observed = _names_observed(program)
    for unit in program.units:
        for name, node in _definitions([unit.statement], ""):
            own_name, respelled = name_of(node.name), defaultdict(list)
            is_named = False
            if not isinstance(node, ast.ClassDef):
                is_named = own_name in observed
                used = {getattr(each, "attr", "") for each in all_nodes(node)}
                for each in sorted(used & attributes.keys()):
                    respelled[attributes[each]].append(each)
            last = node.end_lineno or node.lineno
            function = Function(name, node.lineno, last, is_named, respelled)
            found[unit.module.path].append(function)
            if node in documented and not own_name.startswith("_"):
                by_name[own_name].append(function)
    for namesakes in by_name.values():
        for one in namesakes:
            overlaps = sum(
                f.first <= one.last and one.first <= f.last for f in namesakes
            )
            one.is_named |= overlaps == 1
    return found


def _names_observed(program: Program) -> set[str]:
    """The functions whose `__name__` code may read: those in a list, or in a string."""
    words = program.mentions.words
    observed = set(words) if "__name__" in words else set()
    for unit in program.units:
        match unit.statement:
            case ast.Assign(_, ast.List(items) | ast.Tuple(items)):
                observed.update(name_of(n.id) for n in items if isinstance(n, ast.Name))
    return observed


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
