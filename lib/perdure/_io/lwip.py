"""Keeps a TCP write from blocking on an RP2.

There all sockets share 8,000 bytes and 32 segments, which each write holds until the peer
acknowledges it. Once they run out, a write waits for up to 10 s, even on a non-blocking
socket, and polling does not foretell that. An ESP32's write never waits.
"""

import errno
import io
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Each set of type stubs knows only one interpreter's modules.
_Stream: "Any" = io.IOBase
_time: "Any" = time

# A segment takes 100 bytes beside its data, and a TLS record up to 85.
_OVERHEAD_BYTES = 200
_SEGMENT_BYTES = 700
# At most 12 segments, so that two connections leave room for UDP, ARP and DHCP.
_WINDOW_BYTES = 2400
_PING_AFTER_BYTES = 800

# MicroPython tries a write again every 50 ms, so this allows it one more try.
_TIMEOUT_MS = 80
_WAITED_MS = 40


class SendWindow:
    """Limits the stack's memory that one connection can hold.

    A socket does not tell what has been acknowledged. So pings go between the packets, and
    the answer to one proves that all before it has been.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        # What was queued, and what was sent, since the last ping.
        self._queued = self._sent = 0
        # What the answer to each ping that was sent will confirm.
        self._unconfirmed: list[int] = []

    def needs_ping(self, size: int) -> bool:
        """Note that a packet was queued. True if a ping should follow it."""
        self._queued += _cost(size)
        if self._queued < _PING_AFTER_BYTES:
            return False
        self._queued = 0
        return True

    def admit(self, size: int, is_first: bool, is_ping: bool, must: object) -> bool:
        """Whether a write may be sent now. If so, it is noted as sent.

        Unless it `is_first` in its batch, it shares a segment with the one before.
        """
        sent = self._sent + (_cost(size) if is_first else size)
        unconfirmed = self._unconfirmed
        # With no ping to wait for, even what is larger than the window has to go.
        if unconfirmed and sum(unconfirmed) + sent > _WINDOW_BYTES and not must:
            return False
        if is_ping:
            unconfirmed.append(sent)
        self._sent = 0 if is_ping else sent
        return True

    def confirm(self) -> None:
        del self._unconfirmed[:1]


def _cost(size: int) -> int:
    return size + _OVERHEAD_BYTES * (size // _SEGMENT_BYTES + 1)


class WriteTimeout(_Stream):  # type: ignore[misc]
    """A socket's stream, which closes the socket if a write waits for the stack's memory.

    It covers what no window can: the app's own sockets, and one very large packet. Timers'
    callbacks run while a write waits, and lwIP fails the write once its socket is closed.
    """

    has_waited = _has_expired = False

    def __init__(self) -> None:
        import machine

        timers: Any = machine
        self._timer = timers.Timer(-1)
        self._callback = self._expire  # Bound once, since binding takes heap.

    def around(self, socket: "Any") -> "WriteTimeout":
        self._socket, self.readinto = socket, socket.readinto
        self.read = socket.read
        self._has_expired = False
        return self

    def write(self, data: object, most: int = 1 << 16) -> object:
        began = _time.ticks_ms()
        try:
            self._timer.init(period=_TIMEOUT_MS, callback=self._callback)
            return self._socket.write(data, most)
        finally:
            self._timer.deinit()
            self.has_waited = _time.ticks_diff(_time.ticks_ms(), began) > _WAITED_MS
            if self._has_expired:
                raise OSError(
                    errno.ECONNABORTED, "the network stack has no memory left"
                )

    def ioctl(self, request: int, argument: int) -> int:
        return 0  # TLS passes its `close` on, by when the socket may be another.

    def _expire(self, timer: object) -> None:
        self._has_expired = True
        self._socket.close()
