"""Ping-pong by actors, by asyncio and by a bare loop, for MicroPython.

Each gives the microseconds that a round trip takes.
"""

import asyncio
import gc
import time
from collections import deque

from perdure import Actor, ActorSystem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# CPython's stubs lack MicroPython's additions.
_gc: "Any" = gc
_time: "Any" = time

# So few that asyncio's garbage has not yet slowed the allocator.
_BURST = 25
# asyncio is quickest with a `gc.threshold` of 4 to 32 KiB.
_THRESHOLD = 8192


def _us_since(began: int) -> int:
    took: int = _time.ticks_diff(_time.ticks_us(), began)
    return took


class Player(Actor):
    last: "int | None" = None

    def receive(self, left: int) -> None:
        if left:
            self.reply(left - 1)
        else:
            Player.last = left


def with_actors(trips: int) -> "tuple[float, float]":
    """Also gives the bytes allocated for each message."""
    system = ActorSystem()
    ping, pong = system.spawn(Player), system.spawn(Player)

    def play(trips: int) -> None:
        Player.last = None
        ping.tell(2 * trips, pong)
        system.run_until_idle()
        assert Player.last == 0

    play(1)
    gc.collect()
    before = _gc.mem_alloc()
    play(_BURST)
    allocated = _gc.mem_alloc() - before
    began = _time.ticks_us()
    play(trips)
    return _us_since(began) / trips, allocated / (2 * _BURST)


class Queue:
    """MicroPython's asyncio has none, so this is a minimal one."""

    def __init__(self) -> None:
        self.items: "deque[int]" = deque((), 16)
        self.filled = asyncio.Event()

    def put(self, item: int) -> None:
        self.items.append(item)
        self.filled.set()

    async def get(self) -> int:
        while not self.items:
            self.filled.clear()
            await self.filled.wait()
        return self.items.popleft()


async def _play(inbox: Queue, outbox: Queue, trips: int) -> None:
    for _ in range(trips):
        outbox.put(await inbox.get() + 1)


async def _play_inline(inbox: Queue, outbox: Queue, trips: int) -> None:
    """`Queue.get` is inlined, which saves a call and a coroutine for each message."""
    items, filled = inbox.items, inbox.filled
    for _ in range(trips):
        while not items:
            filled.clear()
            await filled.wait()
        outbox.put(items.popleft() + 1)


async def _match(play: "Any", trips: int) -> float:
    ping, pong = Queue(), Queue()
    gc.collect()
    other = asyncio.create_task(play(pong, ping, trips))
    await asyncio.sleep(0)
    began = _time.ticks_us()
    pong.put(0)
    await play(ping, pong, trips)
    took = _us_since(began)
    await other
    assert pong.items.popleft() == 2 * trips
    return took / trips


def with_asyncio(trips: int) -> float:
    return asyncio.run(_match(_play, trips))


def with_asyncio_collecting_early(trips: int) -> float:
    _gc.threshold(_THRESHOLD)
    try:
        return with_asyncio(trips)
    finally:
        _gc.threshold(-1)


def with_asyncio_on_a_clean_heap(play: "Any", bursts: int) -> float:
    costs = [asyncio.run(_match(play, _BURST)) for _ in range(bursts)]
    return sorted(costs)[bursts // 2]


class Bare:
    """The least possible work: a queue and a method call, with no sender or supervision."""

    other: "Bare"

    def __init__(self, queue: "deque[Any]") -> None:
        self.queue = queue

    def receive(self, left: int) -> None:
        if left:
            self.queue.append(self.other)
            self.queue.append(left - 1)


def with_a_bare_loop(trips: int) -> float:
    queue: "deque[Any]" = deque((), 16)
    ping, pong = Bare(queue), Bare(queue)
    ping.other, pong.other = pong, ping
    began = _time.ticks_us()
    ping.receive(2 * trips)
    while queue:
        queue.popleft().receive(queue.popleft())
    return _us_since(began) / trips


def compare(trips: int, with_peers: bool) -> "dict[str, float]":
    cost, allocated = with_actors(trips)
    figures = {"Perdure": cost, "allocated for a message": allocated}
    if with_peers:
        figures["the bare loop"] = with_a_bare_loop(trips)
        figures["asyncio"] = with_asyncio(trips)
        figures["asyncio, with gc.threshold"] = with_asyncio_collecting_early(trips)
        bursts = 1 + trips // 200
        figures["asyncio, on a clean heap"] = with_asyncio_on_a_clean_heap(
            _play, bursts
        )
        figures["the same, inlined by hand"] = with_asyncio_on_a_clean_heap(
            _play_inline, bursts
        )
    return figures
