"""An app's settings, with their defaults. `schema` has the values that each may take."""

from perdure.device.errors import SettingsError as SettingsError
from perdure.device.sections import Opaque

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.device.sections import (
        ClusterSettings,
        MqttSettings,
        NatsSettings,
        WifiSettings,
    )

FILE_NAME = "perdure.json"
# Beside it and in the same format, for what has to stay out of git.
SECRETS_FILE_NAME = "perdure.secrets.json"


class Secrets(Opaque):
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


class Settings(Opaque):
    """`Settings()` is what an app without either file gets."""

    board: "str | None" = None
    cluster: "ClusterSettings | None" = None
    journal_kib: "int | None" = None
    management: "dict[str, str] | None" = None
    mqtt: "MqttSettings | None" = None
    nats: "NatsSettings | None" = None
    # None only as it is read; `current_settings()` always has one.
    node_name: "str | None" = None
    time_server: "str | bool" = "pool.ntp.org"
    time_zone: "str | None" = None
    watchdog_ms: "int | None" = None
    wifi: "WifiSettings | None" = None
    # No key of the file: whether "nats.journal" is that. The packer goes by it.
    jetstream = False
    # Keys, such as "wifi.password", that are not in the secrets file but should be.
    exposed_secrets: "tuple[str, ...]" = ()
    # What no log may show, longest first.
    secret_texts: "tuple[str, ...]" = ()

    def __init__(self, values: "dict[str, Any] | None" = None) -> None:
        """`values` are as `schema.merge` gives them: a dict for each section."""
        values = values or {}
        # The app's own values, which Perdure only passes on.
        self.app: dict[str, Any] = {}
        for name, value in values.items():
            setattr(self, name, value)
        # In the form by which the packer leaves out what the settings do not switch on.
        settings: Any = self
        if settings.cluster is not None:
            from perdure.device.sections import ClusterSettings

            self.cluster = _filled(ClusterSettings(), settings.cluster)
        if settings.mqtt is not None:
            from perdure.device.sections import MqttSettings

            self.mqtt = _filled(MqttSettings(), settings.mqtt)
        if settings.nats is not None:
            from perdure.device.sections import NatsSettings

            self.nats = nats = _filled(NatsSettings(), settings.nats)
            self.jetstream = nats.journal == "jetstream"
        if settings.wifi is not None:
            from perdure.device.sections import WifiSettings

            self.wifi = _filled(WifiSettings(), settings.wifi)
        self.secrets = Secrets(values.get("secrets", {}))


def _filled(section: "Any", values: "dict[str, Any]") -> "Any":
    for key in values:
        setattr(section, key, values[key])
    return section


def load(path: object, required: bool = True) -> Settings:
    """Read the file at `path`, and the secrets file beside it if there is one."""
    from perdure.device.settings_files import read_values

    path = str(path)
    folder = path[: max(path.rfind("/"), path.rfind("\\")) + 1]
    return Settings(read_values(path, folder + SECRETS_FILE_NAME, required))
