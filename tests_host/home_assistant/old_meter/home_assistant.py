"""Publishes the meter's readings, and has Home Assistant find it by MQTT discovery."""

import json

from perdure import Actor
from perdure.mqtt import MqttConnected, topic_level
from perdure.persistence import DROP_OLDEST, Outbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure import ActorSystem
    from perdure.persistence import Forwarded

DISCOVERY_PREFIX = "homeassistant"


def report(system: "ActorSystem", persistence_id: str, leak_litres: int) -> None:
    topic = system.mqtt.topic_prefix + "/reading"
    last: dict[str, object] = {}

    def to_message(event: "Forwarded") -> "tuple[str, str, bool] | None":
        if not isinstance(event.payload, tuple):
            return None  # Stored before a broker was configured, so it has no totals.
        litres, since_pause = event.payload
        last.update(litres=litres, leak=since_pause >= leak_litres)
        return topic, json.dumps(last), True

    broker = system.mqtt.destination(to_message)
    system.spawn(lambda: Announcer(topic, last), "announcer")
    # If an outage fills the journal, counting matters more than the oldest readings.
    system.spawn(lambda: Outbox(persistence_id, broker, "mqtt", when_full=DROP_OLDEST))


class Announcer(Actor):
    """Describes the meter on each connection, and whenever Home Assistant starts."""

    def __init__(self, state_topic: str, last: "dict[str, object]") -> None:
        self.state_topic = state_topic
        self.last = last

    def pre_start(self) -> None:
        self.system.event_stream.subscribe(self.ref, MqttConnected)
        self.system.mqtt.subscribe(DISCOVERY_PREFIX + "/status", self.ref, qos=0)

    def receive(self, message: "Any") -> None:
        if message == "announce" or isinstance(message, MqttConnected):
            self.announce()
        elif message.payload == b"online":
            # A random delay of up to a second, so that devices do not all answer at
            # once.
            delay_ms = 4 * self.system.toolbox.random_bytes(1)[0]
            self.start_timer("announce", "announce", delay_ms)

    def announce(self) -> None:
        self.describe(
            "sensor",
            "litres",
            device_class="water",
            # Not "total_increasing": Home Assistant would take an older reading,
            # repeated after a power cut, for a reset of the meter.
            state_class="total",
            unit_of_measurement="L",
            value_template="{{ value_json.litres }}",
        )
        self.describe(
            "binary_sensor",
            "leak",
            name="Leak",
            device_class="moisture",
            value_template="{{ 'ON' if value_json.leak else 'OFF' }}",
        )
        if self.last:
            # The broker may have lost the retained reading. This is the last one that
            # the outbox sent, so repeating it keeps the readings in order.
            self.system.mqtt.publish(self.state_topic, json.dumps(self.last), True)

    def describe(self, component: str, key: str, **config: object) -> None:
        mqtt = self.system.mqtt
        # Home Assistant allows only letters, digits, _ and - in this part of a topic.
        device_id = "perdure_" + topic_level(mqtt.client_id).replace("%", "_")
        unique_id = device_id + "_" + key
        config.update(
            unique_id=unique_id,
            state_topic=self.state_topic,
            availability_topic=mqtt.topic_prefix + "/status",
            qos=1,
            device={"identifiers": [device_id], "name": mqtt.client_id},
            origin={"name": "Perdure"},
        )
        topic = "%s/%s/%s/config" % (DISCOVERY_PREFIX, component, unique_id)
        mqtt.publish(topic, json.dumps(config), retain=True)
