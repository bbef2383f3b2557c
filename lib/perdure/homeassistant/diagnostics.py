"""The sensors by which a board that nobody can reach tells how it is."""

import gc

from perdure.device.ports import is_rp2, machine_module
from perdure.device.rp2_clock import watchdog_address
from perdure.device.startup import wifi_station
from perdure.homeassistant.sensors import Sensor
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem
    from perdure.homeassistant.bridge import Bridge

_gc: "Any" = gc

_EVERY_MS = 240_000
_CRASH_EVERY_MS = 10_000
# The erases of a block that the boards' NOR flash is rated for.
_RATED_ERASES = 100_000
_RP2_REASON, _RP2_TIMED_OUT = 8, 1


def add_diagnostics(system: "ActorSystem", bridge: "Bridge") -> None:
    """Each is left out where the machine has no such thing."""

    def add(
        name: str,
        read: "Callable[[], object]",
        unit: "str | None" = None,
        device_class: "str | None" = None,
        every_ms: int = _EVERY_MS,
    ) -> None:
        options = {"device_class": device_class, "category": "diagnostic"}
        config = {"unit_of_meas": unit}
        sensor = Sensor(system, name, config, read, None, every_ms, **options)
        # No name of the app's gives such an id.
        sensor.id = "sensor/board-" + name.lower().replace(" ", "-")
        bridge.add_entity(sensor)

    toolbox: Any = system.toolbox
    usage, station = system.store.usage, wifi_station(system)
    add("Uptime", lambda: toolbox.now_ms() // 1000, "s", "duration")
    if MICROPYTHON:
        add("Free heap", _free_heap, "B", "data_size")
    if station and station.has_radio:
        add("Signal", station.signal_dbm, "dBm", "signal_strength")
    add("Journal use", lambda: _percent_held(usage()), "%")
    add("Flash life", lambda: _percent_of_life_left(usage()), "%")
    cause = _reset_cause(machine_module())
    if cause:
        add("Last reset", lambda: cause)
    if hasattr(toolbox, "crash_log"):
        toolbox.crash_log.last_crash()  # Now, while the heap has a gap for a file.
        add("Last crash", toolbox.crash_log.last_crash, every_ms=_CRASH_EVERY_MS)


def _free_heap() -> int:
    gc.collect()
    return int(_gc.mem_free())


def _percent_held(usage: "Any") -> int:
    """Without old entries that go when their room is needed, as they fill any journal."""
    held = usage.used_bytes - usage.expendable_bytes
    return int(min(100 * held // usage.capacity_bytes, 100))


def _percent_of_life_left(usage: "Any") -> int:
    return int(max(100 - 100 * max(usage.erase_counts) // _RATED_ERASES, 0))


def _reset_cause(machine: "Any") -> "str | None":
    if not hasattr(machine, "reset_cause"):
        return None
    cause = machine.reset_cause()
    if cause == machine.PWRON_RESET:
        return "power"
    if cause == getattr(machine, "DEEPSLEEP_RESET", None):
        return "sleep"
    # An RP2 does all its resets through the watchdog, also those that end a sleep.
    if cause == machine.WDT_RESET and (
        not is_rp2() or machine.mem32[watchdog_address() + _RP2_REASON] & _RP2_TIMED_OUT
    ):
        return "watchdog"
    return "reset"
