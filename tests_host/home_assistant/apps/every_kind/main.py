"""Has an entity of each kind, and prints each state that it applies."""

from machine import Pin

import perdure
from perdure.homeassistant import Device
from perdure.persistence import PersistentActor


class Doser(PersistentActor):
    persistence_id = "doser"
    doses = 0

    def pre_start(self):
        doses.set(self.doses)

    def receive_command(self, command):
        self.persist(1, self.receive_recover)

    def receive_recover(self, event):
        self.doses += event
        doses.set(self.doses)


def printer(name):
    return lambda value: print("applied", name, value)


def act():
    """Changes every kind from the board's side."""
    litres.add(5)
    temperature.set(litres.value + 0.5)
    bell.fire("knock")
    pump.set(False)
    valve.set(False)
    minutes.set(7)
    mode.set("eco")
    note.set("")


system = perdure.boot()
litres = system.store.counter("litres")
garden = Device(system, "Garden")
garden.sensor("water", litres, device_class="water", unit="L")
garden.sensor("due", lambda: 1_900_000_000_000, device_class="timestamp")
temperature = garden.sensor("temperature", device_class="temperature", unit="°C")
temperature.set(litres.value + 0.5)
doses = garden.sensor("doses")
garden.binary_sensor("door", Pin(10, Pin.IN).value, every_ms=100, device_class="door")
pump = garden.switch("pump", on_change=Pin(11, Pin.OUT).value)
valve = garden.valve("main", on_change=Pin(12, Pin.OUT).value, safe=False)
minutes = garden.number(
    "minutes", min=1, max=60, default=10, on_change=printer("minutes")
)
mode = garden.select("mode", ["eco", "{{ föhn }}"], on_change=printer("mode"))
note = garden.text("note", max=20, on_change=printer("note"))
bell = garden.event("bell", ["ring", "knock"], device_class="doorbell")
garden.button("act", act)
garden.button("dose", system.spawn(Doser))
garden.button("fail", lambda: 1 // 0)
system.run_forever()
