"""Frames over a serial line, to the one peer at its other end."""

import struct
from binascii import crc32

from perdure._io import READ, WRITE
from perdure.remote.frames import MAX_FRAME
from perdure.remote.transport import RemoteError, Transport
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem

    # Each set of type stubs knows only one interpreter's modules.
    os: Any
    select: Any
else:
    import os
    import select

# A frame, its checksum, and what stuffing adds.
_MAX_STUFFED = MAX_FRAME + 4 + 5
_MAX_UNSENT = 2 * (_MAX_STUFFED + 2)
# What a write can take without waiting, where the size of the buffer is not known.
_CHUNK = 32
# How often a port is read that cannot wake the system.
_POLL_MS = 10
# How often a UART is asked whether it has sent all, while more is waiting.
_DRAIN_MS = 2


def stuff(data: bytes) -> bytes:
    """COBS: the same data without a zero in it, so that a zero can end a frame."""
    stuffed, at = bytearray(), 0
    while at <= len(data):
        zero = data.find(b"\0", at, at + 254)
        run = data[at : at + 254 if zero < 0 else zero]
        stuffed.append(len(run) + 1)
        stuffed.extend(run)
        at += len(run) + (len(run) < 254)
    return bytes(stuffed)


def unstuff(stuffed: bytes) -> bytes:
    """The reverse of `stuff`. Empty if `stuffed` is cut short."""
    data, at = bytearray(), 0
    while at < len(stuffed):
        code = stuffed[at]
        data.extend(stuffed[at + 1 : at + code])
        at += code
        if code != 255 and at < len(stuffed):
            data.append(0)
    return bytes(data) if at == len(stuffed) else b""


class UartTransport(Transport):
    """`uart` is a `machine.UART`, or on a laptop a `serial.Serial` with `timeout=0`.

    It stays the caller's to close. The peer's address is "uart".
    """

    address = "local"

    def __init__(self, uart: "Any", baudrate: int = 115_200) -> None:
        if type(baudrate) is not int or baudrate < 300:
            raise ValueError("baudrate must be 300 or more, not %r" % (baudrate,))
        # A full frame each way, at ten bits a byte.
        self.resend_ms = 200 + 2 * _MAX_STUFFED * 10_000 // baudrate
        self._uart = uart
        self._received = self._unsent = b""
        self._events = 0
        self._is_open = self._is_draining = False

    def open(self, system: "ActorSystem") -> None:
        self.system = system
        self._port: Any = None
        if MICROPYTHON:
            self._port = _BoardPort(self._uart)
        elif getattr(self._uart, "timeout", 0) != 0:
            raise RemoteError("open the serial port with timeout=0, or reads block")
        else:
            self._port = _LaptopPort(self._uart)
        self._is_open = True
        self._watch_port()
        if not self._port.can_be_polled:
            self._wake_regularly()

    def close(self) -> None:
        self._is_open = False
        self._watch_port()

    def resolve(self, address: str) -> str:
        return "uart"

    def send(self, address: str, frame: bytes) -> None:
        # The zero in front separates the frame from any noise before it.
        stuffed = b"\0" + stuff(frame + struct.pack(">I", crc32(frame))) + b"\0"
        if self._is_open and len(self._unsent) + len(stuffed) <= _MAX_UNSENT:
            self._unsent += stuffed
            self._exchange(False)

    def receive(self) -> "tuple[bytes, str] | None":
        # Enough reads for a whole frame, and few enough that endless noise cannot block.
        for _ in range(8):
            self._received = self._received.lstrip(b"\0")
            end = self._received.find(b"\0")
            if end > 0:
                data = unstuff(self._received[:end])
                self._received = self._received[end:]
                frame = data[:-4]
                is_intact = data[-4:] == struct.pack(">I", crc32(frame))
                return frame if is_intact else b"", "uart"
            if len(self._received) > _MAX_STUFFED:
                self._received = b""
                return b"", "uart"  # An empty frame is counted as garbage.
            if not self._is_open or not self._exchange(True):
                break
        if b"\0" in self._received:
            self.system.notify()  # The last read may have ended a frame.
        return None

    def _exchange(self, read: bool) -> bool:
        """Write what fits, and perhaps read what has come. True if something has."""
        data = b""
        try:
            while self._unsent:
                written = self._port.write(self._unsent)
                if not written:
                    break
                self._unsent = self._unsent[written:]
            if read:
                data = self._port.read()
                self._received += data
        except OSError as error:
            # An unplugged port is always ready, and would keep the system awake.
            self._is_open = False
            self.system.toolbox.log("the serial port is lost: %r" % error)
        self._watch_port()
        return bool(data)

    def _watch_port(self) -> None:
        events = READ if self._is_open else 0
        if events and self._unsent:
            if self._port.polls_for_room:
                events |= WRITE
            elif not self._is_draining:
                self.system.scheduler.after(_DRAIN_MS, UartTransport._drain, self)
                self._is_draining = True
        if events != self._events and self._port.can_be_polled:
            self._events = events
            self.system.toolbox._wake_for(self._uart, events)

    def _drain(self) -> None:
        self._is_draining = False
        if self._is_open:
            self._exchange(False)

    def _wake_regularly(self) -> None:
        if self._is_open and not self.system.is_finished:
            self.system.scheduler.after(_POLL_MS, UartTransport._wake_regularly, self)


class _BoardPort:
    """A `machine.UART`, or on the unix port a terminal opened with "r+b".

    A UART's write waits until all of it is in the buffer, and polling does not say that
    it fits: an ESP32 always polls as writable, and an RP2 if there is room for a byte.
    So only an idle UART is written to, and with no more than its buffer takes.
    """

    can_be_polled = True

    def __init__(self, uart: "Any") -> None:
        self._uart = uart
        self._poller = select.poll()
        self._poller.register(uart, READ | WRITE)
        self.polls_for_room = not hasattr(uart, "txdone")
        # Only its text has the buffer's size. An ESP32 keeps its own records in there too.
        _, _, size = repr(uart).partition("txbuf=")
        size = size.split(",")[0]
        self._chunk = max(int(size) // 2 if size.isdigit() else 0, _CHUNK)

    def read(self) -> bytes:
        if hasattr(self._uart, "any"):
            waiting = self._uart.any()
            return waiting and self._uart.read(min(waiting, 256)) or b""
        # A file's read waits for all that was asked of it.
        data = bytearray()
        while len(data) < 256 and self._is_ready(READ):
            byte = self._uart.read(1)
            if not byte:
                raise OSError("it has been closed")
            data.extend(byte)
        return bytes(data)

    def write(self, data: bytes) -> int:
        uart = self._uart
        has_room = self._is_ready(WRITE) if self.polls_for_room else uart.txdone()
        return has_room and uart.write(memoryview(data)[: self._chunk]) or 0

    def _is_ready(self, event: int) -> int:
        ready: int = 0
        for _, events in self._poller.ipoll(0):
            ready = events
        return ready & ~(READ + WRITE - event)  # An error counts too.


class _LaptopPort:
    polls_for_room = True

    def __init__(self, port: "Any") -> None:
        self._port = port
        try:
            self._number = port.fileno()
            os.set_blocking(self._number, False)
            self.can_be_polled = True
        except (OSError, AttributeError):  # As on Windows.
            self.can_be_polled = False

    def read(self) -> bytes:
        return self._port.read(4096) or b""

    def write(self, data: bytes) -> int:
        try:
            if self.can_be_polled:  # pyserial's own write would wait for room.
                return int(os.write(self._number, data))
            return int(self._port.write(data) or 0)
        except BlockingIOError:
            return 0
