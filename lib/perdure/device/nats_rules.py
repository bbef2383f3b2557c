"""What the settings' "nats" may hold. A board unloads this once they are read."""

from perdure.device.cluster_rules import _is_host, is_seed
from perdure.device.settings import SECRETS_FILE_NAME, SettingsError
from perdure.device.settings_rules import _is_text, _is_whole

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.device.cluster_rules import Rule
    from perdure.device.settings_rules import Given

_MAX_SERVERS = 8
_PLAIN = b"abcdefghijklmnopqrstuvwxyz0123456789-_"


def is_server(value: "Any") -> bool:
    """With no user or password in it, since those are secrets."""
    if not _is_text(value, 270):
        return False
    scheme, _, place = value.partition("://")
    return scheme in ("nats", "tls") and (is_seed(place) or _is_host(place))


_TEXT = lambda value: _is_text(value, 255), "text of 1 to 255 bytes"  # noqa: E731
RULES: "dict[str, Rule]" = {
    "nats.ca_file": (
        lambda value: _is_text(value, 255)
        and value[0] != "/"
        and not any([part in value for part in ("..", ":", "\\")]),
        'a file in the app\'s folder, such as "ca.der"',
    ),
    "nats.journal": (
        lambda value: value in ("flash", "jetstream"),
        '"flash" or "jetstream"',
    ),
    "nats.max_message_bytes": (
        lambda value: _is_whole(value, 4096, 1 << 23),
        "a whole number from 4096 to 8388608, without quotes",
    ),
    "nats.namespace": (
        lambda value: _is_text(value, 32) and not value.lower().encode().strip(_PLAIN),
        "up to 32 ASCII letters, digits, - and _",
    ),
    "nats.password": _TEXT,
    "nats.replicas": (
        lambda value: _is_whole(value, 1, 5),
        "a whole number from 1 to 5, without quotes",
    ),
    "nats.servers": (
        lambda value: type(value) is list
        and 0 < len(value) <= _MAX_SERVERS
        and all(map(is_server, value)),
        'a list of 1 to %d addresses, such as ["nats://192.168.1.5:4222"], that begin '
        "with nats:// or tls:// and hold no user or password" % _MAX_SERVERS,
    ),
    "nats.token": _TEXT,
    "nats.user": _TEXT,
}


def check_nats(public: "Given", secrets: "Given", to_boot: bool) -> None:
    given = dict(public, **secrets)
    own = {name[5:]: given[name][0] for name in given if name.startswith("nats.")}

    def refuse(key: str, reason: str) -> None:
        name = "nats." + key if key in own else "nats"
        place = public.get(name, given[name])[1]
        raise SettingsError('%s: "nats.%s" %s' % (place, key, reason))

    if "servers" not in own:
        refuse("servers", "is missing")
    for key in "password", "token":
        if "nats." + key in public:
            refuse(key, "belongs in %s, to keep it out of git" % SECRETS_FILE_NAME)
    schemes = {server[:3] for server in own["servers"]}
    if len(schemes) > 1:
        refuse("servers", "must all begin with tls://, or none of them")
    if "ca_file" in own and "tls" not in schemes:
        refuse("ca_file", 'has no use unless "servers" begin with tls://')
    if "token" in own and "user" in own:
        refuse("token", 'has no use with "user"')
    if "password" in own and "user" not in own:
        refuse("password", 'needs a "user"')
    if to_boot and "user" in own and "password" not in own:
        refuse("password", "is missing. Put it in " + SECRETS_FILE_NAME)
    if own.get("journal") == "jetstream" and "journal_kib" in given:
        refuse("journal", 'is "jetstream", so "journal_kib" has no use')
