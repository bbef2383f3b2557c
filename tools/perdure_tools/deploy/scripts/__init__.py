"""The scripts that stand in for a board's boot.py while it changes from one app to another.

They run before anything else, and need neither version. Each can be cut and repeated, and
ends by renaming the next onto boot.py, which LittleFS makes atomic.
"""

import ast
import functools
from pathlib import Path

from perdure.management.protocol import STAGING

HEADING = b"# perdure deploy was interrupted. This finishes it, and then goes away.\n"

# The tools define `feed` before they run a script over USB.
_FRAME = """
def perdure_step(root, staging, feed, is_attended):
    import os, sys
    machine = __import__('machine')
    {call}
perdure_step({root!r}, {staging!r}, globals().get('feed', int), 'feed' in globals())
del perdure_step
"""


def script(root: str, entry: str, *arguments: object) -> bytes:
    """Calls the function `entry` of this package's modules, which it holds with all that
    it needs. The comments and annotations stay here."""
    call = f"{entry}({', '.join(map(repr, arguments))})"
    tree = ast.parse(_FRAME.format(call=call, root=root, staging=root + STAGING))
    frame = tree.body[0]
    assert isinstance(frame, ast.FunctionDef)
    definitions, needed = _definitions(), [entry]
    for name in needed:
        nodes = (n for n in ast.walk(definitions[name]) if isinstance(n, ast.Name))
        needed += sorted({n.id for n in nodes} & definitions.keys() - set(needed))
    frame.body[-1:-1] = [definitions[name] for name in needed]
    return HEADING + ast.unparse(tree).replace("    ", "\t").encode() + b"\n"


@functools.cache
def _definitions() -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for name in "switching.py", "trial.py":
        source = Path(__file__).with_name(name).read_text("utf-8")
        for node in ast.parse(source).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                found[node.name] = _bare(node)
    return found


def _bare(definition: ast.stmt) -> ast.stmt:
    for node in ast.walk(definition):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            del node.body[0]
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return definition
