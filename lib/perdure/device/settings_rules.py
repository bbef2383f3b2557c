"""What perdure.json may hold. A board unloads this once the file has been read."""

from perdure.device.settings import (
    SECRETS_FILE_NAME,
    ClusterSettings,
    Secrets,
    Settings,
    SettingsError,
    WifiSettings,
)
from perdure.device.strict_json import JsonError, Parser, is_control, quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    # For each key that was given: its value, and the file and line that gave it.
    Given = dict[str, tuple[Any, str]]

MAX_FILE_BYTES = 8192
_SECRETS: "tuple[str, ...]" = ("mqtt.password", "wifi.password")
_HIDDEN = _SECRETS + ("wifi.ssid", "app", "cluster.key", "cluster.second_key")
_HIDDEN += "nats.password", "nats.token"
# Hiding less than this would blot out innocent parts of every line.
_SHORTEST_HIDDEN = 4
_LETTERS = "abcdefghijklmnopqrstuvwxyz"


def _is_text(value: "Any", most_bytes: int) -> bool:
    return (
        type(value) is str
        and len(value.encode()) <= most_bytes
        and bool(value.strip(" "))
        and not any(is_control(letter) for letter in value)
    )


def _is_whole(value: "Any", least: int, most: int) -> bool:
    return type(value) is int and least <= value <= most


# A section is a key whose own keys are listed too, as "section.key".
_RULES: "dict[str, tuple[Callable[[Any], bool], str]]" = {
    "app": (lambda value: type(value) is dict, "an object, {...}"),
    "board": (
        lambda value: _is_text(value, 32)
        and not value.encode().strip((_LETTERS + "0123456789_").encode()),
        'a profile\'s name in lower case, such as "pico_w" or "esp32_s3"',
    ),
    "cluster": (lambda value: type(value) is dict, 'an object, {"name": ...}'),
    "journal_kib": (
        lambda value: _is_whole(value, 64, 3996) and value % 4 == 0,
        "a multiple of 4 from 64 to 3996, without quotes",
    ),
    "mqtt": (lambda value: type(value) is dict, 'an object, {"broker": ...}'),
    "nats": (lambda value: type(value) is dict, 'an object, {"servers": [...]}'),
    "node_name": (lambda value: _is_text(value, 64), "text of 1 to 64 bytes"),
    "watchdog_ms": (
        lambda value: _is_whole(value, 1000, 600_000),
        "a whole number from 1000 to 600000, without quotes",
    ),
    "wifi": (lambda value: type(value) is dict, 'an object, {"ssid": ...}'),
    "wifi.country": (
        lambda value: _is_text(value, 2)
        and len(value) == 2
        and not value.strip(_LETTERS.upper()),
        'two capital letters, such as "DE"',
    ),
    "wifi.password": (
        lambda value: value == "" or _is_text(value, 64),
        "text of at most 64 bytes, in double quotes",
    ),
    "wifi.ssid": (lambda value: _is_text(value, 32), "text of 1 to 32 bytes"),
}


def read_settings(path: str, required: bool, to_boot: bool = True) -> Settings:
    """Unless they are `to_boot` an app, a cluster's settings need not be complete."""
    settings = Settings()
    given = _read(path, required)
    settings.exposed_secrets = tuple(
        key for key in _SECRETS if key in given and given[key][0]
    )
    folder = path[: max(path.rfind("/"), path.rfind("\\")) + 1]
    secrets = _read(folder + SECRETS_FILE_NAME, False)
    hidden = [
        source[key][0]
        for source, keys in ((given, _SECRETS), (secrets, _HIDDEN))
        for key in keys
        if key in source
    ]
    settings._hidden = _texts_in(hidden)
    if "app" in secrets:
        settings.secrets = Secrets(secrets.pop("app")[0])
    if "cluster" in given or "cluster" in secrets:
        from perdure.device.cluster_rules import check_together

        check_together(given, secrets, to_boot)
    if "nats" in given or "nats" in secrets:
        from perdure.device.nats_rules import check_nats
        from perdure.device.nats_settings import NatsSettings

        check_nats(given, secrets, to_boot)
        settings.nats = NatsSettings()
    given.update(secrets)
    given.pop("nats", None)
    if "mqtt" in given:
        from perdure.device.mqtt_rules import mqtt_settings

        settings.mqtt = mqtt_settings(given, to_boot)
    if "wifi" in given:
        if "wifi.ssid" not in given:
            raise SettingsError('%s: "wifi" lacks its "ssid"' % given["wifi"][1])
        del given["wifi"]
        settings.wifi = WifiSettings()
    if given.pop("cluster", None):
        settings.cluster = ClusterSettings()
    for name, (value, _) in given.items():
        section, _, key = name.rpartition(".")
        setattr(getattr(settings, section) if section else settings, key, value)
    return settings


def _texts_in(values: "list[Any]") -> "tuple[str, ...]":
    texts = []
    while values:
        value = values.pop()
        if type(value) in (dict, list):
            values.extend(value.values() if type(value) is dict else value)
        elif type(value) in (str, int) and len(str(value)) >= _SHORTEST_HIDDEN:
            texts.append(str(value))
    return tuple(sorted(texts, key=len, reverse=True))


def _read(path: str, required: bool) -> "Given":
    shown = "".join("?" if is_control(letter) else letter for letter in path)
    try:
        with open(path, "rb") as file:
            # In pieces, since MicroPython allocates all that is asked for.
            data = piece = file.read(256)
            while piece and len(data) <= MAX_FILE_BYTES:
                piece = file.read(256)
                data += piece
    except OSError as error:
        if error.errno != 2:  # ENOENT
            raise SettingsError("%s cannot be read (errno %s)" % (shown, error.errno))
        if required:
            raise SettingsError("%s does not exist" % shown)
        return {}
    if len(data) > MAX_FILE_BYTES:
        raise SettingsError("%s has over %d bytes" % (shown, MAX_FILE_BYTES))
    parser = Parser(data)
    try:
        return _checked(parser.document(), parser.lines, shown)
    except JsonError as error:
        line, reason = error.args
    # Outside the handler, so that CPython prints one traceback.
    raise SettingsError("%s, line %d: %s" % (shown, line, reason))


def _checked(document: "Any", lines: "dict[str, int]", path: str) -> "Given":
    if type(document) is not dict:
        raise JsonError(1, "the settings must be one object, {...}")
    rules = _RULES
    if "cluster" in document or "nats" in document:
        # Only now, as an app without a cluster should not pay for compiling them.
        from perdure.device.cluster_rules import RULES

        rules = dict(rules, **RULES)
    if "nats" in document:
        from perdure.device.nats_rules import RULES

        rules = dict(rules, **RULES)
    if "mqtt" in document:
        from perdure.device.mqtt_rules import RULES

        rules = dict(rules, **RULES)
    entries = [(lines[key], "", key, value) for key, value in document.items()]
    for _, _, section, keys in entries[:]:
        if type(keys) is dict and section in _RULES and section != "app":
            for key, value in keys.items():
                entries.append((lines[section + "." + key], section + ".", key, value))
    given = {}
    # Dicts have no order on a board, and the first mistake is the one to report.
    for line, prefix, key, value in sorted(entries, key=lambda entry: entry[:3]):
        name = prefix + key
        if name not in rules or "." in key:
            hint = _hint(sorted(rules), prefix, key)
            raise JsonError(line, "unknown key " + quoted(key) + hint)
        if value is not None:  # null leaves a setting at its default.
            accepts, expected = rules[name]
            if not accepts(value):
                raise JsonError(line, '"%s" must be %s' % (name, expected))
            given[name] = value, "%s, line %d" % (path, line)
    return given


def _hint(names: "list[str]", prefix: str, key: str) -> str:
    typed = key[:40].lower()
    best, least = "", max(2, len(typed) // 3) + 1
    for name in names:
        known = name.rpartition(".")[2]
        cost = min(_distance(typed, known), _distance(typed, name))
        if len(typed) > 3 and (typed in known or known in typed):
            cost = min(cost, 1)
        if cost < least:
            best, least = name, cost
    section, dot, known = best.rpartition(".")
    if not best:
        parts = [name.rpartition(".") for name in names]
        here = [part[2] for part in parts if part[0] + part[1] == prefix]
        return "; the keys here are " + ", ".join(here)
    if section + dot == prefix:
        return '; did you mean "%s"?' % known
    place = 'inside "%s"' % section if section else "at the top level"
    return '; did you mean "%s" %s?' % (known, place)


def _distance(one: str, other: str) -> int:
    """How many letters must be added, dropped or changed."""
    row = list(range(len(other) + 1))
    for done, letter in enumerate(one):
        above, row = row, [done + 1]
        for at, wanted in enumerate(other):
            row.append(
                min(above[at] + (letter != wanted), above[at + 1] + 1, row[at] + 1)
            )
    return row[-1]
