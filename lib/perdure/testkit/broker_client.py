"""The real MQTT client, with a socket that leads straight to a test's `Broker`."""

import errno

from perdure.mqtt import MqttClient

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.testkit.broker import Broker, Peer


class BrokerClient(MqttClient):
    def __init__(
        self, system: "ActorSystem", broker: "Broker", client_id: str, **options: "Any"
    ) -> None:
        super().__init__(system, "mqtt://127.0.0.1", client_id, **options)
        self.new_socket = lambda *_: _Socket(system, broker)

    def is_ready(self, event: int) -> object:
        return True


class _Socket:
    _peer: "Peer"
    _is_connected = False

    def __init__(self, system: "ActorSystem", broker: "Broker") -> None:
        self._system = system
        self._broker = broker

    def setsockopt(self, *_: object) -> None:
        """It never blocks, and delays nothing."""

    setblocking = setsockopt

    def connect(self, address: object) -> None:
        if not self._broker.is_up:
            raise OSError(errno.ECONNREFUSED, "the broker is stopped")
        self._peer = self._broker.accept(self._system.poll_again)
        self._is_connected = True

    def readinto(self, buffer: "Any") -> "int | None":
        peer = self._peer
        count = min(len(peer.output), len(buffer))
        buffer[:count], peer.output = peer.output[:count], peer.output[count:]
        return count if count or peer.is_closed else None

    def write(self, data: bytes) -> int:
        self._peer.feed(bytes(data))
        return len(data)

    def close(self) -> None:
        if self._is_connected:
            self._peer.close()

    recv_into = readinto
    send = write
