"""Waters at set times of day, and when Home Assistant opens the valve."""

from machine import Pin

pin = Pin(15, Pin.OUT, value=0)  # shut, before anything that can fail

import perdure
from perdure.device import DurableTimer, Schedule
from perdure.homeassistant import Device


def move(is_open: bool) -> None:
    if is_open:
        off.start(minutes.value * 60_000)  # first, so it never opens without an end
    pin.value(is_open)


def plan(times: str) -> None:
    schedule.change(at=times.strip() or [])  # A wrong time raises, and is refused.


system = perdure.boot()
garden = Device(system, "Garden")
valve = garden.valve("valve", on_change=move, safe=False, device_class="water")
minutes = garden.number("minutes", min=1, max=60, default=10, unit="min")
garden.text("times", default="6:00", max=80, check=plan, on_change=plan)
off = DurableTimer(system, "off", valve.set, False)
schedule = Schedule(system, "water", valve.set, True, at="6:00")
try:
    system.run_forever()
finally:
    pin.off()
