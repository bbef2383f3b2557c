"""Makes `system.mqtt` from the settings. A board unloads this afterwards."""

from perdure._lazy import load
from perdure.device.settings import SettingsError
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_CA_BYTES = 8192 if MICROPYTHON else 1 << 20


def start(system: "Any", settings: "Any", app_folder: str) -> None:
    own = settings.mqtt
    try:
        __import__("socket")
    except ImportError:
        raise SettingsError('perdure.json has an "mqtt", but this board has no network')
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
    authority = own.ca_file and _certificate(own.ca_file, app_folder)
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
    if settings.wifi:
        from perdure.device.wifi import wifi_address

        system.mqtt._wait_for_link(wifi_address)


def _certificate(name: str, app_folder: str) -> bytes:
    try:
        with open(name if name[0] == "/" else app_folder + name, "rb") as file:
            # MicroPython allocates all that is asked for, so the size comes first.
            if 0 < file.seek(0, 2) <= _MAX_CA_BYTES:
                file.seek(0)
                data: bytes = file.read()
                return data
        why = "is empty, or has over %d bytes" % _MAX_CA_BYTES
    except OSError as error:
        why = "cannot be read (errno %s)" % error.errno
    raise SettingsError('the "mqtt.ca_file" %r %s' % (name, why))
