"""The sections of the settings, with their defaults."""


class Opaque:
    """Prints no value, since any may be a secret."""

    def __repr__(self) -> str:
        return "<%s>" % type(self).__name__


class WifiSettings(Opaque):
    ssid = ""
    password = ""  # Empty for an open network.
    country: "str | None" = None
    wake_budget_ms = 10_000
    # No key of the file: the node's name, if the settings give one.
    host_name = ""


class ClusterSettings(Opaque):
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


class MqttSettings(Opaque):
    broker: str
    ca_file: "str | None" = None
    client_id: "str | None" = None
    keep_alive_ms = 60_000
    max_message_bytes = 2048
    password: "str | None" = None
    topic_prefix: "str | None" = None
    user: "str | None" = None


class NatsSettings(Opaque):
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
