"""Reads the manual's pages, and runs their samples."""

import os
import re
import subprocess

from support.board_scripts import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def samples(name, language="python", section=None):
    """The blocks of a page, or only those under one `## section` of it."""
    text = page(name)
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)
    assert found
    return found


def write_meter(folder):
    """The tutorial's meter.py, which the other pages import."""
    (folder / "meter.py").write_text(samples("tutorial.md")[0], encoding="utf-8")


def printed_by(interpreter, code, folder):
    """All that `code` prints as the main script in `folder`. It must not raise."""
    (folder / "sample.py").write_text(code, encoding="utf-8")
    library = str(ROOT / "lib")
    heap = ["-X", "heapsize=8M"] if interpreter.is_micropython else []
    done = subprocess.run(
        [interpreter.path, *heap, folder / "sample.py"],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": library, "MICROPYPATH": ".frozen:" + library},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout
