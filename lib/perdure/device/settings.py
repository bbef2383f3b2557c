"""An app's perdure.json, read the same way on a board and on a laptop."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.device.mqtt_rules import MqttSettings
    from perdure.device.nats_settings import NatsSettings

FILE_NAME = "perdure.json"
# Beside it and in the same format, for what has to stay out of git.
SECRETS_FILE_NAME = "perdure.secrets.json"


class SettingsError(ValueError):
    """One line that names the file, the line and the cause, and never a secret."""


class WifiSettings:
    ssid = ""
    # Empty for an open network.
    password = ""
    country: "str | None" = None

    def __repr__(self) -> str:
        return "<WifiSettings>"


class ClusterSettings:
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

    def __repr__(self) -> str:
        return "<ClusterSettings>"


class Secrets:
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

    def __repr__(self) -> str:
        return "<Secrets>"


class Settings:
    """`Settings()` is what an app without the file gets."""

    board: "str | None" = None
    cluster: "ClusterSettings | None" = None
    journal_kib: "int | None" = None
    mqtt: "MqttSettings | None" = None
    nats: "NatsSettings | None" = None
    node_name: "str | None" = None
    watchdog_ms: "int | None" = None
    wifi: "WifiSettings | None" = None
    # Keys, such as "wifi.password", that are not in the secrets file but should be.
    exposed_secrets: "tuple[str, ...]" = ()
    # What the log must not show, longest first.
    _hidden: "tuple[str, ...]" = ()

    def __init__(self) -> None:
        # The app's own values, which Perdure only passes on.
        self.app: dict[str, Any] = {}
        self.secrets = Secrets({})

    def __repr__(self) -> str:
        return "<Settings>"


def load(path: object) -> Settings:
    """Read the file at `path`, and then the secrets file beside it if there is one."""
    from perdure.device.settings_rules import read_settings

    return read_settings(str(path), required=True)
