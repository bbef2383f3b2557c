"""A board that ran an earlier release's sample keeps its state under today's."""

import dataclasses
import json
import zlib

import pytest
from sample_sources import HERE, drive, persistent_samples

SAMPLES = persistent_samples()
RECORDINGS = [
    pytest.param(
        index.parent / f"{label}.zlib", facts, id=f"{index.parent.name}-{label}"
    )
    for index in sorted(HERE.glob("journals/*/index.json"))
    for label, facts in json.loads(index.read_text()).items()
]


def successor(name):
    name = name.replace("device:Logger", "batteries:Logger")
    name = name.replace("water_meter:", "actor_meter:")
    if name != "persistence:Meter":
        return name, SAMPLES[name]
    # That page now uses the tutorial's meter. A user who upgrades keeps the old id.
    meter = SAMPLES["tutorial:Meter"]
    source = meter.source.replace('"meter-" + name', '"meter"')
    return "tutorial:Meter", dataclasses.replace(meter, source=source)


@pytest.mark.parametrize("interpreter", ["micropython32", "cpython"], indirect=True)
@pytest.mark.parametrize("recording, facts", RECORDINGS)
def test_a_sample_finds_its_predecessors_state(recording, facts, interpreter, tmp_path):
    image = tmp_path / "image"
    image.write_bytes(zlib.decompress(recording.read_bytes()))
    options = {**facts, "path": str(image), "more_steps": 300}
    name, sample = successor(options.pop("name"))
    ending = drive(interpreter, "resume", name, sample, tmp_path, **options)
    assert ending["steps"] == facts["steps"] + 300
    assert ending["replayed"] <= 500
