"""Takes out the branches that cannot run in one app.

Shaking puts a branch back once it reaches code that lets the branch run.

A branch cannot run if it needs an instance of a class that nothing makes, an attribute
that nothing sets, or a setting that the app does not have.
"""

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from perdure_tools.packing.scopes import (
    NamedFunction,
    all_nodes,
    bound_in,
    own_nodes,
    parameters,
    statements_in,
)
from perdure_tools.packing.symbols import is_symbol, runtime_call


@dataclass(frozen=True)
class Verdict:
    """The value that a condition always has in this app."""

    value: bool
    # The setting or attribute that decides it, if a user could still set that.
    switch: str = ""
    is_setting: bool = False


@dataclass(frozen=True)
class Facts:
    """Questions about the app. Each returns a false Verdict, or None for "perhaps"."""

    is_made: Callable[[str], Verdict | None]
    is_true: Callable[[ast.Attribute], Verdict | None]
    is_not_none: Callable[[ast.Attribute], Verdict | None]


# The value of each local variable that is assigned only once.
Locals = Mapping[str, ast.expr]


@dataclass(eq=False)
class Branch:
    """A branch that was taken out. Until it is put back, `stand_in` replaces it."""

    owner: ast.If | ast.While | ast.For | ast.ExceptHandler
    block: list[ast.stmt]
    statements: list[ast.stmt]
    stand_in: ast.Raise
    locals: Locals

    def can_run(self, facts: Facts) -> bool:
        return _verdict_on(self.owner, facts, self.locals) is None

    def put_back(self) -> None:
        at = self.block.index(self.stand_in)
        self.block[at : at + 1] = self.statements

    def leave_out(self, facts: Facts) -> str | None:
        """If a user could still switch it on, the test stays, and leads to a clear error.

        Returns the setting that would switch it on, if one would.
        """
        verdict = _verdict_on(self.owner, facts, self.locals)
        assert verdict
        if verdict.switch:
            name = ast.Constant(verdict.switch)
            self.stand_in.exc = runtime_call("_left_out", name)
        elif isinstance(self.owner, ast.If) and _is_pure(self.owner.test):
            self.owner.test = ast.Constant(verdict.value)
            if (
                self.block is not self.owner.body
                and self.block is not self.owner.orelse
            ):
                self.block.remove(self.stand_in)
        return verdict.switch.strip('"') if verdict.is_setting else None


def take_out(
    block: list[ast.stmt], facts: Facts, known: Locals | None = None
) -> Iterator[Branch]:
    """`known` is None outside a function, where nothing is taken out."""
    for at, node in enumerate(block):
        if isinstance(node, NamedFunction):
            yield from take_out(node.body, facts, _fixed_locals(node))
            continue
        for part in node, *getattr(node, "handlers", ()):
            if known is not None and isinstance(
                part, ast.If | ast.While | ast.For | ast.ExceptHandler
            ):
                if verdict := _verdict_on(part, facts, known):
                    holder, start = (
                        getattr(part, "orelse", []) if verdict.value else part.body
                    ), 0
                    if verdict.value and not holder and _leaves(part.body[-1]):
                        holder, start = block, at + 1
                    if holder[start:] and (
                        not verdict.is_setting or _imports(holder[start:])
                    ):
                        stand_in = ast.Raise(
                            ast.Name("AssertionError", ast.Load()),
                            None,
                            lineno=part.lineno,
                        )
                        yield Branch(part, holder, holder[start:], stand_in, known)
                        holder[start:] = [stand_in]
            for field in "body", "orelse", "finalbody":
                yield from take_out(getattr(part, field, []), facts, known)


def _leaves(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Return | ast.Raise | ast.Continue | ast.Break)


def _imports(statements: list[ast.stmt]) -> bool:
    """Whether they import a module of the library.

    Only such a branch is cut for a missing setting, since a user may add any other
    setting on the board.
    """
    values = (getattr(each, "value", None) for each in statements_in(statements))
    return any(isinstance(each, ast.Name) and each.id.endswith(":") for each in values)


def _fixed_locals(function: NamedFunction) -> Locals:
    bindings = Counter(
        [*bound_in(function.body), *(p.arg for p in parameters(function))]
    )
    found = {}
    for node in statements_in(function.body):
        if isinstance(node, ast.Nonlocal):
            return {}
    for node in own_nodes(function.body):
        match node:
            case ast.Assign([ast.Name(name)], ast.Attribute() as value):
                if bindings[name] == 1 and not is_symbol(name):
                    found[name] = value
    return found


def _verdict_on(node: ast.AST, facts: Facts, known: Locals) -> Verdict | None:
    match node:
        case ast.If(test):
            return _verdict_on(test, facts, known)
        case ast.While(test) | ast.For(_, test):
            verdict = _verdict_on(test, facts, known)
            return None if verdict and verdict.value else verdict
        case ast.ExceptHandler(kinds) | ast.Call(
            ast.Name("isinstance"), [_, kinds]
        ) if kinds:
            names = kinds.elts if isinstance(kinds, ast.Tuple) else [kinds]
            if all(isinstance(n, ast.Name) and facts.is_made(n.id) for n in names):
                return Verdict(False)
        case ast.Name(name) if name in known:
            return _verdict_on(known[name], facts, known)
        case ast.Attribute():
            return facts.is_true(node)
        case ast.UnaryOp(ast.Not(), operand):
            return _opposite(_verdict_on(operand, facts, known))
        case ast.Compare(left, [ast.Is() | ast.IsNot() as operator], [right]):
            verdict, subject = None, known.get(getattr(left, "id", ""), left)
            if isinstance(right, ast.Name):
                verdict = facts.is_made(right.id)
            elif getattr(right, "value", 0) is None and isinstance(
                subject, ast.Attribute
            ):
                verdict = _opposite(facts.is_not_none(subject))
            return verdict if isinstance(operator, ast.Is) else _opposite(verdict)
        case ast.BoolOp(operator, values):
            parts = [_verdict_on(each, facts, known) for each in values]
            for part in filter(None, parts):
                if part.value == isinstance(operator, ast.Or):
                    return part
            if all(parts):
                return max(
                    filter(None, parts), key=lambda part: (part.is_setting, part.switch)
                )
    return None


def _opposite(verdict: Verdict | None) -> Verdict | None:
    return verdict and Verdict(not verdict.value, verdict.switch, verdict.is_setting)


def _is_pure(test: ast.expr) -> bool:
    for node in all_nodes(test):
        match node:
            case ast.Call(ast.Name("isinstance" | "type" | "len")):
                pass
            case (
                ast.Call()
                | ast.NamedExpr()
                | ast.Yield()
                | ast.YieldFrom()
                | ast.Await()
            ):
                return False
    return True
