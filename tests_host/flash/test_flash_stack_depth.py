"""A flash store beneath a real actor keeps within 16 library frames."""

import gc
import importlib
import pkgutil
import sys
from pathlib import Path

import pytest

import perdure
from perdure import ActorSystem
from perdure.flash import FlashStore
from perdure.flash.regions.raw import RawRegion
from perdure.persistence import (
    PersistenceExtensionId,
    PersistentActor,
    Recovery,
    SnapshotSelectionCriteria,
)
from perdure.testkit import SimulatedFlash, VirtualToolbox
from support.flash_model import head_of, locate

LIBRARY = str(Path(perdure.__file__).parent)
TEST_KIT = str(Path(LIBRARY, "testkit"))


class Gauge:
    """The deepest stack of library frames, and every library function that ran."""

    def __init__(self):
        self.stack, self.deepest, self.seen = [], [], set()

    def __call__(self, frame, event, argument):
        code = frame.f_code
        if code.co_filename.startswith(LIBRARY) and TEST_KIT not in code.co_filename:
            if event == "call":
                self.stack.append(code.co_qualname)
                self.seen.add(code.co_name)
                if len(self.stack) > len(self.deepest):
                    self.deepest = list(self.stack)
            elif event == "return":
                self.stack.pop()


@pytest.fixture
def gauge():
    for layer in "actor", "persistence", "flash":
        package = importlib.import_module("perdure." + layer)
        for found in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
            importlib.import_module(found.name)
    gc.disable()  # It would close old generators on top of whatever is running.
    yield Gauge()
    gc.enable()
    sys.setprofile(None)


class Logger(PersistentActor):
    def __init__(self, name, ceiling=1 << 40):
        self.persistence_id = name
        self.recovery = Recovery(SnapshotSelectionCriteria(ceiling))

    def receive_recover(self, event):
        pass

    def receive_snapshot(self, snapshot):
        pass

    def receive_command(self, command):
        number = self.last_sequence_nr
        if type(command) is bytes:
            self.persist(command, lambda _: None)
        elif command == "snapshot":
            self.save_snapshot(bytes(1500))
        elif command == "trim":
            self.delete_snapshots(SnapshotSelectionCriteria(number - 9))
            self.delete_messages(number - 3)


def boot(flash):
    store = FlashStore(RawRegion("flash", flash))
    system = ActorSystem(VirtualToolbox(quiet=True))
    system.register_extension(PersistenceExtensionId(store.journal, store.snapshots))
    return store, system


def test_mounting_writing_compacting_snapshots_and_replay_keep_to_16_frames(gauge):
    flash = SimulatedFlash(16)
    sys.setprofile(gauge)
    for lap in range(3):
        store, system = boot(flash)
        busy = system.spawn(lambda: Logger("busy"))
        idle = system.spawn(lambda: Logger("idle", ceiling=1))
        for turn in range(80):
            busy.tell(bytes(5000 if turn % 16 == 0 else 1000))
            busy.tell(bytes(10))
            if turn % 4 == 3:
                busy.tell("snapshot")
                busy.tell("trim")
            if turn % 10 == 0:
                idle.tell(b"marker %d %d." % (lap, turn) + bytes(300))
            if turn % 40 == 0:
                idle.tell("snapshot")
            if turn % 20 == 10:
                flash.fail(1 + turn // 10 + lap, OSError(5))
            if (lap, turn) == (1, 25):
                flash.wear_out(head_of(store)[0], 1)
            if (lap, turn) == (1, 75):
                flash.flip_bit(*locate(flash, b"marker 1 70."))
            system.run_for(200)
    sys.setprofile(None)
    paths = "mount _append_at_once open_head _copy level_wear _replace_head _save _load"
    paths += " _catalogue unpack_event event_size _next_record _zero_spacer"
    paths += " _reprogram_last_operation _lost_before_head note_failure"
    assert set(paths.split()) - gauge.seen == set()
    assert 12 < len(gauge.deepest) <= 16, " ".join(gauge.deepest)
