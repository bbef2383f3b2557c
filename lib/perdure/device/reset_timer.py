"""The chip's watchdog timer, which outlives a soft reset, on each port."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_PAUSE_MS = 3_600_000
_timer: "ResetTimer | None" = None


class ResetTimer:
    """`machine.WDT` as an ESP32 has it: it never stops, but takes a new timeout.

    Without one, as on a laptop, this does nothing.
    """

    # What `start` was last given, or 0 while it is paused.
    timeout_ms = 0
    # Names the actor that is running, for a port that can take a name across a reset.
    suspect: "Callable[[], str] | None" = None
    # The cause of a reset stays readable, and must not be counted a second time.
    cause_was_read = False
    _wdt: "Any" = None

    def __init__(self, machine: "Any") -> None:
        self.machine = machine

    def start(self, timeout_ms: int) -> None:
        self.timeout_ms = timeout_ms
        while self.machine is not None:
            try:
                self._wdt = self.machine.WDT(timeout=timeout_ms)
                return self.feed()
            except ValueError:  # More than this chip can count.
                if timeout_ms < 4000:
                    raise
                timeout_ms //= 2

    def feed(self) -> None:
        if self._wdt is not None:
            self._wdt.feed()

    def pause(self) -> None:
        self.start(_PAUSE_MS)
        self.timeout_ms = 0

    def culprit(self) -> "str | None":
        """None unless this timer caused the last reset. Else whom for, or ""."""
        cause = getattr(self.machine, "WDT_RESET", None)
        return "" if cause and self.machine.reset_cause() == cause else None


def reset_timer() -> ResetTimer:
    global _timer
    if _timer is None:
        from perdure.device.ports import board_module, is_rp2

        machine = board_module("machine")
        if is_rp2():
            from perdure.device.reset_timer_rp2 import Rp2ResetTimer

            _timer = Rp2ResetTimer(machine)
        else:
            _timer = ResetTimer(machine if hasattr(machine, "WDT") else None)
    return _timer


def pause_watchdog() -> None:
    """Hold the watchdog off until actors run again; on an ESP32 for an hour at most."""
    reset_timer().pause()
