"""Durable events and boots on the emulated Pico."""

from itertools import count
from pathlib import Path
from statistics import median
from typing import NamedTuple

from dev.bench import durable_pico_app as app
from dev.bench.flash_workloads import finish
from dev.bench.row import PERDURE, Figures
from dev.bench.used_pico import used_pico
from perdure import ActorSystem, Toolbox
from perdure.flash import FlashStore
from perdure.flash.regions.region import BLOCK_SIZE, DEFAULT_BLOCKS
from perdure.persistence import PersistenceExtensionId, PersistentRepr
from perdure.testkit import SimulatedFlash
from perdure_tools.errors import CommandError

LITTLEFS = "LittleFS append"
RAW = "itself on a raw region"
USUAL_BOOT = "reset to first command, median"
WORST_BOOT = "reset to first command, worst"
BOOT_PER_EVENT = "boot per event"

_SNAPSHOT_EVERY = 250


class _Journal(NamedTuple):
    read_by_mount: int
    image: bytes
    events: int


def _journals(snapshot_every: int, since_snapshot: int, full: bool) -> list[_Journal]:
    """A wrapped log at twelve moments of its life."""
    flash = SimulatedFlash(DEFAULT_BLOCKS)
    # On the real clock, time slices would end by chance, and each run's log differ.
    store, system = FlashStore(flash), ActorSystem(Toolbox(count().__next__))
    system.register_extension(PersistenceExtensionId(store.journal, store.snapshots))
    # Leave room for the events of two snapshot intervals, and five blocks.
    spare = 2 * snapshot_every * (len(app.EVENT) + 18) + 5 * BLOCK_SIZE
    number = 0
    while (
        number < 50
        or full
        and store.usage().used_bytes < store.usage().capacity_bytes - spare
    ):
        number += 1
        idle = PersistentRepr("idle", number, app.EVENT * (30 if full else 1))
        finish(store.journal.write_messages([idle]))
    meter = app.started(system, snapshot_every)
    app.store(meter, -(-6000 // snapshot_every) * snapshot_every + since_snapshot)
    moments = []
    for _ in range(12):
        app.store(meter, snapshot_every)
        before = flash.bytes_read
        FlashStore(flash)
        read = flash.bytes_read - before
        moments.append(_Journal(read, bytes(flash.image()), meter.count))
    return moments


def _run(journals: list[_Journal], *arguments: object) -> list[Figures]:
    """With each journal, the milliseconds that each of the app's workloads takes."""
    with used_pico(Path(app.__file__), "main", *arguments) as pico:
        runs = [pico.run(journal.image, raw_copy=True) for journal in journals]
    if [recovered for recovered, _ in runs] != [each.events for each in journals]:
        raise CommandError("the Pico did not recover what its journal holds")
    return [took_ms for _, took_ms in runs]


def events(call: str, size: int, with_peers: bool) -> Figures:
    journals = _journals(_SNAPSHOT_EVERY, _SNAPSHOT_EVERY - app.BURST, full=False)
    journal = max(journals, key=lambda each: each.read_by_mount)
    (took_ms,) = _run([journal], _SNAPSHOT_EVERY, call, size, with_peers)
    figures = {PERDURE: took_ms["reserved"] / size}
    if with_peers:
        figures[RAW] = took_ms["raw"] / size
        figures[LITTLEFS] = took_ms["append"] / app.APPENDS
    return figures


def boot(size: int, with_peers: bool) -> Figures:
    every = size + size // 2
    runs = _run(_journals(every, size, full=True), every, "persist", 0, False)
    boots_ms = [took_ms["boot"] for took_ms in runs]
    return {
        USUAL_BOOT: median(boots_ms),
        WORST_BOOT: max(boots_ms),
        BOOT_PER_EVENT: max(boots_ms) / size,
    }
