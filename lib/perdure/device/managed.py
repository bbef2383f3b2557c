"""What `boot()` does for the setting "management". On a laptop, that is nothing."""

from perdure.device.ports import is_laptop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.device.settings import Settings


def begin_recording(settings: "Settings") -> "Any":
    """The console that keeps the log. The first call comes before anything is printed."""
    if is_laptop():
        return None
    try:
        from perdure.management.console import record_console
    except ImportError:
        from perdure.device.network import not_installed

        raise not_installed("management")
    return record_console(settings.secret_texts)


def start_management(
    system: "ActorSystem", settings: "Settings", root: str, safe_mode_ms: int = 0
) -> None:
    """Make `system.management`. With both a broker and NATS, it uses the broker."""
    console = begin_recording(settings)
    if not console:
        return
    # First, since imports that nest deeply overflow a board's stack.
    import perdure.management.listener  # noqa: F401

    if settings.mqtt:
        from perdure.management.over_mqtt import MqttListener

        MqttListener(system, settings, root, console, safe_mode_ms)
    elif settings.nats:
        from perdure.management.over_nats import NatsListener

        NatsListener(system, settings, root, console, safe_mode_ms)


def connect_in_safe_mode(
    system: "ActorSystem", settings: "Settings", root: str, hold_ms: int
) -> None:
    if settings.mqtt:
        from perdure.device.network import connect_mqtt
        from perdure.mqtt import topic_level

        # As another client, or the broker would hand over the commands that it has kept
        # for the app, and its status would say "online".
        own = settings.mqtt
        client_id = own.client_id or str(settings.node_name)
        prefix = own.topic_prefix or "perdure/" + topic_level(client_id)
        own.client_id, own.topic_prefix = client_id + "-safe", prefix + "/safe"
        connect_mqtt(system, settings, root)
    elif settings.nats:
        from perdure.device.network import connect_nats

        connect_nats(system, settings, root)
    start_management(system, settings, root, hold_ms)
