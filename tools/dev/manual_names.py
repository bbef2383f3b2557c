"""Lists the library's names that the manual shows, which the packer must not respell."""

import ast
import re

from dev.environment import ROOT
from perdure_tools.deploy.layers import all_sources
from perdure_tools.packing.library import module_name, packages_above
from perdure_tools.packing.scopes import all_nodes

MANUAL_NAMES = ROOT / "tools/perdure_tools/packing/manual_names.txt"
# What earlier manuals showed, which goes on working.
_RELEASED = ROOT / "tests_host/project/released_names.txt"
_ABOUT_THE_INSIDE = "architecture.md", "development.md", "packing.md"


def shown_names() -> set[str]:
    shown = re.findall(r"^[^#].*", _RELEASED.read_text("utf-8"), re.M)
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        if page.name not in _ABOUT_THE_INSIDE and not page.name.endswith("-format.md"):
            prose, *blocks = re.split(r"^ *```", page.read_text("utf-8"), flags=re.M)
            shown += re.findall(r"`([^`]+)`", " ".join([prose, *blocks[1::2]]))
            for code in (b for b in blocks[::2] if b.startswith("python")):
                shown += re.findall(
                    r"(?<!self)\.\w+|self\.\w+\(|def [a-z]\w*|[(, ]\w+=|import .*", code
                )
    text = " ".join(shown)
    modules = set(re.findall(r"perdure(?:\.\w+)+", text))
    modules.update(*map(packages_above, modules))
    modules &= set(map(module_name, all_sources()))
    return modules | set(re.findall(r"\w+", text)) & _declared_names()


def _declared_names() -> set[str]:
    nodes = (
        n for source in all_sources().values() for n in all_nodes(ast.parse(source))
    )
    names = (
        getattr(n, field, None)
        for n in nodes
        for field in ("id", "attr", "name", "arg")
    )
    return {name for name in names if isinstance(name, str)}


def manual_names_file() -> str:
    names = "\n".join(sorted(shown_names()))
    return f"# Written by `make package`.\n{names}\n"
