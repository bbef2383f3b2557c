"""An ESP32's pulse counter, which counts falling edges through erases, bounces included."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_UNITS = 8
# A power of two, so that a difference is right whether the unit restarts here or at 2**16.
_LIMIT = 16_384
_FILTER = 1023  # The most, in cycles of 80 MHz: 12.8 us, far less than a bounce.

_units_in_use: "list[int]" = []


class Pcnt:
    """`kind` is `esp32.PCNT`."""

    def __init__(self, kind: "Any", number: int, pin: "Any") -> None:
        self._unit = unit = kind(number)
        unit.init(pin=pin, falling=kind.INCREMENT, filter=_FILTER, max=_LIMIT)
        unit.start()
        self._number, self._reading = number, 0
        _units_in_use.append(number)

    def new_falls(self) -> int:
        reading: int = self._unit.value()
        falls = (reading - self._reading) % _LIMIT
        self._reading = reading
        return falls

    def close(self) -> None:
        self._unit.deinit()
        _units_in_use.remove(self._number)


def free_pcnt(kind: "Any", pin: "Any") -> "Pcnt | None":
    """From the top, since apps count from 0, and MicroPython does not say which they use."""
    for number in range(_MOST_UNITS - 1, -1, -1):
        if number not in _units_in_use:
            try:
                return Pcnt(kind, number, pin)
            except ValueError:
                pass  # This chip has fewer.
    return None
