"""Works out what is already known when code is compiled for MicroPython."""

import ast

# Up to these, a value is no object on the heap, and equal ones are identical.
_SMALL_INT = 1 << 30
_INTERNED_LENGTH = 10
_PURE = ast.Constant, ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp


def literal(node: ast.expr) -> ast.expr | None:
    """`node` as one literal, if its value is fixed and costs nothing to repeat."""
    parts = (each for each in ast.walk(node) if isinstance(each, ast.expr))
    if not all(isinstance(each, _PURE) for each in parts):
        return None
    value = eval(ast.unparse(node), {"__builtins__": {}})
    if (isinstance(value, int) and abs(value) < _SMALL_INT) or (
        isinstance(value, str) and len(value.encode()) <= _INTERNED_LENGTH
    ):
        return ast.parse(repr(value), mode="eval").body
    return None


def truth(node: ast.expr) -> bool | None:
    known = literal(node)
    return None if known is None else bool(ast.literal_eval(known))


class Folder(ast.NodeTransformer):
    """Drops annotations, docstrings and the branches that only CPython takes."""

    def visit_all(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(statements, [])
        self.generic_visit(holder)
        return holder.body

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(False) if node.id == "TYPE_CHECKING" else node

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        match node:
            case ast.Attribute(
                ast.Attribute(ast.Name("sys" | "_sys"), "implementation"), "name"
            ):
                return ast.Constant("micropython")
        node.value = self.visit(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            # Drop const(): the compiler would substitute the value wherever the name
            # occurs, and short names are reused.
            case ast.Call(ast.Name("const"), [value]):
                folded: ast.AST = self.visit(value)
                return folded
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        plain = node.value and ast.Assign([node.target], node.value, lineno=node.lineno)
        return plain and self.generic_visit(plain)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        if isinstance(node.value, ast.Constant):
            return None
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        node.test = self.visit(node.test)
        if (taken := truth(node.test)) is not None:
            return self.visit_all(node.body if taken else node.orelse)
        node.body = self.visit_all(node.body) or [ast.Pass()]
        node.orelse = self.visit_all(node.orelse)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        node.test = self.visit(node.test)
        if (taken := truth(node.test)) is not None:
            folded: ast.expr = self.visit(node.body if taken else node.orelse)
            return folded
        node.body, node.orelse = self.visit(node.body), self.visit(node.orelse)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        while len(node.values) > 1 and (first := truth(node.values[0])) is not None:
            if first == isinstance(node.op, ast.Or):
                return node.values[0]
            del node.values[0]
        return node if len(node.values) > 1 else node.values[0]

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if isinstance(node, ast.stmt | ast.ExceptHandler):
            if getattr(node, "body", None) == []:
                vars(node)["body"] = [ast.Pass()]
            if isinstance(node, ast.Try) and not (node.handlers or node.finalbody):
                node.finalbody = [ast.Pass()]
        return node
