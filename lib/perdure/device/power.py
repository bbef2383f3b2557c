"""Puts the chip to sleep. Waking is a boot."""

from perdure.device.clock import date_ms
from perdure.device.ports import is_rp2, machine_module
from perdure.device.rp2_clock import save_time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.toolbox import Toolbox

_LONGEST_RP2_NAP_MS = 3_600_000


def power_down(toolbox: "Toolbox", ms: "int | None") -> None:
    """`toolbox` has the time that is to be kept. Returns only where nothing sleeps."""
    machine = machine_module()
    if not hasattr(machine, "deepsleep"):
        toolbox.log("there is no deep sleep here, so the app ends")
    elif ms is None:
        machine.deepsleep()
    elif not is_rp2():
        machine.deepsleep(ms)
    else:
        # There `deepsleep` is one `lightsleep` and a reset. It would refuse over 71
        # minutes, and end at any interrupt.
        now_ms = toolbox.now_ms
        time_ms, start_ms = date_ms(toolbox), now_ms()
        try:
            while (left_ms := start_ms + ms - now_ms()) > 0:
                machine.lightsleep(min(left_ms, _LONGEST_RP2_NAP_MS))
        except KeyboardInterrupt:
            # An RP2040's clock stands still in a light sleep, but its ticks go on.
            if time_ms:
                from perdure.device.rtc import write_rtc

                write_rtc(toolbox, time_ms + now_ms() - start_ms)
            raise
        save_time(machine, toolbox, time_ms and time_ms + now_ms() - start_ms)
        machine.reset()
