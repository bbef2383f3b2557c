"""Counts pulses by a pin's interrupt, with the help of an ESP32's PCNT if there is one.

All handlers are soft, as an ESP32's must be. So they run late, and see the pin's level as
it is by then.
"""

from perdure.device.ports import esp32_module, virtual_board
from perdure.device.pulse_input import COUNT_MASK, PulseInput
from perdure.device.ticker import start_ticks, stop_ticks, tick_until_idle
from perdure.toolbox import TICKS_MASK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.device.pulse_pcnt import Pcnt
    from perdure.toolbox import Toolbox

    Notify = Callable[[Any], object] | None

_TICK_MS = 10
# A longer time between two samples is a stall. After a shorter one, enough is left of a
# 30 ms pulse to pass the usual debounce.
_STALL_MS = 20

# How many changes of level must come without a bounce before PCNT's count is believed:
# at the start, and after a bounce.
_CLEAN_AT_FIRST, _CLEAN_AGAIN = 8, 200


class _SoftInput(PulseInput):
    def __init__(self, pin: "Any", notify: "Notify", pcnt: "Pcnt | None") -> None:
        self._pin, self._notify, self._pcnt = pin, notify, pcnt
        self._on_tick = self._sample  # Bound once, for `stop_ticks`.
        self._is_virtual = bool(virtual_board())
        if self._is_virtual:
            tick_until_idle()

    def _sample(self, edge: object = None) -> bool:
        """Called by the ticker, and with the pin by its interrupt. True if idle."""
        raise NotImplementedError

    def _add(self, pulses: int) -> None:
        if pulses and self.is_open:
            self._total = (self._total + pulses) & COUNT_MASK
            if self._notify:
                self._notify(self)

    def _release(self) -> None:
        self._pin.irq(None)
        stop_ticks(self._on_tick)
        self._sample()
        pcnt, self._pcnt = self._pcnt, None
        if pcnt:
            pcnt.close()


class FallingEdges(_SoftInput):
    """Counts each one, with no debouncing."""

    def __init__(self, pin: "Any", notify: "Notify", pcnt: "Pcnt | None") -> None:
        super().__init__(pin, notify, pcnt)
        if pcnt:
            self.in_hardware = True
            start_ticks(self._on_tick, _TICK_MS)
        else:
            pin.irq(self._sample, pin.IRQ_FALLING)

    def _sample(self, edge: object = None) -> bool:
        if self._is_virtual:
            tick_until_idle()
        self._add(self._pcnt.new_falls() if self._pcnt else int(edge is not None))
        return False


class Debouncer(_SoftInput):
    """Times each level. The ticks end the wait for one that stays, and reveal stalls.

    No edge in a stall, such as an erase, can be timed. One there is far likelier to be a
    pulse than noise, so it is believed. If PCNT shows that the signal never bounces, its
    count of the stall's edges is believed too.
    """

    def __init__(
        self,
        pin: "Any",
        debounce_ms: int,
        toolbox: "Toolbox",
        notify: "Notify",
        pcnt: "Pcnt | None",
    ) -> None:
        super().__init__(pin, notify, pcnt)
        self._debounce_ms = debounce_ms
        # On the virtual board, pulses wait until the program can see them.
        self._stall_ms = TICKS_MASK if self._is_virtual else max(debounce_ms, _STALL_MS)
        self._ticks_ms = toolbox.ticks_ms
        # The level at the last sample, and the debounced one.
        self._level = self._state = pin.value()
        self._sampled_at = self._ticks_ms()
        # The last edge, until its level has lasted.
        self._edge_at: "int | None" = None
        # The end of a stall, while the handler of an edge in it may still be queued.
        self._stall_end: "int | None" = None
        # Since a level last lasted: whether an edge was believed without being timed,
        # and the falls that PCNT has seen beyond the pulses counted.
        self._has_guessed = False
        self._surplus = 0
        self._clean_changes_needed = _CLEAN_AT_FIRST
        start_ticks(self._on_tick, _TICK_MS)
        pin.irq(self._sample, pin.IRQ_FALLING | pin.IRQ_RISING)

    def _sample(self, edge: object = None) -> bool:
        now, level = self._ticks_ms(), self._pin.value()
        falls = self._pcnt.new_falls() if self._pcnt else 0
        has_edge = edge is not None or level != self._level
        if (now - self._sampled_at) & TICKS_MASK > self._stall_ms:
            self._stall_end = now
        elif self._stall_end is not None:
            if (now - self._stall_end) & TICKS_MASK >= _TICK_MS:
                self._stall_end = None
        self._sampled_at = now
        pulses = 0
        if self._stall_end is None:
            if self._edge_at is not None:
                if (now - self._edge_at) & TICKS_MASK >= self._debounce_ms:
                    pulses = self._settle()
        elif has_edge or falls:
            # After a guess, the same level again is only more of that edge's bounces.
            is_repeat = self._has_guessed and level == self._level
            pulses = self._enter(level if is_repeat else 1 - self._state)
            self._stall_end, self._has_guessed = None, True
        if has_edge or falls:
            self._level, self._edge_at = level, now
            self._surplus += falls
            if self._is_virtual:
                tick_until_idle()
        self._add(pulses)
        return self._edge_at is None

    def _enter(self, state: int) -> int:
        """Returns the number of pulses that this makes."""
        pulses = int(self._state > state)
        self._state = state
        self._surplus -= pulses
        return pulses

    def _settle(self) -> int:
        """The level has lasted. Returns the number of new pulses."""
        pulses = self._enter(self._level)
        if self._has_guessed:
            if not self._clean_changes_needed:
                pulses += max(self._surplus, 0)
        elif self._surplus:
            self._clean_changes_needed = _CLEAN_AGAIN
        elif self._clean_changes_needed:
            self._clean_changes_needed -= 1
        self._edge_at, self._has_guessed, self._surplus = None, False, 0
        return pulses


def edge_input(
    pin: "Any", debounce_ms: int, toolbox: "Toolbox", notify: "Notify"
) -> PulseInput:
    pcnt = None
    if hasattr(esp32_module(), "PCNT"):
        from perdure.device.pulse_pcnt import free_pcnt

        pcnt = free_pcnt(esp32_module().PCNT, pin)
    if debounce_ms:
        return Debouncer(pin, debounce_ms, toolbox, notify, pcnt)
    return FallingEdges(pin, notify, pcnt)
