import asyncio
import gc
import io
import micropython

from perdure import ActorSystem, Failure
from support.actors import inside, new_system, puppet, tell_all
from support.heap_shortage import Hog


class Interrupt(io.IOBase):
    """A stream that is never ready, and calls `handler` once, while the system sleeps."""

    def __init__(self, handler):
        self._handler = handler

    def ioctl(self, request, flags):
        if request != 3:
            return -1
        if self._handler:
            micropython.schedule(self._handler, None)
            self._handler = None
        return 0


def test_a_thread_safe_flag_ends_the_systems_sleep():
    async def work():
        await flag.wait()
        seen.append("flagged")
        system.shutdown()

    system, flag = ActorSystem(), asyncio.ThreadSafeFlag()
    ref, seen = puppet(system)
    inside(system, ref, lambda actor: actor.run_async(work(), 10_000))
    system.toolbox._wake_for(Interrupt(lambda _: flag.set()), 1)
    system.run_forever()
    assert seen == ["flagged"] and system.toolbox.now_ms() < 10_000


def test_a_system_whose_coroutine_waits_allocates_nothing():
    system = ActorSystem()
    ref, _ = puppet(system)
    inside(system, ref, lambda actor: actor.run_async(asyncio.sleep(4)))
    system.run_for(2)
    gc.collect()
    before = gc.mem_alloc()
    for _ in range(100):
        system.run_slice()
    assert gc.mem_alloc() == before
    assert system.shutdown().done()


def test_an_outcome_that_comes_in_a_full_heap_arrives_after_it():
    async def work():
        await asyncio.sleep_ms(5)
        hog.take(0)
        return "kept"

    system, hog = new_system(), Hog()
    ref, seen = puppet(system)
    inside(system, ref, lambda actor: actor.run_async(work()))
    try:
        system.run_for(50)
    finally:
        hog.give_back()
    system.run_for(1000)
    assert seen == ["kept"]


def test_a_full_heap_at_any_moment_leaves_each_call_exactly_one_outcome():
    async def work(ms):
        try:
            await asyncio.sleep_ms(ms)
            return ms
        finally:
            ends[0] += 1

    def start_both(actor):
        actor.run_async(work(5), tag="ends")
        actor.run_async(work(60_000), 10, tag="times out")

    for jumps in (20, 90, 160):
        system, hog, ends = new_system(), Hog(), [0]
        ref, seen = puppet(system)
        tell_all(system, ref, start_both)
        try:
            hog.take_after(jumps, 0)
            system.run_for(50)
        finally:
            hog.give_back()
        system.run_for(2000)
        outcomes = dict(seen)
        assert len(seen) == 2 and ends == [2], (jumps, seen, ends)
        assert outcomes["ends"] == 5 or type(outcomes["ends"].error) is MemoryError
        assert type(outcomes["times out"]) is Failure
        assert not system.has_pending_work()
