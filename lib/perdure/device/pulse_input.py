"""A pin whose pulses are being counted. pulse_pins.py sets one up.

A pulse is a fall from high to low, where each level has lasted `debounce_ms`. The level at
the start is taken as it is, so a switch that is closed then does not count.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# Totals wrap here, and so stay small ints, which take no heap.
COUNT_MASK = 0x1FFF_FFFF
# A reed bounces for a few ms at most, and an S0 pulse or pause lasts at least 30.
DEBOUNCE_MS = 10
# PIO's "in x, 29", which pushes the bits of COUNT_MASK and leaves the program as it was.
_PUSH_X = 0x403D

# By the pin's name.
inputs: "dict[str, PulseInput]" = {}


class PulseInput:
    """The total only grows, and its reader keeps the last one that it saw."""

    # Whether it counts while interrupts are held back.
    in_hardware = False
    is_open = True
    # Says whether the owner is still there. If not, another may take the pin.
    is_wanted: "Callable[[], object]"
    _total = 0

    def total(self) -> int:
        """The pulses so far, under COUNT_MASK. It still answers after `close`."""
        return self._total

    def close(self) -> None:
        if self.is_open:
            self._release()
            self.is_open = False

    def _release(self) -> None:
        raise NotImplementedError


class PioInput(PulseInput):
    """A state machine that runs the program of pulse_pio.py, which counts X down."""

    in_hardware = True
    # All the state machines of a block share one copy.
    program: "Any" = None

    def __init__(self, machine: "Any") -> None:
        self._machine = machine

    def total(self) -> int:
        if self.is_open:
            self._machine.exec(_PUSH_X)
            self._total = -self._machine.get() & COUNT_MASK
        return self._total

    def _release(self) -> None:
        self._machine.active(0)
        self._machine.irq(None)
        self.total()
