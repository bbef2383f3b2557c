"""Builds the MQTT client, the NATS client and the cluster that the settings describe.

Each package is imported only if its section is in the settings, since a board is sent
only those. Nothing connects before the system runs.
"""

import sys

from perdure.device.errors import SettingsError
from perdure.device.ports import is_laptop, machine_module
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem
    from perdure.device.sections import ClusterSettings, NatsSettings
    from perdure.device.settings import Settings
    from perdure.device.startup import Homes, Kinds
    from perdure.persistence import Journal, SnapshotStore
    from perdure.remote import Transport

_sys: "Any" = sys

MAX_CA_BYTES_ON_BOARDS = 16384
_MAX_CA_BYTES = MAX_CA_BYTES_ON_BOARDS if MICROPYTHON else 1 << 20
_CLUSTER_PORT = 4001
_TUNING = "gossip_interval_ms heartbeat_expiry_ms idle_timeout_ms max_activations"
# Two of the largest frames, so that a slow handler loses none and no write waits.
_UART_BUFFER_BYTES = 2560


def connect_mqtt(
    system: "ActorSystem",
    settings: "Settings",
    app_folder: str,
) -> None:
    """Make `system.mqtt`."""
    _require_sockets('which "mqtt" needs')
    try:
        import perdure.mqtt as mqtt
    except ImportError:
        raise not_installed("mqtt")
    own: Any = settings.mqtt
    if MICROPYTHON and own.broker.startswith("mqtts") and not own.ca_file:
        raise SettingsError('MicroPython needs an "mqtt.ca_file" to check the broker')
    authority = _read_ca_file("mqtt", own.ca_file, app_folder)
    try:
        system.mqtt = mqtt.MqttClient(
            system,
            own.broker,
            own.client_id or str(settings.node_name),
            user=own.user,
            password=own.password,
            tls=authority,
            topic_prefix=own.topic_prefix,
            keep_alive_ms=own.keep_alive_ms,
            max_message_bytes=own.max_message_bytes,
        )
    except ValueError as error:
        reason = str(error).replace("tls=", '"ca_file"')
        raise SettingsError('the "mqtt" of perdure.json cannot be used: ' + reason)


def connect_nats(
    system: "ActorSystem",
    settings: "Settings",
    app_folder: str,
) -> None:
    """Make `system.nats`."""
    try:
        import perdure.nats as nats
    except ImportError:
        raise not_installed("nats")
    _require_sockets('which "nats" needs')
    own: Any = settings.nats
    system.nats = nats.NatsClient(
        system,
        own.servers,
        own.token,
        own.user,
        own.password,
        _read_ca_file("nats", own.ca_file, app_folder),
        settings.node_name,
        own.max_message_bytes,
    )


def jetstream_stores(
    system: "ActorSystem", own: "NatsSettings"
) -> "tuple[Journal, SnapshotStore]":
    from perdure.nats import NatsJournal, NatsSnapshotStore

    where = system.nats, own.namespace, own.replicas
    return NatsJournal(*where), NatsSnapshotStore(*where)


def join_cluster(
    system: "ActorSystem",
    settings: "Settings",
    kinds: "Kinds" = None,
    homes: "Homes" = None,
    status: "Callable[[], dict[str, int]] | None" = None,
) -> None:
    """Start a member or a client, as `system.cluster`."""
    try:
        import perdure.cluster as cluster
        import perdure.remote as remote
    except ImportError:
        raise not_installed("cluster")
    own: Any = settings.cluster
    tuning = {key: getattr(own, key) for key in _TUNING.split() if getattr(own, key)}
    name = settings.node_name
    if own.client and str(name).startswith("node-laptop-"):
        name = None  # It was given none, and several may run from one folder.
    config = cluster.ClusterExtensionConfig(own.name, name, kinds, homes, **tuning)
    if status:
        config.status = status
    # Looked up before a port is opened, so that a MemoryError in loading leaks no port.
    remote_id, cluster_id = remote.RemoteExtensionId, cluster.ClusterExtensionId
    provider: Any
    transport: Transport
    if settings.nats:
        import perdure.nats as nats

        # While NATS is unreachable, a board still serves its homed kinds, and keeps
        # trying.
        provider = nats.NatsProvider(
            system.nats, settings.nats.replicas, keep_trying=True
        )
        if not own.client:
            config.placement_lock = nats.NatsPlacementLock(system.nats)
        number = int.from_bytes(system.toolbox.random_bytes(6), "big")
        name = name or "client-%012x" % number
        transport = nats.NatsTransport(system.nats, name, settings.nats.namespace)
    elif own.uart is not None:
        provider = cluster.SeedProvider(["uart"])
        transport = remote.UartTransport(_open_serial_line(system, own), own.baudrate)
    else:
        provider = cluster.SeedProvider(own.seeds)
        transport = _udp_transport(own)
    second_key = own.second_key and own.second_key.encode()
    system.register_extension(
        remote_id(transport, own.key.encode(), second_key=second_key)
    )
    system.cluster = system.register_extension(cluster_id(config, provider))
    if own.client:
        system.cluster.start_client()
    else:
        system.cluster.start_member()


def _udp_transport(own: "ClusterSettings") -> "Transport":
    _require_sockets('so "cluster" needs a "uart"')
    from perdure.remote import UdpTransport

    # A client is never a seed, so any port will do. MicroPython cannot tell which it got.
    port = own.port or (0 if own.client and not MICROPYTHON else _CLUSTER_PORT)
    return UdpTransport(own.host, port)


def _open_serial_line(system: "ActorSystem", own: "ClusterSettings") -> "Any":
    """A board's UART or a laptop's serial port, which closes when `system` shuts down."""
    from perdure.remote import RemoteError

    try:
        line = _open_serial_port(own) if is_laptop() else _open_uart(own)
    except (OSError, ValueError, ImportError) as error:
        reason = str(error)
    else:
        system.on_shutdown(getattr(line, "deinit", None) or line.close)
        return line
    raise RemoteError("cannot open the cluster's uart, %r: %s" % (own.uart, reason))


def _open_uart(own: "ClusterSettings") -> "Any":
    machine = machine_module()
    if not hasattr(machine, "UART"):
        raise ValueError("this board has none")
    if type(own.uart) is not int:
        raise ValueError("on a board it is a number, such as 1")
    if (own.tx is None or own.rx is None) and _has_memory_on_default_pins(own.uart):
        raise ValueError('the chip\'s memory is on its default pins: set "tx" and "rx"')
    options = {"rxbuf": _UART_BUFFER_BYTES, "txbuf": _UART_BUFFER_BYTES}
    for name, pin in ("tx", own.tx), ("rx", own.rx):
        if pin is not None:
            options[name] = machine.Pin(pin)
    return machine.UART(own.uart, own.baudrate, **options)


def _has_memory_on_default_pins(uart: int) -> bool:
    """The first ESP32 has its flash on UART 1's, and any PSRAM on UART 2's."""
    board, _, chip = _sys.implementation._machine.rpartition(" with ")
    family = chip.replace("-", "")[:6]
    if not family.startswith("ESP32") or family in ("ESP32C", "ESP32S"):
        return False
    return uart == 1 or uart == 2 and ("SPIRAM" in board or "PICO" in chip)


def _open_serial_port(own: "ClusterSettings") -> "Any":
    if type(own.uart) is not str:
        raise ValueError('on a laptop it is a port, such as "/dev/ttyUSB0" or "COM3"')
    if not MICROPYTHON:
        import serial  # type: ignore[import-untyped,import-not-found,unused-ignore]

        return serial.Serial(own.uart, own.baudrate, timeout=0, exclusive=True)
    import termios  # type: ignore[import-not-found,unused-ignore]

    speed = getattr(termios, "B%d" % own.baudrate, None)
    if speed is None:
        raise ValueError("this MicroPython cannot set %d baud" % own.baudrate)
    terminal = open(own.uart, "r+b")
    try:
        termios.setraw(terminal.fileno())
        modes = termios.tcgetattr(terminal.fileno())
        modes[4:6] = [speed, speed]  # For input and for output.
        termios.tcsetattr(terminal.fileno(), termios.TCSANOW, modes)
    except OSError:
        terminal.close()
        raise
    return terminal


def _read_ca_file(section: str, name: "str | None", app_folder: str) -> "bytes | None":
    if name is None:
        return None
    try:
        with open(name if name[0] == "/" else app_folder + name, "rb") as file:
            # MicroPython allocates all that is asked for, so the size comes first.
            if file.seek(0, 2) <= _MAX_CA_BYTES:
                file.seek(0)
                data: bytes = file.read()
                if data:
                    return data
                why = "is empty"
            else:
                why = "has over %d bytes" % _MAX_CA_BYTES
    except OSError as error:
        why = "cannot be read (errno %s)" % error.errno
    raise SettingsError('"%s.ca_file": %r %s' % (section, name, why))


def _require_sockets(consequence: str) -> None:
    try:
        import socket  # type: ignore[import-not-found,unused-ignore]  # noqa: F401
    except ImportError:
        raise SettingsError("this board has no network, " + consequence)


def not_installed(section: str) -> SettingsError:
    return SettingsError(
        'perdure.json has "%s", but this board lacks the code for it. Use `perdure '
        "deploy`, or `mpremote mip install` package-%s.json." % (section, section)
    )
