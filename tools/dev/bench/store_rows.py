"""The rows on counters and logs, on the emulated Pico with a ring that is full."""

import functools
from pathlib import Path

import perdure
from dev.bench import store_pico_app as app
from dev.bench.durable_pico import LITTLEFS
from dev.bench.places import PICO
from dev.bench.row import PERDURE, Figures, Limit, Row, Versus
from dev.bench.used_pico import used_pico
from perdure.flash.regions.region import DEFAULT_BLOCKS
from perdure.testkit import SimulatedFlash
from perdure_tools.errors import CommandError

_APP = Path(app.__file__)
_JSON = "a JSON file with rename"
_USUAL = "the median wake"
_WORST = "the worst wake"
_AFTER_BURST = "the worst first wake after entries without a sleep"
_ENTRIES_TO_WRAP = 9000
_WAKES_TO_WRAP = 4500
_WAKES_COMPARED = 200
# Roughly what a page or an erase costs a Pico, in bytes that it could read and check.
_BYTES_PER_OPERATION = 200


def _full(kind: str) -> SimulatedFlash:
    flash = SimulatedFlash(DEFAULT_BLOCKS)
    store = perdure.open_store(flash)
    for _ in range(_ENTRIES_TO_WRAP):
        if kind == "counter":
            store.counter("value").add(1)
        else:
            store.log("value").append(app.ENTRY)
    return flash


def _require(recovered: object, stored: int) -> None:
    if recovered != stored:
        raise CommandError(f"the Pico found {recovered} of {stored} entries")


def _write(kind: str, size: int, with_peers: bool) -> Figures:
    with used_pico(_APP, "write", kind, size, with_peers) as pico:
        recovered, took_ms = pico.run(bytes(_full(kind).image()))
    _require(recovered, _ENTRIES_TO_WRAP)
    figures = {PERDURE: took_ms["store"] / size}
    if with_peers:
        figures[LITTLEFS] = took_ms["append"] / app.APPENDS
        figures[_JSON] = took_ms["rename"] / app.RENAMES
    return figures


def _read(size: int, with_peers: bool) -> Figures:
    with used_pico(_APP, "read", size) as pico:
        recovered, took_ms = pico.run(bytes(_full("log").image()))
    _require(recovered, size)
    return {"an entry": took_ms["read"] / size}


def _wake_on(flash: SimulatedFlash) -> tuple[int, bytes, int]:
    """Wakes once. Returns the work that it took, the journal before, and its entries."""
    journal = bytes(flash.image())
    before = flash.bytes_read + _BYTES_PER_OPERATION * (flash.programs + flash.erases)
    number = perdure.open_store(flash).log("value").append(app.ENTRY)
    work = (
        flash.bytes_read
        + _BYTES_PER_OPERATION * (flash.programs + flash.erases)
        - before
    )
    return work, journal, number - 1


def _wakes(size: int, with_peers: bool) -> Figures:
    """The wakes are compared in simulation, and the chosen ones are run on the Pico."""
    flash, firsts = _full("log"), []
    for _ in range(_WAKES_COMPARED // 10):
        log = perdure.open_store(flash).log("value")
        for _ in range(100):
            log.append(app.ENTRY)
        firsts.append(_wake_on(flash))
    for _ in range(_WAKES_TO_WRAP):
        perdure.open_store(flash).log("value").append(app.ENTRY)
    wakes = sorted(_wake_on(flash) for _ in range(_WAKES_COMPARED))
    chosen = {_USUAL: wakes[len(wakes) // 2], _WORST: wakes[-1]}
    figures = {}
    with used_pico(_APP, "wake") as pico:
        for name, (_, journal, stored) in (
            chosen | {_AFTER_BURST: max(firsts)}
        ).items():
            recovered, took_ms = pico.run(journal)
            _require(recovered, stored)
            figures[name] = took_ms["wake"]
    return figures


def _write_row(name: str, work: str, kind: str) -> Row:
    checks = Versus(LITTLEFS, 16), Versus(_JSON)
    return Row(name, work, PICO, functools.partial(_write, kind), 500, checks)


ROWS = [
    _write_row("add-pico", "A counter's `add`", "counter"),
    _write_row("append-pico", "A log's `append`", "log"),
    Row(
        "wake-pico",
        "From a wake to a stored entry",
        PICO,
        _wakes,
        size=1,
        checks=tuple(Limit(name, "ms", 600) for name in (_USUAL, _WORST, _AFTER_BURST)),
        scales=None,
    ),
    Row(
        "entries-pico",
        "Reading a log",
        PICO,
        _read,
        size=250,
        checks=(Limit("an entry", "ms"),),
        scales="an entry",
    ),
]
