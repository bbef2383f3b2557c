"""A UDP socket that never blocks, and whose datagrams end the system's sleep."""

from perdure._io import MICROPYTHON, READ
from perdure._io.address import from_native as from_native
from perdure._io.address import to_native as to_native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # Each set of type stubs knows only one interpreter's modules.
    select: Any
    socket: Any
else:
    import select
    import socket


class DatagramSocket:
    """Addresses are as `to_native` gives them. It binds to `address`, if there is one."""

    def __init__(self, system: "Any", address: object = None) -> None:
        self._toolbox = system.toolbox
        self._address = address
        sock = self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            sock.setblocking(False)
            if address:
                sock.bind(address)
            if MICROPYTHON:
                self._poller = select.poll()
                self._poller.register(sock, READ)
            self._toolbox._wake_for(sock, READ)
        except BaseException:
            sock.close()  # A Pico W has only five.
            raise

    def close(self) -> None:
        self._toolbox._wake_for(self.socket, 0)
        self.socket.close()

    def send(self, data: bytes, address: object) -> None:
        """Raises `OSError` if there is no route, or the stack has no memory."""
        self.socket.sendto(data, address)

    def receive(self, size: int) -> "tuple[bytes, Any] | None":
        """The next datagram, cut to `size`, and its source. None if none is waiting."""
        if MICROPYTHON:
            # Polled first, since a read that finds nothing still takes `size` of heap.
            for _ in self._poller.ipoll(0):
                break
            else:
                return None
        try:
            received: tuple[bytes, Any] = self.socket.recvfrom(size)
            if received[0]:
                return received
            # An ESP32 takes an empty datagram for the end, and never reads again.
            # Binding clears that. Other systems refuse to bind twice.
            self.socket.bind(self._address or to_native("0.0.0.0", 0))
        except OSError:
            pass
        return None
