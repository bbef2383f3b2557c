"""Moves the wording of errors and warnings out of the code, into a file."""

import ast
from collections.abc import Mapping
from importlib.resources import files

FILE = "perdure/messages.txt"
_READER = "perdure/_messages.py"
# These speak when the heap is full or the board is about to reset.
_URGENT = (
    "perdure/actor/dispatcher.py",
    "perdure/actor/supervision.py",
    "perdure/device/crashes.py",
    "perdure/device/watchdog.py",
    "perdure/testkit/",
)
_FEWEST_WORDS = 3


def move_messages(trees: dict[str, ast.Module]) -> bytes:
    """Rewrites `trees`, adds the module that reads the file, and returns the file."""
    offsets: dict[str, int] = {}
    for path, tree in trees.items():
        if not path.startswith(_URGENT):
            mover = _Mover(offsets)
            mover.visit(tree)
            if mover.moved:
                tree.body[:0] = ast.parse("from perdure._messages import _text").body
    trees[_READER] = ast.parse((files(__package__) / "onboard.py").read_bytes())
    return _file(offsets)


def _file(offsets: Mapping[str, int]) -> bytes:
    return "".join(text + "\n" for text in offsets).encode()


def _is_prose(text: str) -> bool:
    return len(text.split()) >= _FEWEST_WORDS and "\n" not in text


class _Mover(ast.NodeTransformer):
    """Takes only what is raised or formatted, as work that goes well does neither."""

    def __init__(self, offsets: dict[str, int]) -> None:
        self._offsets = offsets
        self._raising = self.moved = False

    def _read(self, text: str, *values: ast.expr) -> ast.expr:
        if text not in self._offsets:
            last = next(reversed(self._offsets), None)
            end = 0 if last is None else self._offsets[last] + len(last.encode()) + 1
            self._offsets[text] = end
        self.moved = True
        offset = ast.Constant(self._offsets[text])
        return ast.Call(ast.Name("_text", ast.Load()), [offset, *values], [])

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        if node.type and ast.unparse(node.type) == "MemoryError":
            return node
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self._raising = True
        self.generic_visit(node)
        self._raising = False
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        match node:
            case ast.BinOp(ast.Constant(str(text)), ast.Mod()) if _is_prose(text):
                return self._read(text, self.visit(node.right))
        return self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if self._raising and isinstance(node.value, str) and _is_prose(node.value):
            return self._read(node.value)
        return node
