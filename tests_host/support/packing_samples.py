"""Small libraries for the packer's tests, and a way to run an app on one."""

import ast
import subprocess
import textwrap
from dataclasses import replace

from perdure_tools.deploy.compiler import compiler_for
from perdure_tools.deploy.packed import packed_library
from perdure_tools.packing.usage import usage_of
from support.board_scripts import ROOT

LEFT_OUT = "was left out when Perdure was packed for this app"


def library(*exports, **modules):
    """`exports` are those of `perdure` itself, such as "one Thing"."""
    table = tuple(export + " " for export in exports)
    top = "from perdure._lazy import load\n"
    top += f"_EXPORTS = {table}\ndef __getattr__(name): return load(__name__, name, _EXPORTS)"
    return {
        "perdure/__init__.py": top.encode() if exports else b"",
        "perdure/_lazy.py": (ROOT / "lib/perdure/_lazy.py").read_bytes(),
        **{f"perdure/{n}.py": textwrap.dedent(t).encode() for n, t in modules.items()},
    }


def packed_for(sources, app, **changes):
    usage = usage_of([ast.parse(textwrap.dedent(app))])
    return packed_library(sources, compiler_for(6), replace(usage, **changes))


def printed_with(build, folder, files, code):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    command = [build.path, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return (done.stdout + done.stderr).strip()
