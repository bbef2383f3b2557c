"""Every name that a released manual showed can still be imported and called as shown."""

import importlib
import inspect
from pathlib import Path

from support.manual import printed_by

LINES = Path(__file__).with_name("released_names.txt").read_text("utf-8").splitlines()
SHOWN = [line.split() for line in LINES if not line.startswith("#")]

PRINT_MISSING_NAMES = """
for module, name in %r:
    found = __import__(module, None, None, ["__name__"])
    try:
        for part in name.split("."):
            found = getattr(found, part)
    except AttributeError:
        print(module, name)
"""


def test_the_librarys_released_names_are_at_their_import_paths(interpreter, tmp_path):
    names = [line[:2] for line in SHOWN if not line[0].startswith("perdure_tools")]
    assert len(names) > 300
    assert printed_by(interpreter, PRINT_MISSING_NAMES % names, tmp_path) == ""


def test_every_released_name_exists_and_keeps_its_parameters_in_order():
    changed = []
    for module, name, *shown in SHOWN:
        found = importlib.import_module(module)
        for part in name.split("."):
            found = getattr(found, part)
        if shown:
            now = [
                each for each in inspect.signature(found).parameters if each != "self"
            ]
            if now[: len(shown)] != shown:
                changed.append((name, shown, now))
    assert changed == []
