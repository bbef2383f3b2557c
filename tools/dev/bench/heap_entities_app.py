"""A greenhouse with thirty entities. It is the main.py of `heap_devices.Entities`."""

import perdure
from perdure.homeassistant import Command, Device

system = perdure.boot()
litres, cycles = system.store.counter("litres"), system.store.counter("cycles")
config, soil = system.store.dict("config"), system.store.log("soil")


class Valves(perdure.Actor):
    def receive(self, command: Command) -> None:
        if command.value:
            cycles.add(1)


def measure() -> None:
    for _ in range(100):
        soil.append({"moisture": litres.add(1) % 100, "celsius": 21.5})
    pressure.set(litres.value / 100)
    mode.set("measured")
    dry.set(True)
    door.set(False)
    ring.fire()
    alert.fire("frost")


def fail() -> None:
    raise ValueError("on purpose")


valves = system.spawn(Valves)
device = Device(system, "Greenhouse")
device.sensor("Litres", litres, device_class="water", unit="L")
device.sensor("Cycles", cycles)
device.sensor("Soil", soil, key="moisture", device_class="moisture", unit="%")
device.sensor("Air", soil, key="celsius", device_class="temperature", unit="°C")
device.sensor("Battery", lambda: 3.7, device_class="voltage", unit="V")
pressure = device.sensor("Pressure", device_class="pressure", unit="bar")
mode = device.sensor("Mode", icon="mdi:sprout")
dry = device.binary_sensor("Dry", device_class="problem")
door = device.binary_sensor("Door", device_class="door")
device.binary_sensor("Rain", lambda: False, device_class="moisture")
for zone in "North", "South", "East", "West":
    device.valve(zone, safe=False, on_change=valves, device_class="water")
    device.number(zone + "Minutes", config, max=120, unit="min", category="config")
for name in "Light", "Fan", "Heater":
    device.switch(name, on_change=lambda is_on: None)
device.select("Season", ("Spring", "Summer", "Autumn", "Winter"))
device.select("Crop", ("Tomatoes", "Beans"), config)
device.text("Note")
device.text("Keeper", config, max=32)
device.button("Measure", measure)
device.button("Fail", fail)
device.button("Stop", system.shutdown)
ring = device.event("Bell", ("ring",), device_class="doorbell")
alert = device.event("Alert", ("heat", "frost"))
system.run_forever()
print("stopped")
