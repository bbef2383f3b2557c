"""Records what a release's samples store, for test_upgraded_samples.py.

    PYTHONPATH=tests_host python tests_host/examples/record_journals.py CHECKOUT VERSION

The samples and the library are CHECKOUT's.
"""

import json
import sys
import tempfile
import zlib
from pathlib import Path

from sample_sources import HERE, drive, persistent_samples

from perdure_tools.toolchain.interpreters import CPYTHON

BLOCKS = 16
# The sample, its steps, and whether it has a broker. 450 steps leave two snapshots,
# events after them, and none before them.
RECORDINGS = {
    "readme": ("README:Meter", 150, False),
    "readme-full": ("README:Meter", 100_000, False),
    "tutorial": ("tutorial:Meter", 450, False),
    "persistence": ("persistence:PeakMeter", 1020, False),
    "new": ("new:Counter", 450, False),
    "farm": ("farm:Meter", 450, False),
    "valve": ("valve:Valve", 450, False),
    "water-meter": ("actor_meter:WaterMeter", 450, False),
    "water-meter-with-backlog": ("actor_meter:WaterMeter", 450, True),
    "mqtt-valve": ("mqtt:Valve", 151, True),
}


def main(checkout, version):
    root, folder = Path(checkout).resolve(), HERE / "journals" / version
    folder.mkdir(parents=True, exist_ok=True)
    samples, index = persistent_samples(root), {}
    for label, (name, steps, broker) in RECORDINGS.items():
        with tempfile.TemporaryDirectory() as scratch:
            image = Path(scratch, "image")
            options = {"block_count": BLOCKS, "steps": steps, "broker": broker}
            ending = drive(
                CPYTHON,
                "record",
                name,
                samples[name],
                image.parent,
                root,
                path=str(image),
                **options,
            )
            (folder / f"{label}.zlib").write_bytes(zlib.compress(image.read_bytes(), 9))
        index[label] = {"name": name, **options, **ending}
    lines = [f"  {json.dumps(key)}: {json.dumps(index[key])}" for key in index]
    (folder / "index.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
