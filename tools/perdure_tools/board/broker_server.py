"""The test kit's MQTT broker on a port of 127.0.0.1, for an app on the virtual board."""

import contextlib
import functools
import selectors
import socket
import threading
import time
from typing import Self

from perdure.testkit.broker import Broker, Message, Peer

_TICK_S = 0.1
_MAX_CONNECTIONS = 64


class BrokerServer(Broker):
    """It serves at `url` inside a `with` block, in real time.

    While it is stopped it keeps its port, and hangs up on whoever connects.
    """

    def __init__(self) -> None:
        super().__init__(lambda: time.monotonic_ns() // 1_000_000)
        self.url = ""
        # Guards the broker, and is notified whenever a client has been served.
        self._served = threading.Condition()
        self._connections: dict[socket.socket, Peer] = {}

    def __enter__(self) -> Self:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}"
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._is_serving = True
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_serving = False
        self._thread.join()
        for each in (*self._connections, self._listener):
            each.close()
        self._selector.close()

    def wait_for(
        self, topic_filter: str, count: int = 1, timeout_s: float = 30
    ) -> list[bytes]:
        """The payloads on those topics, once there are at least `count` in all."""
        with self._served:
            if self._served.wait_for(
                lambda: len(self.messages(topic_filter)) >= count, timeout_s
            ):
                return self.payloads(topic_filter)
            raise TimeoutError(
                f"{topic_filter} did not get {count} messages in {timeout_s} s; "
                f"the latest on any topic were {self.messages()[-10:]}"
            )

    def messages(self, topic_filter: str = "#") -> list[Message]:
        with self._served:
            return super().messages(topic_filter)

    def retained(self, topic: str) -> bytes | None:
        with self._served:
            return super().retained(topic)

    def clients(self) -> list[str]:
        with self._served:
            return super().clients()

    def publish(
        self, topic: str, payload: bytes | str, retain: bool = False, qos: int = 1
    ) -> None:
        with self._served:
            super().publish(topic, payload, retain, qos)

    def stop(self, forget: bool = False) -> None:
        with self._served:
            super().stop(forget)

    def _serve(self) -> None:
        while self._is_serving:
            ready = self._selector.select(_TICK_S)
            with self._served:
                for key, _ in ready:
                    (key.data or self._accept)()
                self.expire()
                for connection, peer in list(self._connections.items()):
                    self._flush(connection)
                    if peer.is_closed:
                        self._selector.unregister(connection)
                        del self._connections[connection]
                        connection.close()
                self._served.notify_all()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except ConnectionError:
            return  # It has gone already.
        if not self.is_up or len(self._connections) == _MAX_CONNECTIONS:
            return connection.close()
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connections[connection] = self.accept(lambda: self._flush(connection))
        read = functools.partial(self._read, connection)
        self._selector.register(connection, selectors.EVENT_READ, read)

    def _read(self, connection: socket.socket) -> None:
        peer = self._connections[connection]
        try:
            data = connection.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            peer.feed(data)
        else:
            peer.close()

    def _flush(self, connection: socket.socket) -> None:
        """What does not fit now goes at the next tick. A read finds any failure."""
        peer = self._connections[connection]
        with contextlib.suppress(OSError):
            if peer.output:
                peer.output = peer.output[connection.send(peer.output) :]
            if peer.is_closed:
                connection.shutdown(socket.SHUT_RDWR)
