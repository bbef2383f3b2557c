"""Joins the cluster that the settings name; see docs/running-a-cluster.md."""

import sys

from perdure.device import _bound, _journal_use
from perdure.device.settings import SettingsError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem
    from perdure.device.settings import ClusterSettings, Settings
    from perdure.flash import FlashStore
    from perdure.remote import Transport

_PORT = 4001
_TUNING = "gossip_interval_ms heartbeat_expiry_ms idle_timeout_ms max_activations"


def join(
    system: "ActorSystem",
    settings: "Settings",
    kinds: "Any" = None,
    homes: "Any" = None,
    store: "FlashStore | None" = None,
) -> None:
    """Start a member or a client, as `system.cluster`. It joins once `system` runs."""
    try:
        import perdure.cluster as cluster
        import perdure.remote as remote
    except ImportError:
        raise SettingsError(
            'perdure.json has a "cluster", but this board lacks the code for one. Use '
            "`perdure deploy`, or `mpremote mip install` package-cluster.json."
        )
    own: Any = settings.cluster
    tuning = {key: getattr(own, key) for key in _TUNING.split() if getattr(own, key)}
    config = cluster.ClusterExtensionConfig(
        own.name, settings.node_name, kinds, homes, **tuning
    )
    if store:
        config.status = _bound(_journal_use, store)
    provider: Any
    transport = link_up = None
    if settings.nats:
        from perdure.device.nats_setup import cluster_parts

        transport, provider = cluster_parts(system, settings, config)
    else:
        provider = cluster.SeedProvider(own.seeds if own.uart is None else ["uart"])
    if settings.wifi and own.uart is None and not transport:
        from perdure.device.wifi import is_first_attempt, wifi_address

        link_up = _bound(wifi_address, system)
        provider._link_pending = _bound(is_first_attempt, system)
    # All code is loaded before a port opens, so that running out of heap leaks none.
    remote_id, cluster_id = remote.RemoteExtensionId, cluster.ClusterExtensionId
    system.register_extension(
        remote_id(
            transport or _transport(system, own, link_up),
            own.key.encode(),
            second_key=own.second_key and own.second_key.encode(),
        )
    )
    system.cluster = system.register_extension(cluster_id(config, provider))
    if own.client:
        system.cluster.start_client()
    else:
        system.cluster.start_member()


def _transport(
    system: "ActorSystem",
    own: "ClusterSettings",
    link_up: "Callable[[], object] | None",
) -> "Transport":
    if own.uart is not None:
        from perdure.device.serial_line import open_line
        from perdure.remote import UartTransport

        return UartTransport(open_line(system, own), own.baudrate)
    try:
        __import__("socket")
    except ImportError:
        raise SettingsError('this board has no network, so "cluster" needs a "uart"')
    from perdure.remote import UdpTransport

    # Nobody seeks a client, so any port will do. MicroPython cannot tell which it got.
    any_port = own.client and sys.implementation.name != "micropython"
    return UdpTransport(own.host, own.port or (0 if any_port else _PORT), link_up)
