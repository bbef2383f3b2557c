"""Writes a part's source, and notes where each of its lines came from."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from perdure_tools.packing.bytecode import SPARE_NAME
from perdure_tools.packing.namespaces import Namespace
from perdure_tools.packing.scopes import Definition, statements_in
from perdure_tools.packing.symbols import AsString, name_of

# Bytecode names the first this many entries of a file's table of names in one byte.
_SHORT_INDEXES = 124
# A built-in is found only once all of a module's globals have been searched for it. So
# a module with many imports these, which busy code uses.
_MANY_GLOBALS = 30
_QUICK = "bytearray bytes getattr int isinstance len max memoryview min type".split()


@dataclass(frozen=True)
class Place:
    """Where a line of a part came from."""

    path: str
    line: int
    can_raise: bool
    # Whether it is a class, or one of its members, and so runs as the part loads.
    is_of_class: bool


def write(names: Namespace, packing: str) -> tuple[str, dict[int, Place]]:
    """The source of a part, and the place of each of its statements, by its line."""
    body: list[ast.stmt] = []
    places: list[Place] = []
    for unit in names.part.units:
        top = unit.statement
        members = [top, *top.body] if isinstance(top, ast.ClassDef) else []
        body.append(_with_its_name(top, names))
        for each in statements_in(body[-1:]):
            line = getattr(each, "lineno", None) or places[-1].line
            places.append(
                Place(unit.module.path, line, _can_raise(each), each in members)
            )
    for node in reversed(names.nodes):
        _respell(node, names)
    heading = [*_commonest_names_first(names), *_imports(names, packing)]
    source = ast.unparse(ast.Module(body, []))
    written = statements_in(ast.parse(source).body)
    lines = (len(heading) + vars(each)["lineno"] for each in written)
    return "\n".join([*heading, source, ""]), dict(zip(lines, places, strict=True))


def _with_its_name(statement: ast.stmt, names: Namespace) -> ast.stmt:
    """A class keeps its name, which errors show, even if its global cannot."""
    if isinstance(statement, ast.ClassDef):
        name, spelling = name_of(statement.name), names.globals[statement.name]
        if name != spelling:
            statement.name = name
            code = f"def {spelling}():\n return {name}\n{spelling} = {spelling}()"
            maker, call = ast.parse(code).body
            for each in statements_in([maker, call]):
                vars(each)["lineno"] = statement.lineno
            vars(maker)["body"].insert(0, statement)
            return ast.If(
                ast.Constant(True), [maker, call], [], lineno=statement.lineno
            )
    return statement


def _respell(node: ast.AST, names: Namespace) -> None:
    """Respell one node. Call it after its children have been respelled."""
    match node:
        case ast.Name(name, AsString()):
            node.id = repr(names.spelling(name, node))
        case ast.Name(name):
            node.id = names.spelling(name, node)
        case ast.Attribute(attr=name):
            node.attr = names.attribute(name)
        case ast.Assign([ast.Tuple()], ast.Tuple([_, _, *_])):
            # `a, b = b, a` builds no tuple, but `a, b = (b, a)` does.
            node.value = ast.Name(ast.unparse(node.value)[1:-1])
        case ast.Global(declared):
            # A global of another part is assigned as an attribute of that part.
            node.names = [names.globals.get(name, "unused__") for name in declared]
        case ast.alias(asname=str(name)):
            node.asname = names.spelling(name, node)
        case ast.ExceptHandler(name=str(name)):
            node.name = names.spelling(name, node)
        case _ if isinstance(node, Definition):
            node.name = names.spelling(node.name, node)


def _commonest_names_first(names: Namespace) -> Iterator[str]:
    """A statement that never runs, and is freed once the part has loaded."""
    uses = names.uses.copy()
    # Each function's frames name its file, which the bytecode is given afterwards.
    for unit in names.part.units:
        count = sum(isinstance(n, Definition) for n in statements_in([unit.statement]))
        uses[SPARE_NAME + unit.module.name.replace(".", "_")] += count
    if len(uses) > _SHORT_INDEXES:
        commonest = (f"__name__.{name}" for name, _ in uses.most_common(_SHORT_INDEXES))
        yield f"if not __name__: {', '.join(commonest)}"


def _imports(names: Namespace, packing: str) -> Iterator[str]:
    yield f"__import__('perdure')._check({packing!r})"
    by_module = defaultdict(list)
    for source, original, spelling in names.imports():
        if original:
            by_module[source].append(f"{original} as {spelling}")
        else:
            yield f"import {source} as {spelling}"
    for name in _QUICK if len(names.globals) > _MANY_GLOBALS else ():
        if names.uses[name] > 1:
            by_module["builtins"].append(name)
    for source, imported in by_module.items():
        yield f"from {source} import {', '.join(imported)}"


def _can_raise(statement: ast.AST) -> bool:
    """A statement that cannot raise is in no traceback, so it needs no line number."""
    match statement:
        case (
            ast.Pass()
            | ast.Break()
            | ast.Continue()
            | ast.Try()
            | ast.Global()
            | ast.Return(None)
        ):
            return False
        case (
            ast.Return(value) | ast.If(value) | ast.Assign([ast.Name()], value)
        ) if value:
            return not _is_plain(value)
    return True


def _is_plain(node: ast.expr) -> bool:
    match node:
        case ast.Constant() | ast.Name():
            return True
        case ast.Compare(left, [ast.Is() | ast.IsNot()], [right]):
            return _is_plain(left) and _is_plain(right)
    return False
