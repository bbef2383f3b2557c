"""What the settings' "cluster" may hold. A board unloads this once they are read."""

from perdure.device.settings import SECRETS_FILE_NAME, SettingsError
from perdure.device.settings_rules import _is_text, _is_whole

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.device.settings_rules import Given

    Rule = tuple[Callable[[Any], bool], str]

_FOR_UDP = "host", "port", "seeds"
_FOR_UART = "baudrate", "rx", "tx"
_FOR_GOSSIP = (
    _FOR_UDP + _FOR_UART + ("uart", "gossip_interval_ms", "heartbeat_expiry_ms")
)


def is_key(value: "Any") -> bool:
    return _is_text(value, 256) and len(value.encode()) >= 16


def is_seed(value: "Any") -> bool:
    if not _is_text(value, 260):
        return False
    host, _, port = value.partition(":")
    if not _is_host(host) or not port or port.encode().strip(b"0123456789"):
        return False
    return 0 < int(port) < 65536


def _is_host(value: "Any") -> bool:
    if not _is_text(value, 253):
        return False
    if not value.encode().strip(b"0123456789."):
        parts = value.split(".")
        return len(parts) == 4 and all(part and int(part) < 256 for part in parts)
    return not value.lower().encode().strip(b"abcdefghijklmnopqrstuvwxyz0123456789.-_")


def _whole(least: int, most: int) -> "Rule":
    return (
        lambda value: _is_whole(value, least, most),
        "a whole number from %d to %d, without quotes" % (least, most),
    )


_KEY = is_key, "text of 16 to 256 bytes"
RULES: "dict[str, Rule]" = {
    "cluster.baudrate": _whole(300, 5_000_000),
    "cluster.client": (lambda value: type(value) is bool, "true or false"),
    "cluster.gossip_interval_ms": _whole(50, 60_000),
    "cluster.heartbeat_expiry_ms": _whole(150, 3_600_000),
    "cluster.host": (_is_host, 'an address of this machine, such as "127.0.0.1"'),
    "cluster.idle_timeout_ms": _whole(1, 1_000_000_000),
    "cluster.key": _KEY,
    "cluster.max_activations": _whole(1, 1_000_000),
    "cluster.name": (lambda value: _is_text(value, 64), "text of 1 to 64 bytes"),
    "cluster.port": _whole(1, 65535),
    "cluster.rx": _whole(0, 255),
    "cluster.second_key": _KEY,
    "cluster.seeds": (
        lambda value: type(value) is list
        and len(value) <= 16
        and all(map(is_seed, value)),
        'a list of up to 16 addresses, such as ["192.168.1.20:4001"]',
    ),
    "cluster.tx": _whole(0, 255),
    "cluster.uart": (
        lambda value: _is_whole(value, 0, 255) or _is_text(value, 255),
        'a UART\'s number, or on a laptop a port such as "/dev/ttyUSB0"',
    ),
}


def check_together(public: "Given", secrets: "Given", to_boot: bool) -> None:
    given = dict(public, **secrets)
    own = {name[8:]: given[name][0] for name in given if name.startswith("cluster.")}

    def refuse(key: str, reason: str) -> None:
        name = "cluster." + key if key in own else "cluster"
        place = public.get(name, given[name])[1]
        raise SettingsError('%s: "cluster.%s" %s' % (place, key, reason))

    if "name" not in own:
        refuse("name", "is missing")
    for key in "key", "second_key":
        if "cluster." + key in public:
            refuse(key, "belongs in %s, to keep it out of git" % SECRETS_FILE_NAME)
    for key in _FOR_GOSSIP if "nats" in given else ():
        if key in own:
            refuse(key, 'has no use with "nats"')
    for key in _FOR_UDP if "uart" in own else _FOR_UART:
        if key in own:
            refuse(
                key, 'has no use %s "uart"' % ("with" if "uart" in own else "without")
            )
    interval_ms = own.get("gossip_interval_ms", 1000)
    if own.get("heartbeat_expiry_ms", 10_000) < 3 * interval_ms:
        refuse(
            "heartbeat_expiry_ms",
            "must be %d or more: three rounds" % (3 * interval_ms),
        )
    if not to_boot:
        return
    if "key" not in own:
        refuse(
            "key",
            'is missing. Put {"cluster": {"key": "..."}} in %s, with 16 or more random '
            "characters that all members share." % SECRETS_FILE_NAME,
        )
    if not own.get("client"):
        if "node_name" not in given:
            refuse(
                "name", 'needs a "node_name" at the top level, unique to this member'
            )
    elif not own.get("seeds") and "uart" not in own and "nats" not in given:
        refuse("client", 'needs "seeds" or a "uart"')
