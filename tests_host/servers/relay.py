"""A relay on loopback between a client and a test's own server, that can lose bytes."""

import socket
import threading
from contextlib import suppress


class Relay:
    """After `lose(text, ...)`, the connection ends at the next request with `text`."""

    def __init__(self, server):
        self._port = server.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = "nats://127.0.0.1:%d" % self._listener.getsockname()[1]
        self._text = self._deaf = None
        self.losses = 0
        # While it is clear, new connections are closed at once.
        self.open = threading.Event()
        self.open.set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def lose(self, text, the_answer, then_close=False):
        """Drops the next request with `text`, or its answer if `the_answer` is true."""
        self._the_answer, self._then_close, self._text = the_answer, then_close, text

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if not self.open.is_set():
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._port))
                for ends in (client, server), (server, client):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError), source:
            while data := source.recv(65536):
                if source is self._deaf:
                    self._count_loss()
                    break
                if self._text and self._text in data:
                    self._text = None
                    if not self._the_answer:
                        self._count_loss()
                        break
                    self._deaf = target
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def _count_loss(self):
        if self._then_close:
            self.open.clear()
        self.losses += 1
