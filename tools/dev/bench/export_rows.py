"""The rows on `perdure export`: its time for each entry, and its memory."""

import contextlib
import functools
import gc
import io
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

from dev.bench.places import CPYTHON
from dev.bench.row import LARGER, Figures, Limit, Row
from perdure.device.eras import EraClock
from perdure.device.rtc import set_clock
from perdure.flash import Engine
from perdure.flash.regions.region import MIN_BLOCKS
from perdure.store import Store
from perdure.testkit import VirtualToolbox
from perdure.testkit.nor_flash import SimulatedFlash
from perdure_tools import cli
from perdure_tools.errors import CommandError

TIME = "processor time for each entry"
MEMORY = "peak memory beyond the image"
_ENTRIES = 2000
_ENTRIES_PER_BLOCK = 40
_ENTRIES_PER_BOOT = 500
_START_MS = 1_800_000_000_000


@functools.cache
def _journal(entries: int, blocks: int) -> bytes:
    """A log of dicts. In each boot, the clock is set after half of its entries."""
    flash = SimulatedFlash(max(blocks, MIN_BLOCKS))
    for boot, stored in enumerate(range(0, entries, _ENTRIES_PER_BOOT)):
        toolbox = VirtualToolbox(boot)
        store = Store(Engine(flash), EraClock(toolbox))
        for at in range(min(_ENTRIES_PER_BOOT, entries - stored)):
            if at == _ENTRIES_PER_BOOT // 2:
                set_clock(store, _START_MS + boot * _ENTRIES_PER_BOOT * 1000)
            store.log("soil").append({"moisture": 300 + at, "volts": 3.25})
            toolbox.advance(1000)
    return flash.image()


@contextlib.contextmanager
def _export(image: bytes, entries: int) -> Iterator[Callable[[], None]]:
    """The command, from a file to a CSV file, after a first run to load its code."""
    with tempfile.TemporaryDirectory() as folder:
        source, table = Path(folder, "journal"), Path(folder, "soil.csv")
        source.write_bytes(image)
        args = cli.build_parser().parse_args(["export", str(source), "-o", str(table)])

        def export() -> None:
            table.unlink(missing_ok=True)
            with contextlib.redirect_stdout(io.StringIO()):
                args.run_command(args)

        export()
        gc.collect()
        yield export
        if (rows := table.read_bytes().count(b"\n") - 1) != entries:
            raise CommandError(f"the export has {rows} of {entries} entries")


def export_time(entries: int, with_peers: bool) -> Figures:
    """The journal grows with the entries, so that no fixed cost hides a growing one."""
    with _export(_journal(entries, entries // _ENTRIES_PER_BLOCK), entries) as export:
        began = time.process_time()
        export()
        return {TIME: (time.process_time() - began) * 1e6 / entries}


def export_memory(entries: int, with_peers: bool) -> Figures:
    """The journal has the same size for few entries as for many."""
    image = _journal(entries, _ENTRIES * LARGER // _ENTRIES_PER_BLOCK)
    with _export(image, entries) as export:
        tracemalloc.start()
        try:
            export()
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        return {MEMORY: (peak - len(image)) / 1024}


ROWS = [
    Row(
        "export",
        "Export a log as CSV",
        CPYTHON,
        export_time,
        _ENTRIES,
        (Limit(TIME, "µs"),),
        rounds=5,
        scales=TIME,
    ),
    Row(
        "export-memory",
        "Export a log as CSV",
        CPYTHON,
        export_memory,
        _ENTRIES,
        (Limit(MEMORY, "KiB"),),
        scales=MEMORY,
    ),
]
