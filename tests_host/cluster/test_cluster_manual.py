import os
import re
import subprocess

import pytest

from board_scripts import ROOT
from perdure.cluster import ClusterExtensionConfig


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "name, ending",
    [
        ("cluster.md", ""),
        ("fleet-simulator.md", "test_no_acknowledged_litre_is_lost()"),
    ],
)
def test_the_samples_run(interpreter, name, ending):
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", page(name), re.M | re.S))
    # A port of this process's own, in case the manual's is taken.
    code = code.replace("4001", str(20_000 + os.getpid() % 10_000))
    heap = ["-X", "heapsize=8M"] if interpreter.is_micropython else []
    done = subprocess.run(
        [interpreter.path, *heap, "-c", f"{code}\n{ending}\nprint('done')"],
        cwd=ROOT,
        env={**os.environ, "MICROPYPATH": ".frozen:lib", "PYTHONPATH": "lib"},
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr) == ("done\n", "")


def test_every_setting_is_in_the_manual():
    settings = [name for name in vars(ClusterExtensionConfig) if name[0] != "_"]
    assert len(settings) > 10
    assert [name for name in settings if f"`{name}`" not in page("cluster.md")] == []
