"""The rows of `make bench` on messages between actors, and on spawning them."""

import asyncio
import gc
from collections.abc import Callable
from pathlib import Path

from dev.bench import laptop_workloads
from dev.bench.laptop_peers import Asyncio, Pykka, Thespian
from dev.bench.places import CPYTHON, MICROPYTHON, PICO, on_micropython, on_pico
from dev.bench.row import PERDURE, Figures, Limit, Row, Versus

_PING_PONG = Path(__file__).with_name("ping_pong_workloads.py")
_IDLE_ACTOR = Path(__file__).with_name("idle_actor_workloads.py")
_NO_GARBAGE = Limit("allocated for a message", "bytes", 0)

Work = Callable[[int], float]


def _in_turn(own: Work, peers: dict[str, Work]) -> Callable[[int, bool], Figures]:
    def measure(size: int, with_peers: bool) -> Figures:
        figures = {}
        for name, work in ({PERDURE: own} | (peers if with_peers else {})).items():
            # A timed run neither collects earlier garbage nor scans older objects.
            gc.collect()
            gc.freeze()
            try:
                figures[name] = work(size)
            finally:
                gc.unfreeze()
        return figures

    return measure


def _on_cpython(name: str, work: str, function: str, size: int) -> Row:
    libraries = {"asyncio": Asyncio(), "Pykka": Pykka(), "Thespian": Thespian()}
    peers = {peer: getattr(library, function) for peer, library in libraries.items()}
    measure = _in_turn(getattr(laptop_workloads, function), peers)
    checks = tuple(Versus(peer, 1) for peer in peers)
    return Row(name, work, CPYTHON, measure, size, checks, rounds=11)


ROWS = [
    Row(
        "ping-pong",
        "Ping-pong",
        MICROPYTHON,
        lambda trips, peers: on_micropython(_PING_PONG, "compare", trips, peers),
        size=5000,
        checks=(
            Versus("asyncio", 8),
            Versus("asyncio, with gc.threshold"),
            Versus("asyncio, on a clean heap"),
            Versus("the same, inlined by hand"),
            Versus("the bare loop", 0.2),
            _NO_GARBAGE,
        ),
        rounds=15,
    ),
    Row(
        "ping-pong-pico",
        "Ping-pong",
        PICO,
        lambda trips, peers: on_pico(_PING_PONG, "compare", trips, peers),
        size=400,
        checks=(
            Versus("asyncio"),
            Versus("asyncio, with gc.threshold"),
            Versus("asyncio, on a clean heap", 2.5),
            Versus("the same, inlined by hand"),
            Versus("the bare loop"),
            _NO_GARBAGE,
        ),
    ),
    _on_cpython("ping-pong-cpython", "Ping-pong", "ping_pong", 5000),
    _on_cpython("ask", "Ask", "ask", 3000),
    Row(
        "awaited-ask",
        "Ask, awaited in an asyncio task",
        CPYTHON,
        _in_turn(
            lambda requests: asyncio.run(laptop_workloads.awaited_ask(requests)),
            {
                "asyncio": Asyncio().ask,
                "asyncio with a timeout": lambda requests: Asyncio().ask(requests, 5),
            },
        ),
        size=1000,
        checks=(Versus("asyncio"), Versus("asyncio with a timeout")),
        rounds=11,
    ),
    _on_cpython("ring", "A ring of 1,000", "ring", 10_000),
    _on_cpython("spawn", "Spawning", "spawn", 1000),
    Row(
        "idle-actor",
        "An idle actor",
        MICROPYTHON,
        lambda count, _: on_micropython(_IDLE_ACTOR, "measure", count, heap_kib=400),
        size=100,
        checks=(Limit("heap held", "bytes", 256),),
        scales="heap held",
    ),
]
