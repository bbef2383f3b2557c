"""Counts its wakes, and sleeps for as many seconds as Home Assistant has set."""

import perdure
from perdure.device import deep_sleep
from perdure.homeassistant import Device


class Sleeper(perdure.Actor):
    def pre_start(self):
        self.start_timer("sleep", "sleep", 1500)

    def receive(self, message):
        print("sleeps for", seconds.value)
        deep_sleep(system, seconds.value * 1000)


system = perdure.boot()
wakes = system.store.counter("wakes")
wakes.add(1)
gauge = Device(system, "Gauge")
gauge.sensor("wakes", wakes)
seconds = gauge.number("seconds", min=1, max=100, default=1, queued=True)
system.spawn(Sleeper)
system.run_forever()
