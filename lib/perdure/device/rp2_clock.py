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

# Each register gets 30 bits, since `mem32` may read a larger number back as negative.
_MASK = 0x3FFF_FFFF
_CHECK = 0x2C10_C401  # Its last digit is the version.


def save_time(time_ms: int) -> None:
    """Call this just before the reset, with the time or with how far an era has come."""
    registers, at = machine_module().mem32, _scratch5()
    registers[at] = low = time_ms & _MASK
    registers[at + 4] = high = time_ms >> 30
    registers[at + 8] = low ^ high ^ _CHECK


def restore_time(toolbox: "Toolbox") -> None:
    """Set the clock if this boot ends a deep sleep, unless the app has done so."""
    machine, at = machine_module(), _scratch5()
    if not hasattr(machine, "RTC"):
        return
    registers = machine.mem32
    if registers[at] ^ registers[at + 4] ^ registers[at + 8] == _CHECK:
        from perdure.device.clock import EARLIEST_MS, date_ms
        from perdure.device.rtc import LATEST_MS, write_rtc

        # The ticks count from the reset.
        time_ms = (registers[at + 4] << 30 | registers[at]) + toolbox.ticks_ms()
        registers[at] = registers[at + 4] = registers[at + 8] = 0
        if time_ms < EARLIEST_MS:
            toolbox.era_start_ms = toolbox.now_ms() - time_ms
        elif date_ms(toolbox) is None and time_ms < LATEST_MS:
            write_rtc(toolbox, time_ms)


def _scratch5() -> int:
    return 0x400D_8020 if "RP2350" in _sys.implementation._machine else 0x4005_8020
