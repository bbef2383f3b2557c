"""Builds what the settings' "nats" describe. A board unloads this after the boot."""

from perdure.device.ports import is_laptop
from perdure.device.settings import SettingsError
from perdure.device.uplink import read_authority, require_network, wait_for_wifi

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


def connect(system: "ActorSystem", settings: "Settings", app_folder: str) -> None:
    """Make `system.nats`, which connects once `system` runs."""
    own: Any = settings.nats
    require_network("nats")
    authority = own.ca_file and read_authority("nats", own.ca_file, app_folder)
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
    wait_for_wifi(system.nats, settings)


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
