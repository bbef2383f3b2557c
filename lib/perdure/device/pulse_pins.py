"""Gives each pin one `PulseInput`, the best that this chip has.

This module then gives back its heap, so import it inside a function.
"""

import sys

from perdure._lazy import unload
from perdure.device.pulse_input import inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.device.pulse_input import PulseInput
    from perdure.toolbox import Toolbox

_MAX_DEBOUNCE_MS = 60_000


def open_input(
    pin: "Any",
    debounce_ms: int,
    toolbox: "Toolbox",
    is_wanted: "Callable[[], object]",
    notify: "Callable[[Any], object] | None" = None,
) -> "PulseInput":
    """`notify(anything)` is called at each pulse, perhaps from a hard interrupt."""
    if type(debounce_ms) is not int or not 0 <= debounce_ms <= _MAX_DEBOUNCE_MS:
        raise ValueError(
            "debounce_ms is an int from 0 to %d, not %r"
            % (_MAX_DEBOUNCE_MS, debounce_ms)
        )
    if type(pin) is int:
        from machine import Pin  # type: ignore[import-not-found,unused-ignore]

        pin = Pin(pin, Pin.IN, Pin.PULL_UP)
    elif not hasattr(pin, "irq"):
        raise TypeError("pulses come from a Pin or its number, not %r" % (pin,))
    # An RP2 prints "Pin(GPIO15, mode=IN)", and others "Pin(15)".
    name = str(pin)[4:-1].split(",")[0]
    for other, earlier in inputs.items():
        if not earlier.is_wanted():
            earlier.close()
        elif other == name and earlier.is_open:
            raise ValueError("pin %s is counted already; close() that first" % name)
    made: "PulseInput | None" = None
    # PIO reaches only the first 32 pins, unless its whole block is moved.
    if sys.platform == "rp2" and name[:4] == "GPIO" and int(name[4:]) < 32:
        from perdure.device.pulse_pio import pio_input

        made = pio_input(pin, debounce_ms, notify)
    if made is None:
        from perdure.device.pulse_edges import edge_input

        made = edge_input(pin, debounce_ms, toolbox, notify)
    made.is_wanted = is_wanted
    inputs[name] = made
    unload("perdure.device", "pulse_pins pulse_pio")
    return made
