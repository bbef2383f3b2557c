"""The files, classes and methods that docs/architecture.md names are where it says."""

import ast
import re

from support.board_scripts import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text("utf-8")
LIBRARY = ROOT / "lib/perdure"


def defined_in(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Assign):  # A named tuple.
            yield ast.unparse(node.targets[0])
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield node.name
            members = [each for each in node.body if isinstance(each, ast.FunctionDef)]
            yield from (f"{node.name}.{each.name}" for each in members)


def test_each_file_on_the_architecture_page_exists():
    paths = re.findall(r"`([\w/]+\.py)`", PAGE)
    assert len(paths) > 30
    assert [p for p in paths if not (LIBRARY / p).exists() | (ROOT / p).exists()] == []


def test_each_name_on_the_architecture_page_is_in_the_file_given_after_it():
    pairs = re.findall(r"`([\w.]+)`\s+\(`([\w/]+\.py)`\)", PAGE)
    assert len(pairs) > 25
    assert [(n, p) for n, p in pairs if n not in defined_in(LIBRARY / p)] == []


def test_each_method_on_the_architecture_page_exists():
    methods = set(re.findall(r"`([A-Z]\w+\.\w+)`", PAGE))
    defined = {name for path in LIBRARY.rglob("*.py") for name in defined_in(path)}
    assert methods and methods - defined == set()
