"""Durable events and boots on the emulated Pico."""

from pathlib import Path

from dev.bench import durable_pico_app as app
from dev.bench.flash_workloads import finish
from dev.bench.row import PERDURE, Figures
from dev.bench.used_pico import used_pico
from perdure import ActorSystem
from perdure.flash import FlashStore
from perdure.flash.regions.region import BLOCK_SIZE, DEFAULT_BLOCKS
from perdure.persistence import PersistenceExtensionId, PersistentRepr
from perdure.testkit import SimulatedFlash
from perdure_tools.errors import CommandError

LITTLEFS = "LittleFS append"
RAW = "itself on a raw region"
BOOT = "reset to first command"
BOOT_PER_EVENT = "boot per event"

_SNAPSHOT_EVERY = 250


def _journal(snapshot_every: int, since_snapshot: int, full: bool) -> tuple[bytes, int]:
    """Returns a wrapped log at the moment when a mount has most to read, and its count
    of events."""
    flash = SimulatedFlash(DEFAULT_BLOCKS)
    store, system = FlashStore(flash), ActorSystem()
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
        moments.append((flash.bytes_read - before, bytes(flash.image()), meter.count))
    return max(moments)[1:]


def _run(journal: bytes, count: int, *arguments: object) -> Figures:
    """The milliseconds that each of the app's workloads takes."""
    with used_pico(Path(app.__file__), "main", *arguments) as pico:
        recovered, took_ms = pico.run(journal, raw_copy=True)
    if recovered != count:
        raise CommandError("the Pico did not recover what its journal holds")
    return took_ms


def events(call: str, size: int, with_peers: bool) -> Figures:
    journal = _journal(_SNAPSHOT_EVERY, _SNAPSHOT_EVERY - app.BURST, full=False)
    took_ms = _run(*journal, _SNAPSHOT_EVERY, call, size, with_peers)
    figures = {PERDURE: took_ms["reserved"] / size}
    if with_peers:
        figures[RAW] = took_ms["raw"] / size
        figures[LITTLEFS] = took_ms["append"] / app.APPENDS
    return figures


def boot(size: int, with_peers: bool) -> Figures:
    every = size + size // 2
    took_ms = _run(*_journal(every, size, full=True), every, "persist", 0, False)[
        "boot"
    ]
    return {BOOT: took_ms, BOOT_PER_EVENT: took_ms / size}
