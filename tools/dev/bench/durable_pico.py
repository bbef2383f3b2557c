"""Durable events and boots on the emulated Pico, with a journal that has been in use.

The emulator's flash takes no time, so each page and erase is counted and charged for.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from dev.bench import durable_pico_app as app
from dev.bench.flash_workloads import finish
from dev.bench.places import pico_with
from dev.bench.row import PERDURE, Figures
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
_FILESYSTEM_START = 0xA0000
# By the chip's commands: program a page, and erase a block.
_FLASH_US = {0x02: 400, 0x20: 45_000}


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


def _charge_for_flash(pico: Any) -> list[tuple[float, int]]:
    """A list that gets the time and the cost of each operation, in microseconds."""
    chip, charges = pico._chip, []
    carry_out = chip.ssi._apply_command

    def count_and_carry_out() -> None:
        command = chip.ssi._tx_buffer
        if command and command[0] in _FLASH_US:
            charges.append((chip.clock.nanos / 1000, _FLASH_US[command[0]]))
        carry_out()

    chip.ssi._apply_command = count_and_carry_out
    return charges


def _run(journal: bytes, count: int, *arguments: object) -> Figures:
    """The milliseconds that each of the app's workloads takes."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(app.__file__, Path(folder, "meter.py"))
        Path(folder, "main.py").write_text(f"import meter\nmeter.main{arguments!r}\n")
        Path(folder, "perdure.json").write_text('{"board": "pico"}')
        with pico_with(Path(folder), frozen=True) as pico:
            # The first boot finds the reserved files, which then get the journal.
            blocks = json.loads(pico.wait_for("blocks (.*) end")[1])
            flash = bytearray(pico.read_flash())
            volume = memoryview(flash)[_FILESYSTEM_START:]
            unused = [
                block not in blocks
                and len(set(volume[block * BLOCK_SIZE :][:256])) == 1
                for block in range(len(volume) // BLOCK_SIZE)
            ]
            raw = bytes(unused).index(bytes([True] * len(blocks)))
            volume[raw * BLOCK_SIZE :][: len(journal)] = journal
            for index, block in enumerate(blocks):
                contents = journal[index * BLOCK_SIZE :][:BLOCK_SIZE]
                volume[block * BLOCK_SIZE :][:BLOCK_SIZE] = contents
            pico.power_cycle(bytes(flash))
            charges = _charge_for_flash(pico)
            spans = json.loads(pico.wait_for("spans (.*) end")[1])
    if spans.pop("recovered") != count:
        raise CommandError("the Pico did not recover what its journal holds")
    return {
        name: (end - began + sum(us for at, us in charges if began <= at < end)) / 1000
        for name, (began, end) in spans.items()
    }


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
