"""Makes `system.mqtt` from the settings. A board unloads this afterwards."""

from perdure._lazy import load
from perdure.device.settings import SettingsError
from perdure.device.uplink import read_authority, require_network, wait_for_wifi
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def start(system: "Any", settings: "Any", app_folder: str) -> None:
    own = settings.mqtt
    require_network("mqtt")
    try:
        # Not an import statement, for which every app would be sent this layer.
        mqtt = load("perdure", "mqtt", ())
    except AttributeError:
        raise SettingsError(
            'perdure.json has an "mqtt", but this board lacks the code for it. Use '
            "`perdure deploy`, or `mpremote mip install` package-mqtt.json."
        )
    if MICROPYTHON and own.broker.startswith("mqtts") and not own.ca_file:
        raise SettingsError('MicroPython needs an "mqtt.ca_file" to check the broker')
    authority = own.ca_file and read_authority("mqtt", own.ca_file, app_folder)
    try:
        system.mqtt = mqtt.MqttClient(
            system,
            own.broker,
            own.client_id or settings.node_name,
            user=own.user,
            password=own.password,
            tls=authority,
            topic_prefix=own.topic_prefix,
            keep_alive_ms=own.keep_alive_ms,
            max_message_bytes=own.max_message_bytes,
        )
    except ValueError as error:
        reason = str(error).replace("tls=", '"ca_file"')
        raise SettingsError('the "mqtt" of perdure.json cannot be used: ' + reason)
    wait_for_wifi(system.mqtt, settings)
