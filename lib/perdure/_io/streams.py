"""Sleeps that a socket or a serial port can end, on CPython and under asyncio."""

import select
import sys

from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Awaitable, Callable

    from perdure.toolbox import Streams

_READ, _WRITE = 1, 4
# Windows' own event loop cannot watch a socket, so there it is checked this often.
_BLIND_MS = 10
_select: "Any" = select


class Selector:
    """Like CPython's `threading.Event`, but its `wait` ends for a stream too."""

    def __init__(self, streams: "Streams") -> None:
        self._bell, self._button = __import__("socket").socketpair()
        self._bell.setblocking(False)
        self._button.setblocking(False)
        self._streams = streams + ((self._bell, _READ),)

    def set(self) -> None:
        try:
            self._button.send(b"!")
        except OSError:
            pass  # It is full, and so rings already.

    def clear(self) -> None:
        """Nothing: an old ring costs one short sleep, and `wait` silences it."""

    def wait(self, seconds: float) -> None:
        if sys.platform in ("win32", "darwin"):  # macOS cannot poll a serial port.
            readers = [stream for stream, events in self._streams if events & _READ]
            writers = [stream for stream, events in self._streams if events & _WRITE]
            rang = self._bell in _select.select(readers, writers, writers, seconds)[0]
        else:  # Unlike select, it takes any number of open files.
            poller = _select.poll()
            for stream, events in self._streams:
                poller.register(stream, events)
            rang = self._bell.fileno() in dict(poller.poll(seconds * 1000))
        if rang:
            self._bell.recv(4096)

    def __del__(self) -> None:
        self._bell.close()
        self._button.close()


async def sleep_beside(
    sleeper: "Any", ms: int, has_work: "Callable[[], object]", streams: "Streams"
) -> None:
    """`sleeper.sleep`, while asyncio watches the streams."""
    asyncio: Any = __import__("asyncio")
    undo: list[tuple[Any, ...]] = []
    try:
        for stream, events in streams:
            for event in (_READ, _WRITE):
                if not events & event:
                    continue
                if MICROPYTHON:
                    task = asyncio.create_task(_watch(asyncio, stream, event, sleeper))
                    undo.append((task.cancel,))
                    continue
                loop, number = sleeper._loop, stream.fileno()
                role = "reader" if event == _READ else "writer"
                try:
                    getattr(loop, "add_" + role)(number, sleeper._flag.set)
                    undo.append((getattr(loop, "remove_" + role), number))
                except NotImplementedError:
                    ms = min(ms, _BLIND_MS)
        sleep: Awaitable[None] = sleeper.sleep(ms, has_work)
        await sleep
    finally:
        for call in undo:
            call[0](*call[1:])


def _watch(asyncio: "Any", stream: object, event: int, sleeper: "Any") -> "Any":
    # MicroPython's asyncio waits for a stream only through this queue, as its own
    # streams do, and takes a generator for a coroutine.
    queue = asyncio.core._io_queue
    yield (queue.queue_read if event == _READ else queue.queue_write)(stream)
    sleeper.wake()
