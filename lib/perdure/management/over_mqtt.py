"""Management through the app's MQTT broker."""

from perdure.management.listener import Listener
from perdure.management.protocol import IN_SAFE_MODE
from perdure.mqtt import MqttConnected, MqttMessage, topic_level

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def mqtt_topic(level: str, direction: str) -> str:
    """It is below the default `topic_prefix`, which a broker's rules may allow already."""
    return "perdure/" + level + "/manage/" + direction


class MqttListener(Listener):
    def pre_start(self) -> None:
        self.system.event_stream.subscribe(self.ref, MqttConnected)
        # At QoS 1 the broker keeps a knock for a board that sleeps.
        qos = int(self.standing != IN_SAFE_MODE)
        self.client.subscribe(self._topic("in"), self.ref, qos)
        self.tick()

    def receive(self, message: "Any") -> None:
        if isinstance(message, MqttMessage):
            self.take(message.payload)
        elif isinstance(message, MqttConnected):
            self.greet()
        else:
            message()

    def transmit(self, message: bytes) -> None:
        # Half of the client's places stay the app's, however many knock.
        if self.client.free_requests() > 16:
            self.client.publish_once(self._topic("out"), message, False)

    def greet(self) -> None:
        # Retained, so that a laptop knows of the boards that are away.
        topic = self._topic("out")
        self._greeting = self.client.publish_once(topic, self.hello(), True)

    def _topic(self, direction: str) -> str:
        return mqtt_topic(topic_level(self.node_name), direction)
