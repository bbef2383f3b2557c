"""What the emulated Pico runs for the rows on durable events.

Each workload gives the microseconds at which it began and ended, so that the laptop
can add the flash operations between them.
"""

import gc
import json
import struct
import time

import perdure
from perdure.persistence import PersistenceExtensionId, PersistentActor, Retention

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

EVENT = bytes(range(32))
# A LittleFS append copies the file's last block, so measure one whole block of appends.
APPENDS = 4096 // len(EVENT)
BURST = 50
BLOCKS = 64

_clock: "Any" = time


class Meter(PersistentActor):
    persistence_id = "meter"
    count = 0

    def __init__(self, snapshot_every: int, call: str = "persist") -> None:
        self.retention = Retention(snapshot_every)
        self.store = getattr(self, call)

    def receive_recover(self, event: bytes) -> None:
        self.count += 1

    def receive_snapshot(self, snapshot: "Any") -> None:
        self.count = snapshot.data

    def snapshot_state(self) -> int:
        return self.count

    def on_persist_rejected(self, error: Exception, event: bytes) -> None:
        raise SystemExit(error)

    def receive_command(self, command: object) -> None:
        if command is EVENT:
            self.store(command, self.receive_recover)
        elif command is None:
            self.reply(self)


def started(system: "Any", snapshot_every: int, call: str = "persist") -> Meter:
    """A meter that has handled its first command."""
    answer = system.spawn(lambda: Meter(snapshot_every, call)).ask(None, 60_000)
    while answer.poll() is perdure.PENDING:
        system.run_until_idle()
    meter: Meter = answer.poll()
    return meter


def store(meter: Meter, events: int, burst: int = 1) -> "list[int]":
    """Send commands in bursts, each once the last has had its handlers run."""
    system, ref = meter.system, meter.ref
    began = _clock.ticks_us() if hasattr(time, "ticks_us") else 0
    for _ in range(events // burst):
        wanted = meter.count + burst
        for _ in range(burst):
            ref.tell(EVENT)
        while meter.count < wanted:
            system.run_until_idle()
    return [began, began and _clock.ticks_us()]


def _reserved_blocks() -> "Any":
    with open("perdure-journal.map", "rb") as file:
        return struct.unpack("<%dH" % BLOCKS, file.read()[32:])


def _on_a_raw_region() -> "Any":
    """A copy of the journal lies in blocks that the filesystem has not used yet."""
    from perdure.flash import FlashStore
    from perdure.flash.layout import MAGIC
    from perdure.flash.regions.raw import RawRegion

    rp2, reserved = __import__("rp2"), _reserved_blocks()
    first, start = -1, bytearray(len(MAGIC))
    while start != MAGIC or first in reserved:
        first += 1
        rp2.Flash().readblocks(first, start, 0)
    device = rp2.Flash(start=first * 4096, len=BLOCKS * 4096)
    flash = FlashStore(RawRegion("raw", device))
    system = perdure.ActorSystem()
    system.register_extension(PersistenceExtensionId(flash.journal, flash.snapshots))
    return system


def _append() -> "list[int]":
    # Flushing a file that stays open is as durable as closing it, and quicker.
    with open("events", "ab") as file:
        file.write(EVENT * APPENDS)
        file.flush()
        began = _clock.ticks_us()
        for _ in range(APPENDS):
            file.write(EVENT)
            file.flush()
        return [began, _clock.ticks_us()]


def main(snapshot_every: int, call: str, events: int, with_peers: bool) -> None:
    system = perdure.boot()
    meter = started(system, snapshot_every, call)
    spans = {"boot": [0, _clock.ticks_us()], "recovered": meter.count}
    if not meter.count:
        return
    burst = 1 if call == "persist" else BURST
    for region in ("reserved", "raw")[: bool(events) + with_peers]:
        if region == "raw":
            meter = started(_on_a_raw_region(), snapshot_every, call)
        # Past the first snapshot, which loads code.
        store(meter, 2 * BURST, burst)
        spans[region] = store(meter, events, burst)
        meter.system.shutdown()
        gc.collect()
    if with_peers:
        spans["append"] = _append()
    print("spans", json.dumps(spans), "end")
