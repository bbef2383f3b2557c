"""A board that ran an earlier release's sample keeps its state under today's."""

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


@pytest.mark.parametrize("interpreter", ["micropython32", "cpython"], indirect=True)
@pytest.mark.parametrize("recording, facts", RECORDINGS)
def test_it_finds_its_state_and_goes_on(recording, facts, interpreter, tmp_path):
    image = tmp_path / "image"
    image.write_bytes(zlib.decompress(recording.read_bytes()))
    options = {**facts, "path": str(image), "more_steps": 300}
    name = options.pop("name")
    ending = drive(interpreter, "resume", name, SAMPLES[name], tmp_path, **options)
    assert ending["steps"] == facts["steps"] + 300
    assert ending["replayed"] <= 500
