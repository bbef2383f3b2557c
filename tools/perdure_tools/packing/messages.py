"""Moves the wording of errors and warnings out of the code, into a file."""

import ast
from importlib.resources import files

from perdure_tools.packing.scopes import bound_in

FILE = "perdure/messages.txt"
_READER = "perdure/_messages.py"
# These speak when the heap is full or the board is about to reset.
_URGENT = (
    "perdure/actor/dispatcher.py",
    "perdure/actor/shortage.py",
    "perdure/actor/supervision.py",
    "perdure/device/crashes.py",
    "perdure/device/watchdog.py",
    "perdure/testkit/",
)
_FEWEST_WORDS = 3


class Messages:
    def __init__(self) -> None:
        self.file = b""
        self._offsets: dict[str, int] = {}

    def offset(self, text: str) -> int:
        if text not in self._offsets:
            self._offsets[text] = len(self.file)
            self.file += text.encode() + b"\n"
        return self._offsets[text]


def move_messages(trees: dict[str, ast.Module]) -> Messages:
    """Rewrites `trees`, and adds the module that reads the file."""
    messages = Messages()
    for path, tree in trees.items():
        mover = _Mover(messages)
        if not path.startswith(_URGENT):
            mover.visit(tree)
        needed = ["_packed_text"] * mover.moved + ["_packed_line"] * (
            "_EXPORTS" in bound_in(tree.body)
        )
        for name in needed:
            tree.body[:0] = ast.parse(f"from perdure._messages import {name}").body
    trees[_READER] = ast.parse((files(__package__) / "onboard.py").read_bytes())
    return messages


def _is_prose(text: str) -> bool:
    return len(text.split()) >= _FEWEST_WORDS and "\n" not in text


class _Mover(ast.NodeTransformer):
    """Takes only what is raised or formatted, as work that goes well does neither."""

    def __init__(self, messages: Messages) -> None:
        self._messages = messages
        self._raising = self.moved = False

    def _read(self, text: str, *values: ast.expr) -> ast.expr:
        self.moved = True
        offset = ast.Constant(self._messages.offset(text))
        return ast.Call(ast.Name("_packed_text", ast.Load()), [offset, *values], [])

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
