"""Where Perdure meets asyncio, on both interpreters. Loaded only if they meet."""

import asyncio

from perdure._io.sleep import HAS_INTERRUPTS
from perdure._io.streams import sleep_beside
from perdure.future import PENDING
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Awaitable, Callable

    from perdure.future import Future
    from perdure.toolbox import Toolbox

_asyncio: "Any" = asyncio


async def outcome_of(future: "Future[Any]") -> "Any":
    while future.poll() is PENDING:
        event = asyncio.Event()
        listener = event.set
        listeners = future.listen(listener)
        if listeners is None:
            await asyncio.sleep(0.001)
            continue
        try:
            await event.wait()
        finally:
            if listener in listeners:  # This task was cancelled.
                listeners.remove(listener)
    return future.poll()


async def let_others_run() -> None:
    await asyncio.sleep(0)


def pause(ms: int) -> "Awaitable[None]":
    """On MicroPython this needs no heap."""
    waiting: Awaitable[None] = (
        _asyncio.sleep_ms(ms) if MICROPYTHON else _asyncio.sleep(ms / 1000)
    )
    return waiting


def begin_sleep(
    toolbox: "Toolbox", ms: int, has_work: "Callable[[], object]"
) -> "Awaitable[None]":
    sleeper = toolbox._sleeper = AsyncSleeper()
    if toolbox._streams:
        return sleep_beside(sleeper, ms, has_work, toolbox._streams)
    return sleeper.sleep(ms, has_work)


class AsyncSleeper:
    """One sleep of the system's task."""

    def __init__(self, interrupts: bool = HAS_INTERRUPTS) -> None:
        self._flag = _asyncio.ThreadSafeFlag() if interrupts else _asyncio.Event()
        self._loop: Any = None if MICROPYTHON else _asyncio.get_running_loop()

    async def sleep(self, ms: int, has_work: "Callable[[], object]") -> None:
        if has_work():
            return
        # Not `wait_for`: if that runs out of heap, it cancels the task that waits.
        if MICROPYTHON:
            timer = _asyncio.create_task(self._wake_after(ms))
        else:
            timer = self._loop.call_later(ms / 1000, self._flag.set)
        try:
            await self._flag.wait()
        finally:
            timer.cancel()

    async def _wake_after(self, ms: int) -> None:
        try:
            await _asyncio.sleep_ms(ms)
        except MemoryError:
            pass  # That is how being cancelled looks in a full heap.
        self._flag.set()

    def wake(self) -> None:
        if MICROPYTHON:
            self._flag.set()
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._flag.set)
