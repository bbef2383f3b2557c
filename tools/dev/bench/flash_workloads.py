"""The flash benchmark's workloads. MicroPython runs this file, which prints JSON."""

import gc
import json
import sys

from perdure.flash import FlashStore
from perdure.future import PENDING
from perdure.persistence.values import (
    MAX_SEQUENCE_NR,
    PersistentRepr,
    SnapshotMetadata,
    SnapshotSelectionCriteria,
)
from perdure.testkit.nor_flash import SimulatedFlash

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Row = dict[str, Any]

EVENT = bytes(range(32))
WRITER = "0123456789abcdef"
SNAPSHOT_EVERY = 500


def finish(future: "Any") -> "Any":
    while future.poll() is PENDING:
        pass
    return future.poll()


def heap_in_use() -> int:
    board_gc: "Any" = gc
    gc.collect()
    return int(board_gc.mem_alloc())


def write(store: FlashStore, name: str, number: int, payload: bytes = EVENT) -> None:
    event = PersistentRepr(name, number, payload, writer_uuid=WRITER)
    finish(store.journal.write_messages([event]))


def wear(flash: SimulatedFlash, events: int, erases: int, busy_us: int) -> "Row":
    """The costs since the counters stood at these values, and the wear since new."""
    return {
        "erases": (flash.erases - erases) / events,
        "flash_ms": (flash.busy_us - busy_us) / 1000 / events,
        "wear": max(flash.erase_counts) * flash.block_count / flash.erases,
    }


def littlefs(rename: bool, events: int) -> "Row":
    flash = SimulatedFlash(64)
    littlefs2 = __import__("vfs").VfsLfs2
    littlefs2.mkfs(flash, progsize=256)
    files = littlefs2(flash, progsize=256)
    start = flash.erases, flash.busy_us
    for number in range(events):
        if not rename and number % SNAPSHOT_EVERY == 0:
            files.open("state", "wb").close()
        with files.open("new", "wb") if rename else files.open("state", "ab") as file:
            file.write(EVENT)
        if rename:
            files.rename("new", "state")
    return wear(flash, events, *start)


def boot_bytes(flash: SimulatedFlash, name: str, events: int) -> int:
    """What a mount reads, with the recovery of an actor from its snapshot."""
    # On a copy, since a boot writes and the store under test is still mounted.
    copy = SimulatedFlash(flash.block_count)
    block = bytearray(flash.block_size)
    for at in range(flash.block_count):
        flash.readblocks(at, block)
        copy.writeblocks(at, block, 0)
    store = FlashStore(copy)
    latest = SnapshotSelectionCriteria.latest()
    first = finish(store.snapshots.load_snapshot(name, latest)).metadata.sequence_nr + 1
    last = finish(store.journal.highest_sequence_nr(name))
    assert last - first + 1 == events
    while first <= last:
        first += len(finish(store.journal.replay_messages(name, first, last, 16)))
    return copy.bytes_read


def perdure(
    blocks: int,
    events: int,
    idle_ids: int = 1,
    idle_kib: int = 0,
    busy_ids: int = 1,
    history: bool = False,
) -> "Row":
    """Busy ids take turns. Each takes a snapshot and deletes, as a meter would.

    With `history` it does so every 100 events, and only marks them as expendable.
    """
    flash = SimulatedFlash(blocks)
    heap = heap_in_use()
    store = FlashStore(flash)
    for at in range(max(50, idle_ids)):
        write(store, "idle-%d" % (at % idle_ids), at // idle_ids + 1)
    for at in range(idle_kib * 1024 // 1000):
        write(store, "archive", at + 1, bytes(1000))
    # Many busy ids share the region, so each keeps fewer events.
    every = 100 if history else SNAPSHOT_EVERY if busy_ids == 1 else 10
    replayed = min(100, every - 1)
    warm_up = blocks * 100
    most_read = 0
    for turn in range(warm_up + events):
        if turn == warm_up:
            start = flash.erases, flash.busy_us
        name, number = "meter-%d" % (turn % busy_ids), turn // busy_ids + 1
        write(store, name, number)
        if number % every == 0:
            finish(store.snapshots.save_snapshot(SnapshotMetadata(name, number), EVENT))
            older = SnapshotSelectionCriteria(number - 1)
            finish(store.snapshots.delete_snapshots(name, older))
            journal = store.journal
            let_go = journal.mark_expendable if history else journal.delete_messages_to
            finish(let_go(name, number))
        if turn > warm_up and number % every == replayed and turn % busy_ids == 0:
            most_read = max(most_read, boot_bytes(flash, name, replayed))
    row = wear(flash, events, *start)
    row.update(boot_kib=most_read / 1024, heap_kib=(heap_in_use() - heap) / 1024)
    assert finish(store.journal.highest_sequence_nr(name)) == number
    return row


def reboots(count: int) -> "Row":
    flash = SimulatedFlash(64)
    for number in range(1, count + 1):
        write(FlashStore(flash), "meter", number)
    return {"boots": count, "erases": flash.erases}


def replay(events: int) -> "Row":
    flash = SimulatedFlash(640)
    heap = heap_in_use()
    store = FlashStore(flash)
    for number in range(1, events + 1):
        write(store, "meter", number)
    heap = heap_in_use() - heap
    clock: "Any" = __import__("time")
    flash.reset_counters()
    began = clock.ticks_us()
    for first in range(1, events + 1, 16):
        finish(store.journal.replay_messages("meter", first, MAX_SEQUENCE_NR, 16))
    return {
        "events": events,
        "us": clock.ticks_diff(clock.ticks_us(), began) / events,
        "bytes": flash.bytes_read / events,
        "heap_kib": heap / 1024,
    }


def main(events: int) -> None:
    # Load every module first, so that the heap figures are of state alone.
    perdure(32, 8000, idle_kib=48)
    costs = [
        ("LittleFS append", littlefs(False, events // 25)),
        ("LittleFS write and rename", littlefs(True, events // 25)),
        ("Perdure", perdure(64, events)),
        ("keeping all the history that fits", perdure(64, events, history=True)),
        ("with 50 idle ids", perdure(64, events, idle_ids=50)),
        ("with 200 idle ids", perdure(64, events, idle_ids=200)),
        ("with 200 busy ids", perdure(64, events, busy_ids=200)),
        ("with 128 KiB of idle data", perdure(64, events, idle_kib=128)),
        ("with 152 KiB of idle data", perdure(64, events, idle_kib=152)),
        ("in 2,560 KiB", perdure(640, 2 * events)),
        ("in 2,560 KiB, half idle", perdure(640, 2 * events, idle_kib=1280)),
    ]
    replays = [replay(events // 50), replay(events // 5)]
    print(json.dumps({"costs": costs, "reboots": reboots(1000), "replays": replays}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
