"""Sets apart the code that only `boot()` runs, whose heap is given back when it returns.

That is the modules that the source unloads, and whatever else has no other caller. A wrong
guess costs heap or time, and never changes a result: what is set apart has no state, and
is loaded again if it is called again.
"""

import ast
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from perdure_tools.packing.library import Library
from perdure_tools.packing.mentions import mentions_in
from perdure_tools.packing.program import Program, Unit
from perdure_tools.packing.references import References, Use, references_in
from perdure_tools.packing.scopes import all_nodes, is_generator
from perdure_tools.packing.symbols import MEMBER, module_of, runtime_call, symbol

# A smaller method takes no more heap than the one that would forward to it.
_FEWEST_NODES = 40


@dataclass(eq=False)
class _Piece:
    """A function, a method or a table. It runs, or is read, when any of `names` is used."""

    unit: Unit
    node: ast.FunctionDef | ast.Assign
    names: set[str]
    references: References


def set_start_up_apart(
    library: Library,
    program: Program,
    heirs: Mapping[str, set[str]],
    outside: Collection[str],
) -> None:
    """`outside` has the symbols, and the members, that others than our code may use."""
    _mark_unloaded_modules(library, program, outside)
    boot = symbol(*library.find("perdure", "boot") or ("",))
    if not any(boot in unit.defines() for unit in program.units):
        return
    pieces, elsewhere = _pieces(program, heirs, library.variables)
    root = next(piece for piece in pieces if piece.names == {boot})
    for piece in _only_reached_from(root, pieces, {*outside, *elsewhere}):
        if piece.unit.is_start_up or piece.references.makes_closure:
            continue
        if piece.node is piece.unit.statement:
            piece.unit.is_start_up = True
        else:
            _move_method(program, piece)
    assert isinstance(root.node, ast.FunctionDef)
    release = ast.Expr(runtime_call("_release"))
    root.node.body = [ast.Try(root.node.body, [], [], [release])]


def _mark_unloaded_modules(
    library: Library, program: Program, outside: Collection[str]
) -> None:
    """Mark the modules that `boot()` unloads as start-up code, except what others use."""
    units = [unit for unit in program.units if unit.module.name in library.unloaded]
    homes = {name: unit for unit in units for name in unit.defines()}
    staying = [*outside, *library.variables]
    for unit in program.units:
        name, found = unit.module.name, mentions_in(unit.statement)
        # A class that is tested for must stay: a reload would make another class.
        staying += [each for each in found.tested if module_of(each) != name]
        if name not in library.unloaded or not unit.defines():
            closure = library.closure(name)
            staying += [each for each in found.symbols if module_of(each) in closure]
    for name in staying:
        if home := homes.pop(name, None):
            staying += home.uses()
    for unit in units:
        unit.is_start_up = homes.keys() >= set(unit.defines() or [""])


def _pieces(
    program: Program, heirs: Mapping[str, set[str]], variables: Collection[str]
) -> tuple[list[_Piece], set[str]]:
    """The pieces that could be start-up code, and the names that other code uses."""
    pieces, rest = [], list[ast.AST]()
    for unit in program.units:
        match node := unit.statement:
            case ast.FunctionDef(name) if _is_plain(node) and name not in variables:
                pieces.append(
                    _Piece(unit, node, {name}, references_in(node.args, *node.body))
                )
            case ast.Assign([ast.Name(name)], value) if (
                _is_table(value) and name not in variables
            ):
                pieces.append(_Piece(unit, node, {name}, references_in(value)))
            case ast.ClassDef(name, _, _, body, decorators):
                rest += decorators
                for member in body:
                    if isinstance(member, ast.FunctionDef) and _is_plain(member):
                        names = (
                            heirs[name]
                            if member.name == MEMBER + "__init__"
                            else {member.name}
                        )
                        if not any(each.startswith(MEMBER + "__") for each in names):
                            pieces.append(
                                _Piece(
                                    unit,
                                    member,
                                    names,
                                    references_in(member.args, *member.body),
                                )
                            )
                            continue
                    rest.append(member)
            case _:
                rest.append(node)
    elsewhere = set()
    for each in rest:
        inside = (
            [each.args, *each.body] if isinstance(each, ast.FunctionDef) else [each]
        )
        for name, use in references_in(*inside).uses:
            if use is not Use.LOOK or name not in heirs:
                elsewhere.add(name)
    return pieces, elsewhere


def _is_plain(function: ast.FunctionDef) -> bool:
    """A generator's body runs later, and a default that is no literal may be state."""
    defaults = filter(None, [*function.args.defaults, *function.args.kw_defaults])
    return (
        not function.decorator_list
        and all(isinstance(each, ast.Constant) for each in defaults)
        and not is_generator(function)
    )


def _is_table(value: ast.expr) -> bool:
    match value:
        case ast.Constant() | ast.Tuple() | ast.Dict([_, *_]):
            inner = all_nodes(value)[1:]
            return not any(
                isinstance(each, ast.List | ast.Set)
                or getattr(each, "keys", None) == []
                for each in inner
            )
    return False


def _only_reached_from(
    root: _Piece, pieces: list[_Piece], outside: set[str]
) -> list[_Piece]:
    by_name = defaultdict(list)
    for piece in pieces:
        for name in piece.names:
            by_name[name].append(piece)

    def used_by(piece: _Piece, only: Collection[Use] = tuple(Use)) -> list[_Piece]:
        return [
            other
            for name, use in piece.references.uses
            for other in by_name.get(name, ())
            # To look at a class does not run its constructor.
            if use in only
            and (use is not Use.LOOK or other.node is other.unit.statement)
        ]

    def closure(start: list[_Piece]) -> set[_Piece]:
        found: set[_Piece] = set()
        while start:
            if (piece := start.pop()) not in found and piece is not root:
                found.add(piece)
                start += used_by(piece)
        return found

    later = [piece for piece in pieces if not piece.names.isdisjoint(outside)]
    later += [other for piece in pieces for other in used_by(piece, [Use.LATER])]
    # A function that is kept would keep all of its part in the heap.
    held = [other for piece in pieces for other in used_by(piece, [Use.HELD])]
    later += [each for each in held if each.unit.is_function()]
    early = closure(used_by(root) + [each for each in pieces if each.unit.is_start_up])
    early -= closure(later + [piece for piece in pieces if piece not in early])
    return [piece for piece in pieces if piece in early]


def _move_method(program: Program, piece: _Piece) -> None:
    method, owner = piece.node, piece.unit.statement
    assert isinstance(method, ast.FunctionDef) and isinstance(owner, ast.ClassDef)
    nodes = all_nodes(method)
    if len(nodes) < _FEWEST_NODES:
        return
    for node in nodes:
        match node:
            case ast.Call(ast.Name("super"), []):
                node.args = [
                    ast.Name(n, ast.Load())
                    for n in (owner.name, method.args.args[0].arg)
                ]
    name = method.name
    method.name = owner.name + name
    owner.body[owner.body.index(method)] = _forwarder(name, method)
    program.units.append(Unit(piece.unit.module, piece.unit.position, method, True))


def _forwarder(name: str, target: ast.FunctionDef) -> ast.stmt:
    source = "def forwarder(*args, **values): return target(*args, **values)"
    (forwarder,) = ast.parse(source).body
    for node in all_nodes(forwarder):
        if isinstance(node, ast.Name) and node.id == "target":
            node.id = target.name
        elif isinstance(node, ast.stmt):
            node.lineno = target.lineno
    vars(forwarder)["name"] = name
    return forwarder
