"""Builds what the settings' "nats" describe. A board unloads this after the boot."""

from perdure.device import _bound
from perdure.device.ports import is_laptop
from perdure.device.settings import SettingsError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.device.settings import Settings

try:
    import perdure.nats as nats
except ImportError:
    raise SettingsError(
        'perdure.json has "nats", but this board lacks the code for it. Use '
        "`perdure deploy`, or `mpremote mip install` package-nats.json."
    )

_MAX_CA_BYTES = 16384


def connect(system: "ActorSystem", settings: "Settings", app_folder: str) -> None:
    """Make `system.nats`, which connects once `system` runs."""
    own: Any = settings.nats
    try:
        __import__("socket")
    except ImportError:
        raise SettingsError('this board has no network, which "nats" needs')
    authority = own.ca_file and _read_authority(app_folder + own.ca_file)
    system.nats = nats.NatsClient(
        system,
        own.servers,
        own.token,
        own.user,
        own.password,
        authority,
        settings.node_name,
        own.max_message_bytes,
    )
    if settings.wifi:
        from perdure.device.wifi import wifi_address

        system.nats._link_up = _bound(wifi_address, system)


def stores(system: "ActorSystem", settings: "Any") -> "tuple[Any, Any]":
    own: Any = settings.nats
    if is_laptop():
        from perdure.device.laptop import STATE_FOLDER, app_folder, make_state_folder

        make_state_folder(app_folder() + STATE_FOLDER, False)  # For the crash log.
    where = system.nats, own.namespace, own.replicas
    return nats.NatsJournal(*where), nats.NatsSnapshotStore(*where)


def cluster_parts(system: "ActorSystem", settings: "Settings", config: "Any") -> "Any":
    """The transport and the provider. `config` gets the lock."""
    own: Any = settings.nats
    provider = nats.NatsProvider(system.nats, own.replicas)
    # A board serves its homed kinds, and goes on trying, however long NATS is away.
    provider._is_patient = True
    if not (settings.cluster and settings.cluster.client):
        config.placement_lock = nats.NatsPlacementLock(system.nats)
    chance = int.from_bytes(system.toolbox.random_bytes(6), "big")
    name = settings.node_name or "client-%012x" % chance
    return nats.NatsTransport(system.nats, name, own.namespace), provider


def _read_authority(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            data = b""
            # In pieces, since MicroPython allocates all that is asked for.
            while (piece := file.read(512)) and len(data) <= _MAX_CA_BYTES:
                data += piece
    except OSError as error:
        why = "cannot be read (errno %s)" % error.errno
    else:
        if 0 < len(data) <= _MAX_CA_BYTES:
            return data
        why = "must be a certificate of at most %d bytes" % _MAX_CA_BYTES
    raise SettingsError('"nats.ca_file": %r %s' % (path, why))
