"""What a device may declare is what Home Assistant takes."""

import pytest

from dev.servers.process import wait_until
from perdure.homeassistant import Device
from perdure.testkit import Rig

NAMES = [
    "a b",
    "a_b",
    "+/#",
    "Küche 水 💧",
    '"{{ 1 / 0 }}\\',
    "a\n\0b",
    "x" * 255,
    "None",
]
REQUIRED = {"button": [print], "event": [["ring"]]}


def declare(device, component, name, **options):
    return getattr(device, component)(name, *REQUIRED.get(component, []), **options)


class Trial:
    """Declares entities on one device after another."""

    def __init__(self):
        self.rig, self.count = Rig(quiet=True), 0

    def accepts(self, component, **options):
        if self.count % 60 == 0:
            self.device = Device(self.rig.reboot())
            self.count += 1
        try:
            declare(self.device, component, str(self.count), **options)
        except ValueError:
            return False
        self.count += 1
        return True


@pytest.fixture
def classes(home):
    return home.ask("device_classes")


def test_the_classes_units_and_names_that_a_device_takes_are_home_assistants(
    home, mosquitto, classes
):
    every_class = {name for of_component in classes.values() for name in of_component}
    every_unit = {unit for units, _ in classes["sensor"].values() for unit in units}
    wanted, is_accepted = [], Trial().accepts
    for component, known in classes.items():
        for name in every_class - set(known):
            assert not is_accepted(component, device_class=name), (component, name)
        for name, (units, state_classes) in known.items():
            options = {"device_class": name}
            if units:
                taken = {
                    unit
                    for unit in (every_unit if component == "sensor" else units)
                    if is_accepted(component, unit=unit, **options)
                }
                assert taken == set(units), name
                options["unit"] = units[0]
            for each in {"measurement", "total", "total_increasing"} & {*state_classes}:
                assert is_accepted(component, state_class=each, **options), name
            wanted.append((component, f"{component} {name}", options))
    wanted += [("switch", name, {}) for name in NAMES]

    for start in range(0, len(wanted), 60):
        rig = Rig(quiet=True)
        broker = rig.add_broker(f"Gerät/{start}")
        device = Device(rig.system, NAMES[4], diagnostics=False)
        for component, name, options in wanted[start : start + 60]:
            entity = declare(device, component, name, **options)
            if "sensor" in component:
                is_date = options["device_class"] == "date"
                entity.set("2030-01-01" if is_date else 1_900_000_000_000)
        for message in broker.messages():
            mosquitto.publish(message.topic, message.payload, retain=True)

    def names():
        return sorted(entry["name"] for entry in home.ask("registry").values())

    def silent():
        states = home.ask("states")
        unknown = [name for name in states if states[name]["state"][:2] == "un"]
        return [name for name in unknown if not name.startswith(("button", "event"))]

    wait_until(lambda: len(home.ask("states")) == len(wanted), lambda: home.log, 0.2)
    wait_until(lambda: not silent(), silent, 0.2)
    assert names() == sorted(name for _, name, _ in wanted)
    # It warns of a sensor's class only as it makes the statistics.
    water = next(name for name in home.ask("states") if name.endswith("sensor_water"))
    assert home.ask("consumption", entity_id=water) == 0
