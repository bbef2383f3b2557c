"""An app loads only the features of persistence that it uses."""

import os
import subprocess

import pytest

from support.board_scripts import ROOT

METER = """
import sys
from perdure import ActorSystem
from perdure.flash import FlashStore
from perdure.persistence import PersistenceExtensionId, PersistentActor
from perdure.testkit import SimulatedFlash

class Meter(PersistentActor):
    persistence_id = "meter"
    snapshot_fields = ()

    def receive_command(self, command):
        self.persist(command, self.reply)

flash = SimulatedFlash(16)
store, system = FlashStore(flash, flash.program_size), ActorSystem()
system.register_extension(PersistenceExtensionId(store.journal, store.snapshots))
meter = system.spawn(Meter)
replies = [meter.ask(number) for number in range(120)]
while not replies[-1].done():
    system.run_for(1)
assert replies[-1].poll() == 119
%s
print(*[name for name in sys.modules if name.startswith("perdure.persistence.")])
"""
OPTIONAL = {"delivery", "destination", "memory", "outbox", "query", "reader"}


@pytest.mark.parametrize(
    "name, expected",
    [
        ("Retention", set()),
        ("follow", {"query", "reader"}),
        ("Outbox", {"destination", "outbox", "reader"}),
        ("AtLeastOnceDelivery", {"delivery", "destination"}),
    ],
)
def test_a_running_meter_has_loaded_only_the_feature_that_it_imports(
    interpreter, name, expected
):
    done = subprocess.run(
        [interpreter.path, "-c", METER % f"from perdure.persistence import {name}"],
        cwd=ROOT,
        env={**os.environ, "MICROPYPATH": ".frozen:lib", "PYTHONPATH": "lib"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    loaded = {module.rpartition(".")[2] for module in done.stdout.split()}
    assert "retention" in loaded and loaded & OPTIONAL == expected
