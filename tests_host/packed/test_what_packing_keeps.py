import ast
import re

import pytest

from board_scripts import ROOT
from dev.mip_package import library_sources
from perdure_tools.packing import pack


@pytest.fixture(scope="module")
def renamed():
    return set(pack(library_sources()).renamed)


def test_the_manual_and_the_examples_use_no_attribute_that_is_respelled(renamed):
    used = set()
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for code in re.findall(r"`+([^`]+)`+", path.read_text("utf-8")):
            used.update(re.findall(r"(?<!self)\.(\w+)", code))
    for path in ROOT.glob("firmware/examples/**/*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                used.add(node.attr)
    assert "run_forever" in used and not used & renamed
