"""A blocking sleep that a message from an interrupt handler, or a stream, can end."""

import io
import select
import sys

from perdure._io import MICROPYTHON, READ, WRITE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    # Each stream that ends a sleep, and whether on READ, WRITE or both.
    Streams = tuple[tuple[Any, int], ...]

# The unix port has no interrupts, and would check a wake-up flag 1,000 times a second.
HAS_INTERRUPTS = MICROPYTHON and sys.platform not in ("linux", "darwin", "win32")

_STREAM_POLL = 3
# On Windows a wait cannot be interrupted, so it ends this often to let Ctrl-C in.
_LONGEST_WINDOWS_WAIT_MS = 250

# Each set of type stubs knows only one interpreter's modules.
_Stream: "Any" = io.IOBase
_select: "Any" = select


class Sleeper(_Stream):  # type: ignore[misc]
    """The sleeper for MicroPython.

    On a board it is itself a pollable stream, which `wake` makes readable. `time.sleep`
    would not do: it runs an interrupt's handler, and then goes on sleeping.
    """

    def __init__(
        self, interrupts: bool = HAS_INTERRUPTS, streams: "Streams" = ()
    ) -> None:
        self.streams = streams
        self._woken = False
        self._poller = _select.poll()
        if interrupts:
            self._poller.register(self, READ)
        for stream, events in streams:
            self._poller.register(stream, events)

    def sleep(self, ms: int, has_work: "Callable[[], object]") -> None:
        self._woken = False
        # Checked last, so that a wake-up just before the sleep is not lost.
        if not has_work():
            self._poller.ipoll(ms)  # Unlike `poll`, it needs no heap.

    def wake(self) -> None:
        self._woken = True

    def ioctl(self, request: int, flags: int) -> int:
        if request != _STREAM_POLL:
            return -1
        return flags if self._woken else 0


class SocketSleeper:
    """The sleeper for CPython, which `wake` ends by writing to a socket pair.

    A `threading.Event` cannot watch streams, and deadlocks if a signal handler sets it.
    """

    def __init__(self, streams: "Streams" = ()) -> None:
        import socket

        sockets: Any = socket
        self.streams = streams
        self._receiver, self._sender = sockets.socketpair()
        self._receiver.setblocking(False)
        self._sender.setblocking(False)

    def sleep(self, ms: int, has_work: "Callable[[], object]") -> None:
        if has_work():
            return
        streams = self.streams + ((self._receiver, READ),)
        if sys.platform == "win32":
            ms = min(ms, _LONGEST_WINDOWS_WAIT_MS)
        if sys.platform in ("win32", "darwin"):  # macOS cannot poll a serial port.
            readers = [stream for stream, events in streams if events & READ]
            writers = [stream for stream, events in streams if events & WRITE]
            readable, _, _ = _select.select(readers, writers, writers, ms / 1000)
            is_woken = self._receiver in readable
        else:  # Unlike select, poll takes any number of open files.
            poller = _select.poll()
            for stream, events in streams:
                poller.register(stream, events)
            is_woken = self._receiver.fileno() in dict(poller.poll(ms))
        if is_woken:
            self._receiver.recv(4096)

    def wake(self) -> None:
        try:
            self._sender.send(b"!")
        except OSError:
            pass  # The socket's buffer is full, so the sleep ends anyway.

    def __del__(self) -> None:
        self._receiver.close()
        self._sender.close()
