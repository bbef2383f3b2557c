"""Lets asyncio await a future, and lets the system sleep as an asyncio task."""

import asyncio

from perdure._io import MICROPYTHON, READ, WRITE
from perdure._io.sleep import HAS_INTERRUPTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Awaitable, Callable

    from perdure._io.sleep import Streams
    from perdure.future import Future

# Windows' own event loop cannot watch a socket, so there it is checked this often.
_WINDOWS_POLL_MS = 10

_asyncio: "Any" = asyncio


async def outcome_of(future: "Future[Any]") -> "Any":
    while True:
        value = future.poll()
        if future.done():
            return value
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


async def let_others_run() -> None:
    await asyncio.sleep(0)


def pause(ms: int) -> "Awaitable[None]":
    """An asyncio sleep, which on MicroPython needs no heap."""
    waiting: Awaitable[None] = (
        _asyncio.sleep_ms(ms) if MICROPYTHON else _asyncio.sleep(ms / 1000)
    )
    return waiting


class AsyncSleeper:
    """One sleep of the system's task."""

    def __init__(
        self, interrupts: bool = HAS_INTERRUPTS, streams: "Streams" = ()
    ) -> None:
        self._streams = streams
        self._flag = _asyncio.ThreadSafeFlag() if interrupts else _asyncio.Event()
        self._loop: Any = None if MICROPYTHON else _asyncio.get_running_loop()

    async def sleep(self, ms: int, has_work: "Callable[[], object]") -> None:
        if has_work():
            return
        undo: list[Callable[[], object]] = []
        try:
            for stream, events in self._streams:
                for event in (READ, WRITE):
                    if events & event and not self._watch(stream, event, undo):
                        ms = min(ms, _WINDOWS_POLL_MS)
            # Not `wait_for`: if that runs out of heap, it cancels the task that waits.
            if MICROPYTHON:
                timer = _asyncio.create_task(self._wake_after(ms))
            else:
                timer = self._loop.call_later(ms / 1000, self._flag.set)
            try:
                await self._flag.wait()
            finally:
                timer.cancel()
        finally:
            for step in undo:
                step()

    def _watch(
        self, stream: "Any", event: int, undo: "list[Callable[[], object]]"
    ) -> bool:
        """Have asyncio wake this sleep for `stream`. False if its loop cannot."""
        if MICROPYTHON:
            undo.append(_asyncio.create_task(self._wake_on(stream, event)).cancel)
            return True
        loop, number = self._loop, stream.fileno()
        add = loop.add_reader if event == READ else loop.add_writer
        remove = loop.remove_reader if event == READ else loop.remove_writer
        try:
            add(number, self._flag.set)
        except NotImplementedError:
            return False
        undo.append(lambda: remove(number))
        return True

    def _wake_on(self, stream: object, event: int) -> "Any":
        # MicroPython's asyncio waits for a stream only through this queue, as its own
        # streams do, and takes a generator for a coroutine.
        queue = _asyncio.core._io_queue
        yield (queue.queue_read if event == READ else queue.queue_write)(stream)
        self._flag.set()

    async def _wake_after(self, ms: int) -> None:
        try:
            await _asyncio.sleep_ms(ms)
        except MemoryError:
            pass  # In a full heap, cancellation arrives as a MemoryError.
        self._flag.set()

    def wake(self) -> None:
        if MICROPYTHON:
            self._flag.set()
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._flag.set)
