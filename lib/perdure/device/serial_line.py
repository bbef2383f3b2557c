"""Opens the UART that a cluster's settings name, or on a laptop the serial port."""

import sys

from perdure.device.ports import board_module, is_laptop
from perdure.remote.contracts import RemoteError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.device.settings import ClusterSettings

# Two of the largest frames, so that a slow handler loses none and no write waits.
_BUFFER_BYTES = 2560


def open_line(system: "ActorSystem", own: "ClusterSettings") -> "Any":
    """It is closed when `system` has shut down."""
    try:
        line = _serial_port(own) if is_laptop() else _uart(own)
    except (OSError, ValueError, ImportError) as error:
        reason = str(error)
    else:
        system.on_shutdown(getattr(line, "deinit", None) or line.close)
        return line
    raise RemoteError("cannot open the cluster's uart, %r: %s" % (own.uart, reason))


def _uart(own: "ClusterSettings") -> "Any":
    machine = board_module("machine")
    if not hasattr(machine, "UART"):
        raise ValueError("this board has none")
    if type(own.uart) is not int:
        raise ValueError("on a board it is a number, such as 1")
    pins = {
        name: machine.Pin(getattr(own, name))
        for name in ("tx", "rx")
        if getattr(own, name) is not None
    }
    return machine.UART(
        own.uart, own.baudrate, rxbuf=_BUFFER_BYTES, txbuf=_BUFFER_BYTES, **pins
    )


def _serial_port(own: "ClusterSettings") -> "Any":
    if type(own.uart) is not str:
        raise ValueError('on a laptop it is a port, such as "/dev/ttyUSB0" or "COM3"')
    if sys.implementation.name != "micropython":
        serial: Any = __import__("serial")
        return serial.Serial(own.uart, own.baudrate, timeout=0, exclusive=True)
    termios: Any = __import__("termios")
    speed = getattr(termios, "B%d" % own.baudrate, None)
    if speed is None:
        raise ValueError("this MicroPython cannot set %d baud" % own.baudrate)
    terminal = open(own.uart, "r+b")
    try:
        termios.setraw(terminal.fileno())
        modes = termios.tcgetattr(terminal.fileno())
        modes[4] = modes[5] = speed
        termios.tcsetattr(terminal.fileno(), termios.TCSANOW, modes)
    except OSError:
        terminal.close()
        raise
    return terminal
