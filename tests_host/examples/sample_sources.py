"""Finds every persistent actor that a user might copy, and hands it to the driver."""

import ast
import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support.board_scripts import ROOT

HERE = Path(__file__).parent
_LIBRARY_BASES = {"PersistentActor", "AtLeastOnceDelivery"}
_IMPORT_METER = "from meter import Meter\n"


@dataclass
class Sample:
    class_name: str
    source: str
    earlier: str  # the blocks above it on its page
    folder: str  # where its own imports are


def _blocks(page):
    fenced = r"^```py(?:thon)?\n(.*?)^```"
    return re.findall(fenced, page.read_text("utf-8"), re.M | re.S)


def _documents(root):
    """Each page, example and template, with its blocks of Python."""
    for page in [root / "README.md", *sorted(root.glob("docs/**/*.md"))]:
        yield page, _blocks(page)
    for example in sorted(root.glob("firmware/examples/**/*.py")):
        yield example, [example.read_text("utf-8")]
    new = root / "tools/perdure_tools/commands/new.py"
    counter = root / "tools/perdure_tools/templates/counter/counter.py"
    yield new, [counter.read_text("utf-8")]


def persistent_samples(root=ROOT):
    """By names such as "tutorial:Meter". A page's second Meter is "page:Meter:2"."""
    found = {}
    meter = _blocks(root / "docs/tutorial.md")[0]
    for path, blocks in _documents(root):
        where = path.parent.name if path.stem == "main" else path.stem
        persistent = set(_LIBRARY_BASES)
        for index, block in enumerate(blocks):
            if _IMPORT_METER in block:
                persistent.add("Meter")
            for node in ast.walk(ast.parse(block)):
                bases = {ast.unparse(base) for base in getattr(node, "bases", ())}
                if persistent & {base.rpartition(".")[2] for base in bases}:
                    persistent.add(node.name)
                    name = f"{where}:{node.name}"
                    repeats = sum(f"{key}:".startswith(f"{name}:") for key in found)
                    name += f":{repeats + 1}" if repeats else ""
                    earlier = "\n".join(blocks[:index]).replace(_IMPORT_METER, meter)
                    found[name] = Sample(node.name, block, earlier, str(path.parent))
    return found


def run_script(interpreter, script, folder, root=ROOT, **job):
    """Calls a script of this folder with `job`, and returns the JSON that it prints."""
    (folder / "job.json").write_text(json.dumps(job), "utf-8")
    path = [str(root / "lib"), str(root / "tests_device"), str(HERE)]
    heap = ["-X", "heapsize=4M"] if interpreter.is_micropython else []
    done = subprocess.run(
        [interpreter.path, *heap, HERE / script, folder / "job.json"],
        cwd=folder,
        env={
            **os.environ,
            "PYTHONPATH": os.pathsep.join(path),
            "MICROPYPATH": ":".join([".frozen", *path]),
        },
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


def drive(interpreter, task, name, sample, folder, root=ROOT, **options):
    """Has sample_driver.py carry out `task` on the sample, on that interpreter."""
    job = {"task": task, "name": name, "sample": vars(sample), "options": options}
    return run_script(interpreter, "sample_driver.py", folder, root, **job)


def assert_outlasts_its_journal(interpreter, name, sample, folder, blocks, **options):
    """The driver checks the state after each event and boot, and sends bad commands."""
    life = drive(
        interpreter,
        "live",
        name,
        sample,
        folder,
        block_count=blocks,
        journals=10,
        **options,
    )
    assert life["steps"] >= 10 * life["holds"] > 1000, life
    assert life["laps"] >= 2 and len(life["boots"]) >= 20, life
    assert max(replayed for replayed, _ in life["boots"]) <= 500, life


def assert_wakes_at_a_steady_cost(interpreter, folder, blocks, journals, most_wakes):
    """The manual's logger, at one reading a boot. Returns what its wakes cost at most."""
    name = "batteries:Logger"
    options = {"block_count": blocks, "journals": journals, "most_wakes": most_wakes}
    worst = drive(
        interpreter, "wake", name, persistent_samples()[name], folder, **options
    )
    assert len(worst) == journals
    assert max(replayed for replayed, _ in worst) <= 110, worst
    # The first journal's worth is cheaper, as there is less to mount.
    assert max(read for _, read in worst) <= 1.25 * worst[1][1], worst
    return f"events replayed and bytes read at most, in each journal's worth: {worst}"
