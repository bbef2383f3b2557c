"""The JSON message that `json_destination` makes of each entry or event."""

import json
import math
from binascii import hexlify

from perdure.mqtt.topics import topic_field

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.mqtt.destination import ToMessage


def json_on(topic: str) -> "ToMessage":
    topic_field(topic)  # A bad topic is refused now, and not at the first event.

    def to_message(event: "Any") -> "tuple[str, str]":
        # Not as a dict, whose order MicroPython does not keep.
        fields = (
            '"sequence_nr": %d' % event.sequence_nr,
            '"time_ms": ' + json.dumps(event.time_ms),
            '"value": ' + json.dumps(_plain(event.payload)),
        )
        return topic, "{" + ", ".join(fields) + "}"

    return to_message


def _plain(value: "Any") -> "Any":
    """Only what JSON has. MicroPython would write the rest as text that is not JSON."""
    kind = type(value)
    if kind is dict:
        return {_key(key): _plain(each) for key, each in value.items()}
    if kind is list or kind is tuple:
        return [_plain(each) for each in value]
    if kind is float:
        return value if math.isfinite(value) else None
    if kind is bytes or kind is bytearray:
        return hexlify(value).decode()
    if value is None or kind in (int, str, bool):
        return value
    raise TypeError("JSON has no %s; use destination, with a function" % kind.__name__)


def _key(key: "Any") -> str:
    key = _plain(key)
    return key if type(key) is str else json.dumps(key)
