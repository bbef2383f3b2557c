"""Gives a node its name, with `{chip_id}` filled in; see docs/device.md#node-names."""

import os
from binascii import crc32, hexlify

from perdure.device.ports import is_laptop, machine_module, virtual_board
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.device.settings import Settings

CHIP_ID = "{chip_id}"
DEFAULT_NAME = "node-{chip_id}"
# `perdure run` sets it. A real board has no environment.
NAME_VARIABLE = "PERDURE_NODE_NAME"
_os: "Any" = os


def name_node(settings: "Settings", app_folder: str) -> None:
    """Fill in the node's name, and the MQTT client's id and topics."""
    mqtt, name = settings.mqtt, settings.node_name
    given = _os.getenv(NAME_VARIABLE) if is_laptop() or virtual_board() else None
    if given:
        own_names = name, mqtt and mqtt.client_id
        is_guest = CHIP_ID in given or given not in own_names
    else:
        is_for_board = bool(settings.wifi or settings.board)
        is_guest = is_for_board and is_laptop() and can_meet_a_board(settings)
    chip_id = _chip_id(app_folder)
    if name and settings.wifi:
        settings.wifi.host_name = name.replace(CHIP_ID, chip_id)
    name = name or DEFAULT_NAME
    name = given or (guest_name(name) if is_guest else name)
    settings.node_name = name.replace(CHIP_ID, chip_id)
    for key in ("client_id", "topic_prefix") if mqtt else ():
        if value := getattr(mqtt, key):
            if is_guest and CHIP_ID not in value:
                value += "-" + CHIP_ID
            setattr(mqtt, key, value.replace(CHIP_ID, chip_id))


def can_meet_a_board(settings: "Settings") -> bool:
    # No board can reach a member that listens only on loopback.
    is_open = settings.cluster and settings.cluster.host not in (
        "127.0.0.1",
        "localhost",
    )
    return bool(is_open or settings.mqtt or settings.nats)


def guest_name(name: str) -> str:
    """What to go by where `name` may be a board's."""
    if CHIP_ID in name:
        return name
    while len(name.encode()) > 47:  # A name has 64 bytes, and an id up to 16.
        name = name[:-1]
    return name + "-" + CHIP_ID


def _chip_id(app_folder: str) -> str:
    machine = machine_module()
    if hasattr(machine, "unique_id"):
        return hexlify(machine.unique_id()).decode()
    # The same at each run, so that a broker does not collect sessions.
    return "laptop-%08x" % crc32((_host_name() + app_folder).encode())


def _host_name() -> str:
    if not MICROPYTHON:
        import platform

        return str(platform.node())  # type: ignore[attr-defined,unused-ignore]
    try:
        with open("/etc/hostname") as file:
            return str(file.read(64))
    except OSError:
        return ""
