"""As in a hard interrupt, the heap is locked while a counter or queue is used."""

import asyncio
import micropython
import time

from perdure import Actor, ActorSystem, Toolbox
from perdure._io.asyncio_bridge import AsyncSleeper
from perdure._io.sleep import Sleeper
from perdure.device import InterruptCounter, InterruptOverflow, InterruptQueue

LONG_SLEEP_MS = 20_000


def start(toolbox, last):
    class Listener(Actor):
        def receive(self, message):
            heard.append(getattr(message, "lost", message))
            if isinstance(message, last):
                self.system.shutdown()

    heard, system = [], ActorSystem(toolbox)
    toolbox.log = lambda text, error=None: None
    ref = system.spawn(Listener)
    counter, queue = InterruptCounter(ref), InterruptQueue(ref, 2)

    def interrupt():
        micropython.heap_lock()
        try:
            counter.increment()
            counter.increment(queue)
            queue.post("a")
            queue.post(7)
            queue.post("too many")
        finally:
            micropython.heap_unlock()

    return system, interrupt, heard


class InterruptedToolbox(Toolbox):
    """Sleeps as a board does, and is interrupted after its last look for work."""

    interrupt = None

    def _late(self, has_work):
        def look_then_interrupt():
            found, interrupt, self.interrupt = has_work(), self.interrupt, None
            if interrupt:
                interrupt()
            return found

        return look_then_interrupt

    def sleep(self, ms, has_work):
        self._sleeper = Sleeper(interrupts=True)
        self._sleeper.sleep(LONG_SLEEP_MS, self._late(has_work))

    def sleep_async(self, ms, has_work):
        self._sleeper = AsyncSleeper(interrupts=True)
        return self._sleeper.sleep(LONG_SLEEP_MS, self._late(has_work))


def test_an_interrupt_ends_both_the_blocking_and_the_asyncio_sleep():
    for run in ActorSystem.run_forever, lambda system: asyncio.run(system.run()):
        toolbox, started = InterruptedToolbox(), time.ticks_ms()
        system, toolbox.interrupt, heard = start(toolbox, InterruptOverflow)
        run(system)
        assert heard == [2, "a", 7, 1]
        assert time.ticks_diff(time.ticks_ms(), started) < LONG_SLEEP_MS


def test_an_interrupt_just_before_a_sleep_prevents_it():
    system, interrupt, heard = start(Toolbox(), ())
    system.run_until_idle()
    interrupt()
    assert system.has_work()
    system.run_until_idle()
    assert heard == [2, "a", 7, 1] and not system.has_work()


def test_the_wrap_of_a_count_allocates_nothing():
    system = ActorSystem()
    counter = InterruptCounter(system.spawn(Actor))
    counter._put = counter._taken = (1 << 29) - 2
    micropython.heap_lock()
    try:
        for _ in range(4):
            counter.increment()
    finally:
        micropython.heap_unlock()
    assert counter._take() == 4
