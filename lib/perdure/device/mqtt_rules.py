"""What the settings' "mqtt" may hold. A board unloads this once they are read."""

from perdure.device.settings import SettingsError
from perdure.device.settings_rules import _is_text, _is_whole

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.device.settings_rules import Given


class MqttSettings:
    # It has no methods, which would keep this module in the heap.
    broker: str
    ca_file: "str | None" = None
    client_id: "str | None" = None
    keep_alive_ms = 60_000
    max_message_bytes = 2048
    password: "str | None" = None
    topic_prefix: "str | None" = None
    user: "str | None" = None


def _is_broker(value: "Any") -> bool:
    """With no user or password in it, since those have keys of their own."""
    if not _is_text(value, 270):
        return False
    scheme, _, place = value.partition("://")
    host, colon, port = place.encode().rstrip(b"/").partition(b":")
    if colon and not (port.isdigit() and 0 < int(port.decode()) < 65536):
        return False
    stray = host.lower().strip(b"abcdefghijklmnopqrstuvwxyz0123456789.-_")
    return scheme in ("mqtt", "mqtts") and bool(host) and not stray


_TEXT = lambda value: _is_text(value, 128), "text of 1 to 128 bytes"  # noqa: E731
RULES: "dict[str, tuple[Callable[[Any], bool], str]]" = {
    "mqtt.broker": (
        _is_broker,
        'an address such as "mqtt://192.168.1.5" or "mqtts://host:8883", without a '
        "user or password",
    ),
    "mqtt.ca_file": _TEXT,
    "mqtt.client_id": _TEXT,
    "mqtt.keep_alive_ms": (
        lambda value: _is_whole(value, 1000, 65_535_000),
        "a whole number from 1000 to 65535000, without quotes",
    ),
    "mqtt.max_message_bytes": (
        lambda value: _is_whole(value, 64, 1 << 27),
        "a whole number from 64 to 134217728, without quotes",
    ),
    "mqtt.password": (
        lambda value: _is_text(value, 512),
        "text of 1 to 512 bytes, in double quotes",
    ),
    "mqtt.topic_prefix": (
        lambda value: _is_text(value, 256)
        and not ("+" in value or "#" in value or value[-1] == "/"),
        "text of 1 to 256 bytes, without + or #, or a / at its end",
    ),
    "mqtt.user": _TEXT,
}


def mqtt_settings(given: "Given", to_boot: bool) -> MqttSettings:
    """An object for the keys to be set on, if they fit together."""
    place = given.pop("mqtt")[1]
    lacks = None
    if "mqtt.broker" not in given:
        lacks = 'its "broker"'
    elif "mqtt.password" in given and "mqtt.user" not in given:
        lacks = 'a "user" for its "password"'
    elif "mqtt.ca_file" in given and not given["mqtt.broker"][0].startswith("mqtts"):
        lacks = 'an mqtts:// "broker" for its "ca_file"'
    elif to_boot and "mqtt.client_id" not in given and "node_name" not in given:
        lacks = 'a "client_id", or a "node_name" at the top level, unique to this node'
    if lacks:
        place = given.get("mqtt.broker", (None, place))[1]
        raise SettingsError('%s: "mqtt" lacks %s' % (place, lacks))
    return MqttSettings()
