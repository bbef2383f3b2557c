"""Chooses the serial port of the board that the user means."""

import argparse

from serial.tools.list_ports import comports

from perdure_tools.errors import CommandError

AUTO = "auto"


def add_port_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port",
        default=AUTO,
        help="the board's serial port (default: the one attached board)",
    )


def attached() -> list[str]:
    """The USB serial ports, which are listed without being opened."""
    return sorted(str(port.device) for port in comports() if port.vid is not None)


def exists(name: str) -> bool:
    """Whether the system lists such a port, on USB or not."""
    return any(port.device.upper() == name.upper() for port in comports())


def choose(port: str) -> str:
    if port != AUTO:
        return port
    ports = attached()
    if not ports:
        raise CommandError("no board is attached. Plug one in, or name its port.")
    if len(ports) > 1:
        raise CommandError(f"several boards are attached; name one: {', '.join(ports)}")
    return ports[0]
