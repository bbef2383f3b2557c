"""Moves the wording of errors out of the code, into a file that a board reads on demand."""

import ast
import re

from perdure_tools.packing.scopes import children, replace_child
from perdure_tools.packing.symbols import runtime_call

FILE = "perdure/messages.txt"
# A shorter text takes no more heap than the call that would read it.
_FEWEST_WORDS = 3
# Such a text is needed when opening a file may well fail.
_URGENT = re.compile(r"\b(heap|memory|watchdog)\b|could not|failed|put off", re.I)


class Texts:
    """The file's first line names the packing, and has a fixed length."""

    def __init__(self, heading: str) -> None:
        self.offsets: dict[str, int] = {}
        self._size = len(heading) + 1

    def offset(self, text: str) -> int:
        if text not in self.offsets:
            self.offsets[text] = self._size
            self._size += len(text.encode()) + 1
        return self.offsets[text]

    def file(self, heading: str) -> bytes:
        return "".join(line + "\n" for line in [heading, *self.offsets]).encode()

    def move_from(self, statement: ast.stmt) -> None:
        self._move(statement, False)

    def _move(self, node: ast.AST, in_message: bool) -> None:
        """Move texts that are raised, logged or formatted, which only a fault reads."""
        match node:
            case (
                ast.ExceptHandler(ast.Name("MemoryError"))
                | ast.Raise(ast.Call(ast.Name("MemoryError")))
                | ast.JoinedStr()
            ):
                return
            case ast.Raise() | ast.Call(ast.Attribute(_, "log")):
                in_message = True
        for child in children(node):
            match child:
                case ast.Name():
                    continue
                case ast.BinOp(ast.Constant(str(text)), ast.Mod(), values) if _can_move(
                    text
                ):
                    call = runtime_call(
                        "_text", ast.Constant(self.offset(text)), values
                    )
                case ast.Constant(str(text)) if in_message and _can_move(text):
                    call = runtime_call("_text", ast.Constant(self.offset(text)))
                case _:
                    self._move(child, in_message)
                    continue
            replace_child(node, child, call)
            self._move(call, in_message)


def _can_move(text: str) -> bool:
    words = re.findall(r"(?<!%)\b[A-Za-z]+", text)
    is_prose = len(words) >= _FEWEST_WORDS and text.count(" ") >= 2
    return is_prose and text.isprintable() and not _URGENT.search(text)
