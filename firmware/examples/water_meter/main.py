"""A water meter that keeps its count, and its leak alarm, through power cuts.

A litre is safe once it has been printed. If perdure.json names an MQTT broker, Home
Assistant shows both.
"""

from machine import Pin

import perdure
from perdure.device import count_pulses
from perdure.homeassistant import Device

system = perdure.boot()
litres, at_pause = system.store.counter("litres"), system.store.counter("at-pause")
if system.store.has_actor("water-meter"):  # An earlier meter ran on this board.
    from upgrade import carry_over  # type: ignore[import-not-found]

    carry_over(litres, at_pause)
meter = Device(system)
meter.sensor("litres", litres, device_class="water", unit="L")
leak = meter.binary_sensor("leak", device_class="moisture")


class LeakWatch(perdure.Actor):
    # It is a leak if 500 litres flow without the water stopping for 15 minutes.
    def receive(self, total: "int | None") -> None:
        if total is None:  # The water has stopped.
            at_pause.set(total := litres.value)
        if total > at_pause.value:
            self.start_timer("pause", None, 15 * 60_000)
        leak.set(total - at_pause.value >= 500)
        Pin(14, Pin.OUT, value=leak.value)  # high while there is a leak
        print(total, "litres, LEAK" if leak.value else "litres")


watch = system.spawn(LeakWatch)
watch.tell(litres.value)
# A reed switch or a Hall sensor pulls this pin to ground once a litre.
count_pulses(15, litres, batch_ms=0, on_change=watch.tell)
system.run_forever()
