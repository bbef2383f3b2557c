"""An app's perdure.json, read the same way on a board and on a laptop."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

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
        return "<WifiSettings for %r>" % self.ssid


class Settings:
    """`Settings()` is what an app without the file gets."""

    board: "str | None" = None
    journal_kib: "int | None" = None
    node_name: "str | None" = None
    watchdog_ms: "int | None" = None
    wifi: "WifiSettings | None" = None
    # Keys, such as "wifi.password", that are not in the secrets file but should be.
    exposed_secrets: "tuple[str, ...]" = ()

    def __init__(self) -> None:
        # The app's own values, which Perdure only passes on.
        self.app: dict[str, Any] = {}

    def __repr__(self) -> str:
        return "<Settings for node %r>" % self.node_name


def load(path: object) -> Settings:
    """Read the file at `path`, and then the secrets file beside it if there is one."""
    from perdure.device.settings_rules import read_settings

    return read_settings(str(path))
