"""A blocking sleep that a message from an interrupt handler, or a stream, can end."""

import io
import select
import sys

# The toolbox imports this module, so it cannot be asked.
_MICROPYTHON = sys.implementation.name == "micropython"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.toolbox import Streams

# The unix port has no interrupts, and would check a wake-up flag 1,000 times a second.
HAS_INTERRUPTS = _MICROPYTHON and sys.platform not in ("linux", "darwin", "win32")

_STREAM_POLL = 3
_Stream: "Any" = io.IOBase
_select: "Any" = select


class Sleeper(_Stream):  # type: ignore[misc]
    """On a board it is a stream that turns readable when woken, since `time.sleep`
    runs interrupt handlers but then sleeps on."""

    def __init__(
        self, interrupts: bool = HAS_INTERRUPTS, streams: "Streams" = ()
    ) -> None:
        self.streams = streams
        self._woken = False
        self._event: Any = None
        if _MICROPYTHON:
            self._poller = _select.poll()
            if interrupts:
                self._poller.register(self, _select.POLLIN)
            for stream, events in streams:
                self._poller.register(stream, events)
        else:
            from perdure._io.streams import Selector

            # Not a threading.Event, which deadlocks if a signal handler sets it.
            self._event = Selector(streams)

    def sleep(self, ms: int, has_work: "Callable[[], object]") -> None:
        # Work is checked last, so that a wake-up just before the sleep is not lost.
        if _MICROPYTHON:
            self._woken = False
            if not has_work():
                self._poller.ipoll(ms)  # Unlike `poll`, it needs no heap.
        else:
            self._event.clear()
            if not has_work():
                # On Windows a wait cannot be interrupted, so Ctrl-C gets a chance.
                self._event.wait(min(ms, 250 if sys.platform == "win32" else ms) / 1000)

    def wake(self) -> None:
        self._woken = True
        if self._event is not None:
            self._event.set()

    def ioctl(self, request: int, flags: int) -> int:
        if request != _STREAM_POLL:
            return -1
        return flags if self._woken else 0
