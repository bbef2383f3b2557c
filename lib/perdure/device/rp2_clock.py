"""Carries an RP2's time through the reset that ends a deep sleep.

It waits in the watchdog's scratch registers 5 to 7, which the boot ROM reads only if
register 4 asks it to. `machine.reset()` clears that one.
"""

import sys

from perdure.device.ports import machine_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.toolbox import Toolbox

_sys: "Any" = sys

_SCRATCH5 = 0x20
# Each register gets 30 bits, since `mem32` may read a larger number back as negative.
_MASK = 0x3FFF_FFFF
_CHECK = 0x2C10_C401  # Its last digit is the version.


def save_time(
    machine: "Any", toolbox: "Toolbox", time_ms: "int | None", ahead_ms: int = 0
) -> None:
    """For a reset in `ahead_ms`. With no time, this saves how far the era has come."""
    if time_ms is None:
        if toolbox.era_start_ms is None:
            return forget_time(machine)
        time_ms = toolbox.now_ms() - toolbox.era_start_ms
    low, high = time_ms + ahead_ms & _MASK, time_ms + ahead_ms >> 30
    _write(machine, low, high, low ^ high ^ _CHECK)


def forget_time(machine: "Any") -> None:
    _write(machine, 0, 0, 0)


def restore_time(toolbox: "Toolbox") -> None:
    """Set the clock if this boot ends a deep sleep, unless the app has done so."""
    if toolbox.duty_cycle:  # It has taken the time, and keeps the registers.
        toolbox.duty_cycle._hand_time_to(toolbox)
        return
    machine, at = machine_module(), watchdog_address() + _SCRATCH5
    if not hasattr(machine, "RTC"):
        return
    registers = machine.mem32
    if registers[at] ^ registers[at + 4] ^ registers[at + 8] == _CHECK:
        from perdure.device.clock import EARLIEST_MS, date_ms
        from perdure.device.rtc import LATEST_MS, write_rtc

        # The ticks count from the reset.
        time_ms = (registers[at + 4] << 30 | registers[at]) + toolbox.ticks_ms()
        forget_time(machine)
        if time_ms < EARLIEST_MS:
            toolbox.era_start_ms = toolbox.now_ms() - time_ms
        elif date_ms(toolbox) is None and time_ms < LATEST_MS:
            write_rtc(toolbox, time_ms)


def watchdog_address() -> int:
    return 0x400D_8000 if "RP2350" in _sys.implementation._machine else 0x4005_8000


def _write(machine: "Any", low: int, high: int, check: int) -> None:
    registers, at = machine.mem32, watchdog_address() + _SCRATCH5
    registers[at], registers[at + 4], registers[at + 8] = low, high, check
