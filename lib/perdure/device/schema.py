"""What the settings may hold: the one table of rules, for boards and the laptop's tools.

A document is the parsed content of perdure.json or of the secrets file.
"""

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

    Document = dict[str, Any]
    # Gives None for a good value, and otherwise says what is expected.
    Rule = Callable[[Any], str | None]
    # The dotted name of the setting at fault, and the reason.
    Conflicts = Iterator[tuple[str, str]]

_DIGITS = b"0123456789"
_LETTERS = b"abcdefghijklmnopqrstuvwxyz"


class Mistake:
    """`keys` lead to its place in one of the files, such as ("wifi", "ssid")."""

    def __init__(self, in_secrets: bool, keys: "tuple[str, ...]", reason: str) -> None:
        self.in_secrets = in_secrets
        self.keys = keys
        self.reason = reason


def is_key(value: "Any") -> bool:
    """Whether it can be a cluster's key."""
    return _is_text(value, 256) and len(value.encode()) >= 16


def is_seed(value: "Any") -> bool:
    """Whether it is "host:port"."""
    return _is_text(value, 260) and ":" in value and _is_address(value)


def is_server(value: "Any") -> bool:
    """Whether it is a NATS server's URL, with no user or password in it."""
    return _is_url(value, "nats", "tls")


def _is_url(value: "Any", *schemes: str) -> bool:
    if not _is_text(value, 270):
        return False
    scheme, _, address = value.partition("://")
    return scheme in schemes and _is_address(address)


def _is_address(text: str) -> bool:
    host, colon, port = text.partition(":")
    if colon and not (_is_made_of(port, _DIGITS) and 0 < int(port) < 65536):
        return False
    return _is_host(host)


def _is_host(value: "Any") -> bool:
    if not _is_text(value, 253):
        return False
    if _is_made_of(value, _DIGITS + b"."):
        parts = value.split(".")
        return len(parts) == 4 and all(part and int(part) < 256 for part in parts)
    return _is_made_of(value, _LETTERS + _DIGITS + b".-_")


def _is_made_of(text: str, allowed: bytes) -> bool:
    return bool(text) and not text.encode().lower().strip(allowed)


def _is_text(value: "Any", most_bytes: int) -> bool:
    if type(value) is not str or len(value.encode()) > most_bytes:
        return False
    for code in map(ord, value):
        # Control characters, line separators and overrides of the text's direction.
        if code < 32 or 127 <= code < 160 or 0x2028 <= code <= 0x202E:
            return False
    return bool(value.strip(" "))


def _is_whole(value: "Any", least: int, most: int) -> bool:
    return type(value) is int and least <= value <= most


def _is_list(value: "Any", most: int, is_item: "Callable[[Any], bool]") -> bool:
    return type(value) is list and len(value) <= most and all(map(is_item, value))


def _rule(accepts: "Callable[[Any], object]", expected: str) -> "Rule":
    return lambda value: None if accepts(value) else expected


def _text(most_bytes: int) -> "Rule":
    return lambda value: (
        None
        if _is_text(value, most_bytes)
        else "text of 1 to %d bytes in double quotes, with no control character"
        % most_bytes
    )


def _name(most_bytes: int) -> "Rule":
    def check(value: "Any") -> "str | None":
        if _is_text(value, most_bytes):
            value = value.replace("{chip_id}", "0" * 16)  # As long as the longest id.
            # A misspelt one would give every board the same name.
            if (
                "chip_id" in value
                or "{" in value
                and not _is_made_of(value, b"{0123456789abcdef-}")
            ):
                return "text in which only {chip_id} is in braces, spelt just so"
        return _text(most_bytes)(value)

    return check


def _whole(least: int, most: int) -> "Rule":
    return lambda value: (
        None
        if _is_whole(value, least, most)
        else "a whole number from %d to %d, without quotes or a point" % (least, most)
    )


_OBJECT = _rule(lambda value: type(value) is dict, "an object, {...}")
_KEY = _rule(is_key, "text of 16 to 256 bytes")

# A dict is a section, with a rule for each of its keys.
RULES: "dict[str, Any]" = {
    "app": _OBJECT,
    "board": _rule(
        lambda value: _is_text(value, 32)
        and value == value.lower()
        and _is_made_of(value, _LETTERS + _DIGITS + b"_"),
        'a profile\'s name in lower case, such as "pico_w" or "esp32_s3"',
    ),
    "journal_kib": _rule(
        lambda value: _is_whole(value, 64, 3996) and value % 4 == 0,
        "a multiple of 4 from 64 to 3996, without quotes or a point",
    ),
    "node_name": _name(64),
    "time_server": _rule(
        lambda value: value is False
        or _is_text(value, 260)
        and _is_address(value)
        and value.lower() != "false",
        'a host such as "pool.ntp.org" or "192.168.1.1:123", or false without quotes',
    ),
    "time_zone": _text(80),
    "watchdog_ms": _whole(1000, 600_000),
    "cluster": {
        "baudrate": _whole(300, 5_000_000),
        "client": _rule(lambda value: type(value) is bool, "true or false"),
        "gossip_interval_ms": _whole(50, 60_000),
        "heartbeat_expiry_ms": _whole(150, 3_600_000),
        "host": _rule(_is_host, 'an address of this machine, such as "127.0.0.1"'),
        "idle_timeout_ms": _whole(1, 1_000_000_000),
        "key": _KEY,
        "max_activations": _whole(1, 1_000_000),
        "name": _text(64),
        "port": _whole(1, 65535),
        "rx": _whole(0, 255),
        "second_key": _KEY,
        "seeds": _rule(
            lambda value: _is_list(value, 16, is_seed),
            'a list of up to 16 addresses, such as ["192.168.1.20:4001"]',
        ),
        "tx": _whole(0, 255),
        "uart": _rule(
            lambda value: _is_whole(value, 0, 255) or _is_text(value, 255),
            'a UART\'s number, or on a laptop a port such as "/dev/ttyUSB0"',
        ),
    },
    "management": {
        "public_key": _rule(
            lambda value: _is_text(value, 344)
            and len(value) == 344
            and value[-2:] == "=="
            and _is_made_of(value[:-2], _LETTERS + _DIGITS + b"+/"),
            "the 344 characters that `perdure keygen` wrote",
        ),
    },
    "mqtt": {
        "broker": _rule(
            lambda value: type(value) is str
            and _is_url(value.rstrip("/"), "mqtt", "mqtts"),
            'an address such as "mqtt://192.168.1.5" or "mqtts://host:8883", without a '
            "user or password",
        ),
        "ca_file": _text(128),
        "client_id": _name(128),
        "keep_alive_ms": _whole(1000, 65_535_000),
        "max_message_bytes": _whole(64, 1 << 27),
        "password": _text(512),
        "topic_prefix": _rule(
            lambda value: not _name(256)(value)
            and not ("+" in value or "#" in value or value[-1] == "/"),
            "text of 1 to 256 bytes, without + or #, or a / at its end. Only {chip_id} "
            "is filled in",
        ),
        "user": _text(128),
    },
    "nats": {
        "ca_file": _rule(
            lambda value: _is_text(value, 255)
            and not (value[0] == "/" or ".." in value or ":" in value or "\\" in value),
            'a file in the app\'s folder, such as "ca.der"',
        ),
        "journal": _rule(
            lambda value: value in ("flash", "jetstream"), '"flash" or "jetstream"'
        ),
        "max_message_bytes": _whole(4096, 1 << 23),
        "namespace": _rule(
            lambda value: _is_text(value, 32)
            and _is_made_of(value, _LETTERS + _DIGITS + b"-_"),
            "up to 32 ASCII letters, digits, - and _",
        ),
        "password": _text(255),
        "replicas": _whole(1, 5),
        "servers": _rule(
            lambda value: value and _is_list(value, 8, is_server),
            'a list of 1 to 8 addresses, such as ["nats://192.168.1.5:4222"], that '
            "begin with nats:// or tls:// and hold no user or password",
        ),
        "token": _text(255),
        "user": _text(255),
    },
    "wifi": {
        "country": _rule(
            lambda value: _is_text(value, 2)
            and len(value) == 2
            and _is_made_of(value, _LETTERS),
            'two letters, such as "DE"',
        ),
        "password": _rule(
            lambda value: value == "" or _is_text(value, 64),
            "text of at most 64 bytes, in double quotes",
        ),
        "ssid": _text(32),
        "wake_budget_ms": _whole(0, 600_000),
    },
}

# Secrets that perdure.json may hold too, with a warning, and those that it may not.
_PASSWORDS = "mqtt.password", "wifi.password"
_SECRETS_ONLY = "cluster.key", "cluster.second_key", "nats.password", "nats.token"
# Redacting shorter texts would also hide ordinary parts of log lines.
_SHORTEST_SECRET = 4
# A board that nobody can reach must get out of a hang by itself.
_MANAGED_WATCHDOG_MS = 60_000
# The largest message of management, with the longest topic.
_MANAGED_MQTT_BYTES = 1536


def find_mistakes(
    public: "Any", secrets: "Any", to_boot: bool = True
) -> "list[Mistake]":
    """Every unknown key and wrong value or, if there are none, the first conflict.

    With `to_boot` false, the settings need no credentials.
    """
    found = _check_document(public, False) + _check_document(secrets, True)
    if found:
        return found
    public_values = _flatten(public)
    values = dict(public_values, **_flatten(secrets))
    for name, reason in _conflicts(public_values, values, to_boot):
        if name not in values:
            name = name.partition(".")[0]
        return [Mistake(name not in public_values, tuple(name.split(".")), reason)]
    return []


def merge(public: "Document", secrets: "Document") -> "Document":
    """The argument of `Settings`, from documents without mistakes. The secrets win."""
    public_values, secret_values = _flatten(public), _flatten(secrets)
    hidden = [public_values.get(name) for name in _PASSWORDS]
    for name in _PASSWORDS + _SECRETS_ONLY + ("wifi.ssid", "app"):
        hidden.append(secret_values.get(name))
    merged: Document = {
        "secrets": secret_values.pop("app", {}),
        "secret_texts": _texts_in(hidden),
        "exposed_secrets": tuple(filter(public_values.get, _PASSWORDS)),
    }
    values = dict(public_values, **secret_values)
    if "wifi.country" in values:
        values["wifi.country"] = values["wifi.country"].upper()
    if "management" in values:
        values.setdefault("watchdog_ms", _MANAGED_WATCHDOG_MS)
    for name in sorted(values):  # A section comes before its keys.
        section, _, key = name.rpartition(".")
        (merged[section] if section else merged)[key] = values[name]
    return merged


def _check_document(document: "Any", in_secrets: bool) -> "list[Mistake]":
    if type(document) is not dict:
        return [Mistake(in_secrets, (), "the settings must be one object, {...}")]
    found = []
    # Sorted, as a board's dicts have no order. A section adds its keys to the end.
    entries: list[Any] = [((key,), RULES, document[key]) for key in sorted(document)]
    for keys, rules, value in entries:
        rule = rules.get(keys[-1])
        if rule is None:
            reason = "unknown key " + json.dumps(keys[-1][:40])
            found.append(Mistake(in_secrets, keys, reason))
        elif type(rule) is dict and type(value) is dict:
            entries.extend([(keys + (key,), rule, value[key]) for key in sorted(value)])
        elif value is not None:  # null leaves a setting at its default.
            if expected := (_OBJECT if type(rule) is dict else rule)(value):
                reason = '"%s" must be %s' % (".".join(keys), expected)
                found.append(Mistake(in_secrets, keys, reason))
    return found


def _flatten(document: "Document") -> "Document":
    """The values that are not null, by dotted name. A section's own is an empty dict."""
    values = {}
    for name, value in document.items():
        if value is not None and type(RULES[name]) is dict:
            for key in value:
                if value[key] is not None:
                    values[name + "." + key] = value[key]
            value = {}
        if value is not None:
            values[name] = value
    return values


def _texts_in(values: "list[Any]") -> "tuple[str, ...]":
    texts = []
    while values:
        value = values.pop()
        if type(value) in (dict, list):
            values.extend(value.values() if type(value) is dict else value)
        elif type(value) in (str, int) and len(str(value)) >= _SHORTEST_SECRET:
            texts.append(str(value))
    return tuple(sorted(texts, key=len, reverse=True))


def _conflicts(public: "Document", values: "Document", to_boot: bool) -> "Conflicts":
    """Settings that are missing, or do not go together. Take only the first: later checks
    assume that the earlier ones passed."""
    for name in _SECRETS_ONLY:
        if name in public:
            yield name, '"%s" belongs in perdure.secrets.json, to keep it out of git' % name
    for section, check in ("cluster", _cluster_conflicts), ("nats", _nats_conflicts):
        if section in values:
            for key, reason in check(values, to_boot):
                yield section + "." + key, '"%s.%s" %s' % (section, key, reason)
    if "mqtt" in values and (lack := _mqtt_lack(values)):
        yield "mqtt.broker", '"mqtt" lacks ' + lack
    if "wifi" in values and "wifi.ssid" not in values:
        yield "wifi", '"wifi" lacks its "ssid"'
    if "management" in values:
        if "management.public_key" not in values:
            yield "management", '"management" lacks the key that `perdure keygen` makes'
        if values.get("mqtt.max_message_bytes", 2048) < _MANAGED_MQTT_BYTES:
            yield "mqtt.max_message_bytes", (
                '"mqtt.max_message_bytes" must be %d or more with "management"'
                % _MANAGED_MQTT_BYTES
            )


def _cluster_conflicts(values: "Document", to_boot: bool) -> "Conflicts":
    if "cluster.name" not in values:
        yield "name", "is missing"
    on_uart = "cluster.uart" in values
    for_udp, for_uart = "host port seeds ", "baudrate rx tx "
    if "nats" in values:
        unused = for_udp + for_uart + "uart gossip_interval_ms heartbeat_expiry_ms"
        reason = 'with "nats"'
    elif on_uart:
        unused, reason = for_udp, 'with "uart"'
    else:
        unused, reason = for_uart, 'without "uart"'
    for key in unused.split():
        if "cluster." + key in values:
            yield key, "has no use " + reason
    least_ms = 3 * values.get("cluster.gossip_interval_ms", 1000)
    if values.get("cluster.heartbeat_expiry_ms", 10_000) < least_ms:
        yield "heartbeat_expiry_ms", "must be %d or more: three rounds" % least_ms
    if not to_boot:
        return
    if "cluster.key" not in values:
        yield "key", (
            'is missing. Put {"cluster": {"key": "..."}} in perdure.secrets.json, with '
            "16 or more random characters that all members share"
        )
    has_peer = values.get("cluster.seeds") or on_uart or "nats" in values
    if values.get("cluster.client") and not has_peer:
        yield "client", 'needs "seeds" or a "uart"'


def _nats_conflicts(values: "Document", to_boot: bool) -> "Conflicts":
    if "nats.servers" not in values:
        yield "servers", "is missing"
    uses_tls = [server.startswith("tls") for server in values["nats.servers"]]
    if any(uses_tls) != all(uses_tls):
        yield "servers", "must all begin with tls://, or none of them"
    if "nats.ca_file" in values and not any(uses_tls):
        yield "ca_file", 'has no use unless "servers" begin with tls://'
    if "nats.user" not in values:
        if "nats.password" in values:
            yield "password", 'needs a "user"'
    elif "nats.token" in values:
        yield "token", 'has no use with "user"'
    elif to_boot and "nats.password" not in values:
        yield "password", "is missing. Put it in perdure.secrets.json"
    if values.get("nats.journal") == "jetstream" and "journal_kib" in values:
        yield "journal", 'is "jetstream", so "journal_kib" has no use'


def _mqtt_lack(values: "Document") -> "str | None":
    if "mqtt.broker" not in values:
        return 'its "broker"'
    if "mqtt.password" in values and "mqtt.user" not in values:
        return 'a "user" for its "password"'
    if "mqtt.ca_file" in values and not values["mqtt.broker"].startswith("mqtts"):
        return 'an mqtts:// "broker" for its "ca_file"'
    return None
