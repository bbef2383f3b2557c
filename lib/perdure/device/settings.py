"""An app's settings, with their defaults. `schema` has the values that each may take."""

from perdure.device.errors import SettingsError as SettingsError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FILE_NAME = "perdure.json"
# Beside it and in the same format, for what has to stay out of git.
SECRETS_FILE_NAME = "perdure.secrets.json"


class _Opaque:
    """Prints no value, since any may be a secret."""

    def __repr__(self) -> str:
        return "<%s>" % type(self).__name__


class WifiSettings(_Opaque):
    ssid = ""
    password = ""  # Empty for an open network.
    country: "str | None" = None
    wake_budget_ms = 10_000
    # No key of the file: the node's name, if the settings give one.
    host_name = ""


class ClusterSettings(_Opaque):
    name: str
    key: "str | None" = None
    second_key: "str | None" = None
    client = False
    seeds: "list[str] | tuple[()]" = ()
    host = "0.0.0.0"
    port: "int | None" = None
    uart: "int | str | None" = None
    baudrate = 115_200
    tx: "int | None" = None
    rx: "int | None" = None
    # None leaves these to `ClusterExtensionConfig`.
    gossip_interval_ms: "int | None" = None
    heartbeat_expiry_ms: "int | None" = None
    idle_timeout_ms: "int | None" = None
    max_activations: "int | None" = None


class MqttSettings(_Opaque):
    broker: str
    ca_file: "str | None" = None
    client_id: "str | None" = None
    keep_alive_ms = 60_000
    max_message_bytes = 2048
    password: "str | None" = None
    topic_prefix: "str | None" = None
    user: "str | None" = None


class NatsSettings(_Opaque):
    servers: "list[str]"
    token: "str | None" = None
    user: "str | None" = None
    password: "str | None" = None
    ca_file: "str | None" = None
    namespace = "perdure"
    replicas = 1
    # The same on laptops and boards, so that each can read what the other has stored.
    max_message_bytes = 16384
    journal = "flash"


class Secrets(_Opaque):
    """The "app" values of the secrets file. Unlike a dict, it does not print them."""

    def __init__(self, values: "dict[str, Any]") -> None:
        self._values = values

    def __getitem__(self, key: str) -> "Any":
        if key not in self._values:
            raise KeyError('%s has no %r inside "app"' % (SECRETS_FILE_NAME, key))
        return self._values[key]

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def get(self, key: str, default: "Any" = None) -> "Any":
        return self._values.get(key, default)


class Settings(_Opaque):
    """`Settings()` is what an app without either file gets."""

    board: "str | None" = None
    cluster: "ClusterSettings | None" = None
    journal_kib: "int | None" = None
    mqtt: "MqttSettings | None" = None
    nats: "NatsSettings | None" = None
    # None only as it is read; `current_settings()` always has one.
    node_name: "str | None" = None
    time_server: "str | bool" = "pool.ntp.org"
    time_zone: "str | None" = None
    watchdog_ms: "int | None" = None
    wifi: "WifiSettings | None" = None
    # Keys, such as "wifi.password", that are not in the secrets file but should be.
    exposed_secrets: "tuple[str, ...]" = ()
    # What no log may show, longest first.
    secret_texts: "tuple[str, ...]" = ()

    def __init__(self, values: "dict[str, Any] | None" = None) -> None:
        """`values` are as `schema.merge` gives them: a dict for each section."""
        values = values or {}
        # The app's own values, which Perdure only passes on.
        self.app: dict[str, Any] = {}
        sections = {
            "cluster": ClusterSettings,
            "mqtt": MqttSettings,
            "nats": NatsSettings,
            "wifi": WifiSettings,
        }
        for name, value in values.items():
            if name in sections:
                section = sections[name]()
                for key in value:
                    setattr(section, key, value[key])
                value = section
            setattr(self, name, value)
        self.secrets = Secrets(values.get("secrets", {}))


def load(path: object, required: bool = True) -> Settings:
    """Read the file at `path`, and the secrets file beside it if there is one."""
    from perdure.device.settings_files import read_values

    path = str(path)
    folder = path[: max(path.rfind("/"), path.rfind("\\")) + 1]
    return Settings(read_values(path, folder + SECRETS_FILE_NAME, required))
