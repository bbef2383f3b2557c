"""What the set-up of NATS and that of MQTT share. A board unloads this after the boot."""

from perdure.device import _bound
from perdure.device.settings import SettingsError
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure._io.tcp import Connection
    from perdure.device.settings import Settings

_MAX_CA_BYTES = 16384 if MICROPYTHON else 1 << 20


def require_network(section: str) -> None:
    try:
        __import__("socket")
    except ImportError:
        raise SettingsError('this board has no network, which "%s" needs' % section)


def read_authority(section: str, name: str, app_folder: str) -> bytes:
    try:
        with open(name if name[0] == "/" else app_folder + name, "rb") as file:
            # MicroPython allocates all that is asked for, so the size comes first.
            if 0 < file.seek(0, 2) <= _MAX_CA_BYTES:
                file.seek(0)
                data: bytes = file.read()
                return data
        why = "is empty, or has over %d bytes" % _MAX_CA_BYTES
    except OSError as error:
        why = "cannot be read (errno %s)" % error.errno
    raise SettingsError('"%s.ca_file": %r %s' % (section, name, why))


def wait_for_wifi(client: "Connection", settings: "Settings") -> None:
    if settings.wifi:
        from perdure.device.wifi import wifi_address

        client.link_up = _bound(wifi_address, client.system)
