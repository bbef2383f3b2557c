"""The flash log loads nothing of the layers above it. That takes a fresh interpreter."""

import os
import subprocess

from support.board_scripts import ROOT

# The test kit's package would load actors, so the chip's module is imported by itself.
SEARCH_PATH = ["lib", "lib/perdure/testkit"]
BELOW_THE_LOG = "_io _lazy codec errors future toolbox".split()
WHOLE_LIFE = """
import sys
from nor_flash import SimulatedFlash
from perdure.flash import Engine, Event

flash = SimulatedFlash(12)
engine = Engine(flash)
for number in range(1, 121):
    engine.wait(engine.append("kept", [Event(number, b"\\x01", "w", b"")]))
    engine.wait(engine.append("churn", [Event(number, bytes(1000), "w", b"")]))
    engine.wait(engine.delete_to("churn", number))
    if number == 60:
        flash.fail(1, OSError(5))
engine = Engine(flash)
events = engine.wait(engine.read("kept", 1, 120, 120))
assert [event.sequence_nr for event in events] == list(range(1, 121))
# Every block held some of those, so only compaction can have freed any.
assert flash.erases > 2 * flash.block_count
print(*sys.modules)
"""


def test_mounting_appending_reading_and_compacting_load_no_layer_above(interpreter):
    done = subprocess.run(
        [interpreter.path, "-c", WHOLE_LIFE],
        cwd=ROOT,
        env=os.environ
        | {
            "MICROPYPATH": ":".join([".frozen", *SEARCH_PATH]),
            "PYTHONPATH": os.pathsep.join(SEARCH_PATH),
        },
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    loaded = {name for name in done.stdout.split() if name.startswith("perdure.")}
    assert "perdure.flash.compaction" in loaded
    outside = {name for name in loaded if not name.startswith("perdure.flash")}
    assert outside <= {f"perdure.{name}" for name in BELOW_THE_LOG}
    assert not loaded & {
        f"perdure.flash.{x}" for x in ("store", "journal", "snapshots")
    }
