"""A bridge to an MQTT 3.1.1 broker; see docs/mqtt.md."""

# First, since imports that nest deeply overflow a board's stack.
import perdure._io.link  # noqa: F401
from perdure.mqtt.client import MqttClient as MqttClient
from perdure.mqtt.session import MqttConnected as MqttConnected
from perdure.mqtt.session import MqttDisconnected as MqttDisconnected
from perdure.mqtt.session import MqttError as MqttError
from perdure.mqtt.session import MqttMessage as MqttMessage
from perdure.mqtt.session import MqttRefused as MqttRefused
from perdure.mqtt.topics import topic_level as topic_level
