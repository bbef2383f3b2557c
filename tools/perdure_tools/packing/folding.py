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


def _truth(node: ast.expr) -> bool | None:
    known = literal(node)
    return None if known is None else bool(ast.literal_eval(known))


class Folder(ast.NodeTransformer):
    """Drops annotations, docstrings and the branches that only CPython takes."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(False) if node.id == "TYPE_CHECKING" else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr == "name" and ast.unparse(node) == "sys.implementation.name":
            return ast.Constant("micropython")
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        match node.targets:
            case [ast.Name("TYPE_CHECKING" | "const")]:
                return None
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node:
            # The compiler would replace its name everywhere, and names are shared.
            case ast.Call(ast.Name("const"), [value]):
                return value
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        plain = node.value and ast.Assign([node.target], node.value, lineno=0)
        return plain and self.visit_Assign(plain)

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        if isinstance(node.value, ast.Constant):
            return None
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        # The compiler's way to leave out line numbers also leaves out assertions.
        kind = ast.Name("AssertionError", ast.Load())
        error = ast.Call(kind, [node.msg] if node.msg else [], [])
        failed = ast.UnaryOp(ast.Not(), node.test)
        return self.generic_visit(ast.If(failed, [ast.Raise(error)], []))

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        taken = _truth(node.test)
        return node if taken is None else node.body if taken else node.orelse

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        taken = _truth(node.test)
        return node if taken is None else node.body if taken else node.orelse

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        while len(node.values) > 1 and (first := _truth(node.values[0])) is not None:
            if first == isinstance(node.op, ast.Or):
                return node.values[0]
            del node.values[0]
        return node if len(node.values) > 1 else node.values[0]

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.returns = None
        super().generic_visit(node)
        if getattr(node, "body", None) == [] and not isinstance(node, ast.Module):
            vars(node)["body"] = [ast.Pass()]
        if isinstance(node, ast.Try) and not (node.handlers or node.finalbody):
            node.finalbody = [ast.Pass()]
        return node
