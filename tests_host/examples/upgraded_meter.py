"""Boots the water meter's `carry_over` twice on a recorded journal, with a litre between.

For any interpreter, through `sample_sources.run_script`.
"""

import json
import sys

import perdure
from perdure.testkit.nor_flash import SimulatedFlash


def main():
    with open(sys.argv[1]) as file:
        job = json.load(file)
    sys.path.append(job["example"])
    from upgrade import carry_over

    flash, boots = SimulatedFlash(job["block_count"]), []
    with open(job["image"], "rb") as file:
        flash.load_image(file.read())
    for _ in range(2):
        store = perdure.open_store(flash)
        litres, at_pause = store.counter("litres"), store.counter("at-pause")
        carry_over(litres, at_pause)
        boots.append([litres.value, litres.value - at_pause.value])
        litres.add(1)
    report = {"boots": boots, "used_bytes": store.usage().used_bytes}
    report["has_persistence"] = "perdure.persistence" in sys.modules
    print(json.dumps(report))


main()
