"""The board's end of its serial port: a pseudo-terminal, or else a loopback socket."""

import os
import select
import socket
import sys
import threading
from abc import ABC, abstractmethod

_POLL_S = 0.05
_STALL_S = 2.0


class SerialPort(ABC):
    """Like a board's USB port, it waits for a slow reader but not for an absent one."""

    name: str

    def __init__(self) -> None:
        self._stalled = False

    @abstractmethod
    def read(self) -> bytes:
        """What has arrived, or nothing after a short wait."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _write_some(self, data: bytes, timeout_s: float) -> int: ...

    def expect_reader(self) -> None:
        """Call it on input, which proves that a reader is there. A buffered write does
        not."""
        self._stalled = False

    def write(self, data: bytes) -> None:
        while data:
            written = self._write_some(data, 0 if self._stalled else _STALL_S)
            if not written:
                self._stalled = True
                return
            data = data[written:]


class PseudoTerminal(SerialPort):
    def __init__(self) -> None:
        assert sys.platform != "win32"
        import tty

        super().__init__()
        # Holding the user's end open keeps the port alive between two mpremotes.
        self._ours, self._theirs = os.openpty()
        tty.setraw(self._theirs)
        os.set_blocking(self._ours, False)
        self.name = os.ttyname(self._theirs)

    def read(self) -> bytes:
        try:
            if select.select([self._ours], [], [], _POLL_S)[0]:
                return os.read(self._ours, 4096)
        except BlockingIOError:
            pass  # the user's end was flushed meanwhile
        return b""

    def _write_some(self, data: bytes, timeout_s: float) -> int:
        # A nearly full port still takes a short line, but only after the whole wait.
        if not select.select([], [self._ours], [], timeout_s)[1]:
            return 0
        try:
            return os.write(self._ours, data)
        except BlockingIOError:
            return 0

    def close(self) -> None:
        os.close(self._ours)
        os.close(self._theirs)


class LoopbackSocket(SerialPort):
    """Serves one client at a time; the next waits until that one has gone."""

    def __init__(self) -> None:
        super().__init__()
        self._server = socket.create_server(("127.0.0.1", 0))
        self._client: socket.socket | None = None
        self._client_lock = threading.Lock()
        self.name = f"socket://127.0.0.1:{self._server.getsockname()[1]}"

    def read(self) -> bytes:
        if not select.select([self._client or self._server], [], [], _POLL_S)[0]:
            return b""
        try:
            if self._client is None:
                client = self._server.accept()[0]
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                client.setblocking(False)
                self._client = client
                return b""
            if data := self._client.recv(4096):
                return data
        except ConnectionError:
            pass
        self._hang_up()
        return b""

    def _write_some(self, data: bytes, timeout_s: float) -> int:
        with self._client_lock:
            if self._client is None:
                return len(data)
            select.select([], [self._client], [], timeout_s)
            try:
                return self._client.send(data)
            except OSError:
                return 0

    def _hang_up(self) -> None:
        with self._client_lock:
            if self._client is not None:
                self._client.close()
                self._client = None

    def close(self) -> None:
        self._hang_up()
        self._server.close()
