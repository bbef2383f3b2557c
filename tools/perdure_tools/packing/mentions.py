"""What a piece of resolved code refers to."""

import ast
import re
from dataclasses import dataclass, field

from perdure_tools.packing.scopes import Definition, children
from perdure_tools.packing.symbols import (
    MEMBER,
    in_library,
    is_symbol,
    module_of,
    name_of,
)

# A string with one of these in it is a message, and no list of names.
_PROSE = re.compile(r"(^| )(an?|the|is|was|has|of|not?|its?|for) | (to|in) |[:;] ")


@dataclass
class Mentions:
    symbols: set[str] = field(default_factory=set)
    # Symbols that an object is only tested against, by `isinstance`, `is` or `except`.
    tested: set[str] = field(default_factory=set)
    # The attributes that it reads.
    attributes: set[str] = field(default_factory=set)
    # The same, after the last word of their owners' names, such as "engine.append".
    owned: set[str] = field(default_factory=set)
    # The attributes that it sets: to anything, to something other than None, and to
    # something that may be true.
    set_at_all: set[str] = field(default_factory=set)
    set_to_value: set[str] = field(default_factory=set)
    set_to_truth: set[str] = field(default_factory=set)
    # Names that must keep their spelling: the words of strings, which may be given to
    # getattr, and the attributes of modules that are not ours.
    words: set[str] = field(default_factory=set)
    # Patterns for the names that it may put together, as in `name + "_ms"`.
    patterns: set[str] = field(default_factory=set)
    keywords: set[str] = field(default_factory=set)

    def update(self, other: "Mentions") -> None:
        for name, mine in vars(self).items():
            mine |= getattr(other, name)


def mentions_in(*nodes: ast.AST) -> Mentions:
    found = Mentions()
    waiting = list(nodes)
    for node in waiting:
        waiting += _read(found, node)
    return found


def _read(found: Mentions, node: ast.AST) -> list[ast.AST]:
    """Returns the nodes inside it that are still to be read."""
    match node:
        case ast.Name(name):
            if is_symbol(name):
                found.symbols.add(name)
            elif name.startswith(MEMBER) and isinstance(node.ctx, ast.Load):
                found.attributes.add(name_of(name))
            elif name.startswith(MEMBER):
                _note_assignment(found, name_of(name), True)
            return []
        case ast.Attribute(owner, name, context):
            if isinstance(context, ast.Store):
                _note_assignment(found, name, True)
            else:
                found.attributes.add(name)
                called = getattr(owner, "id", None) or getattr(owner, "attr", "")
                found.owned.add(f"{re.split('[_:]', called)[-1]}.{name}")
            if _is_foreign(owner):
                found.words.add(name)
            return [owner]
        case ast.Constant(value):
            if type(value) is str and not _PROSE.search(value):
                found.words.update(re.findall(r"\w+", value))
            return []
        case ast.Call(ast.Name("isinstance"), [subject, kinds]):
            return [subject, *_untested(found, kinds)]
        case ast.Compare(subject, [ast.Is() | ast.IsNot()], [kind]):
            return [subject, *_untested(found, kind)]
        case ast.ExceptHandler(kinds, _, body) if kinds:
            return [*_untested(found, kinds), *body]
        case ast.Assign(targets, (ast.Constant(value) | ast.Tuple(value))) if not value:
            return [
                rest for each in targets for rest in _set_to_false(found, each, value)
            ]
        case ast.Assign(
            [ast.Attribute(owner, name)], ast.Attribute(_, same) as source
        ) if name == same and not _is_foreign(owner):
            # To copy it from another object gives it no value that it did not have.
            return [owner, source]
        case ast.AugAssign(ast.Attribute(attr=name)):
            found.attributes.add(name)
        case ast.keyword(str(name)):
            found.keywords.add(name)
        case ast.BinOp(ast.Constant(str(text)), ast.Mod(), values):
            if re.fullmatch(r"\w+%s\w*|%s\w+", text):
                found.patterns.add(text.replace("%s", ".*"))
            if " " in text:  # A message.
                return [values]
        case ast.BinOp(ast.Constant(str(text)), ast.Add()) if re.fullmatch(
            r"\w+_", text
        ):
            found.patterns.add(text + ".*")
        case ast.BinOp(_, ast.Add(), ast.Constant(str(text))) if re.fullmatch(
            r"_\w+", text
        ):
            found.patterns.add(".*" + text)
        case ast.Raise(ast.Call(kind, [ast.Constant(str(text))], [])) if " " in text:
            return [kind]
        case _ if isinstance(node, Definition) and node.name.startswith(MEMBER):
            _note_assignment(found, name_of(node.name), True)
    return children(node)


def _note_assignment(found: Mentions, name: str, value: object) -> None:
    found.set_at_all.add(name)
    found.set_to_value.update([name] * (value is not None))
    found.set_to_truth.update([name] * bool(value))


def _set_to_false(found: Mentions, target: ast.expr, value: object) -> list[ast.AST]:
    match target:
        case ast.Attribute(owner, name) if not _is_foreign(owner):
            _note_assignment(found, name, value)
            return [owner]
        case ast.Name(name) if name.startswith(MEMBER):
            _note_assignment(found, name_of(name), value)
            return []
    return [target]


def _untested(found: Mentions, kinds: ast.expr) -> list[ast.expr]:
    given = kinds.elts if isinstance(kinds, ast.Tuple) else [kinds]
    tested = [
        each for each in given if isinstance(each, ast.Name) and is_symbol(each.id)
    ]
    found.tested.update(each.id for each in tested)
    return [each for each in given if each not in tested]


def _is_foreign(node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute):
        node = node.value
    match node:
        case ast.Name(name):
            return is_symbol(name) and not in_library(module_of(name))
        case ast.Call(ast.Name("__import__")) | ast.Subscript(
            ast.Attribute(_, "modules")
        ):
            return True
    return False
