"""The row of `make bench` on the heap that the library holds."""

from pathlib import Path

from dev.bench.places import MICROPYTHON, on_micropython
from dev.bench.row import Figures, Limit, Row
from dev.loopback import free_ports

_WORKLOADS = Path(__file__).with_name("heap_workloads.py")
LAYERS = {
    "actors": ("actors", 33),
    "persistence": ("with persistence and flash", 110),
    "member": ("a cluster member with both", 145),
}
_IDLE = "an idle actor"


def held_bytes(layers: str) -> tuple[int, int]:
    """By a running system, and by its code alone."""
    (port,) = free_ports(1)
    running, code = on_micropython(_WORKLOADS, "held", layers, port, heap_kib=256)
    return running, code


def _measure(size: int, with_code: bool) -> Figures:
    figures = {_IDLE: on_micropython(_WORKLOADS, "idle_actor", size, heap_kib=400)}
    for layers, (name, _) in LAYERS.items() if with_code else ():
        running, code = held_bytes(layers)
        figures |= {name: code / 1024, f"{name}, running": running / 1024}
    return figures


ROWS = [
    Row(
        "heap",
        "Heap held, code loaded from `.mpy`",
        MICROPYTHON,
        _measure,
        100,
        (
            *(Limit(name, "KiB", kib) for name, kib in LAYERS.values()),
            Limit(_IDLE, "bytes", 256),
            *(Limit(f"{name}, running", "KiB") for name, _ in LAYERS.values()),
        ),
        scales=_IDLE,
    )
]
