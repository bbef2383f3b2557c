"""The rows on durable events, their replay, and the time to boot."""

from functools import partial

from dev.bench import durable_laptop, durable_pico
from dev.bench.durable_laptop import EVENTSOURCING
from dev.bench.durable_pico import BOOT_PER_EVENT, LITTLEFS, RAW, USUAL_BOOT, WORST_BOOT
from dev.bench.places import CPYTHON, PICO
from dev.bench.row import Limit, Row, Versus


def _on_pico(name: str, work: str, call: str, at_least: int) -> Row:
    checks = Versus(LITTLEFS, at_least), Versus(RAW)
    return Row(name, work, PICO, partial(durable_pico.events, call), 250, checks)


def _on_cpython(name: str, work: str, replay: bool) -> Row:
    measure = partial(durable_laptop.compare, replay)
    return Row(name, work, CPYTHON, measure, 500, (Versus(EVENTSOURCING, 1),), rounds=5)


ROWS = [
    _on_pico("persist-pico", "Durable events, one at a time", "persist", 8),
    _on_pico("persist-async-pico", "Durable events, batched", "persist_async", 15),
    _on_cpython("persist", "Durable events, one at a time", replay=False),
    _on_cpython("replay", "Replay", replay=True),
    Row(
        "boot-pico",
        "Boot: a full region, a snapshot and 100 events",
        PICO,
        durable_pico.boot,
        size=100,
        checks=(Limit(USUAL_BOOT, "ms", 1000), Limit(WORST_BOOT, "ms", 1000)),
        scales=BOOT_PER_EVENT,
    ),
]
