"""The topics of a device, and the messages of Home Assistant's MQTT discovery."""

import json

from perdure import __version__
from perdure.homeassistant.record import AWAKE
from perdure.mqtt.topics import topic_field, topic_level

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.homeassistant.entity import Entity
    from perdure.mqtt.client import MqttClient


class Discovery:
    def __init__(self, mqtt: "MqttClient", name: "str | None", prefix: str) -> None:
        self.status_topic = prefix + "/status"
        topic_field(self.status_topic)
        self._prefix = prefix
        self._topic_prefix = mqtt.topic_prefix
        # Home Assistant allows only letters, digits, _ and - in this part of a topic.
        self._id = "perdure_" + topic_level(mqtt.client_id).replace("%", "_")
        self._name = name or mqtt.client_id

    def check_topics(self, entity_id: str) -> None:
        """A long client id or prefix can make them too long."""
        topic_field(self.config_topic(entity_id))
        topic_field(self.state_topic(entity_id, False))

    def topic(self, entity_id: str, last_level: str) -> str:
        return "/".join((self._topic_prefix, entity_id, last_level))

    def state_topic(self, entity_id: str, is_retained: bool) -> str:
        """Each has its own, so that a board that is awake shows nothing retained."""
        return self.topic(entity_id, "last" if is_retained else "state")

    def config_topic(self, entity_id: str) -> str:
        component = entity_id.split("/")[0]
        return "/".join((self._prefix, component, self._unique_id(entity_id), "config"))

    def config(self, entity: "Entity", expiry_s: int) -> str:
        config = self._shared(entity.id)
        if entity.verb:
            config["cmd_t"] = self.topic(entity.id, entity.verb)
        if entity.component != "button":
            config["stat_t"] = self.state_topic(
                entity.id, is_retained(entity, expiry_s)
            )
        # A board that sleeps is "offline" nearly always. Only sensors can expire.
        if expiry_s == AWAKE:
            config["avty_t"] = self._topic_prefix + "/status"
        elif expiry_s > 0 and "sensor" in entity.component:
            config["exp_aft"] = expiry_s
        return json.dumps(config)[:-1] + "," + entity.description[1:]

    def stand_in(self, entity_id: str) -> str:
        """A config that is valid for every kind, of an entity that is to be removed."""
        config = self._shared(entity_id)
        config["stat_t"] = config["cmd_t"] = self.topic(entity_id, "removed")
        config["ops"] = config["evt_typ"] = ["removed"]
        if entity_id.startswith("sensor/"):
            del config["ops"]
        return json.dumps(config)

    def _shared(self, entity_id: str) -> "dict[str, Any]":
        return {
            "uniq_id": self._unique_id(entity_id),
            "dev": {"ids": self._id, "name": self._name},
            "o": {"name": "Perdure", "sw": __version__},
        }

    def _unique_id(self, entity_id: str) -> str:
        return self._id + "_" + entity_id.split("/")[1]


def is_retained(entity: "Entity", expiry_s: int) -> bool:
    """A broker that loses power comes back with old retained messages. So states are
    retained only for a board that sleeps, and cannot answer Home Assistant."""
    return expiry_s != AWAKE and entity.component != "event"
