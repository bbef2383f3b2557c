"""A store on simulated flash, with a clock that a test moves and sets."""

from perdure.device.eras import EraClock
from perdure.flash import Engine
from perdure.store import Store
from perdure.testkit.nor_flash import SimulatedFlash
from perdure.testkit.virtual_toolbox import VirtualToolbox

NOON_MS = 1_780_315_200_000  # 2026-06-01T12:00Z


def store_on(flash, seed=0):
    """The store as a boot finds it, with a clock that is not set."""
    flash.power_on()
    return Store(Engine(flash), EraClock(VirtualToolbox(seed, quiet=True)))


def new_store(blocks=16):
    flash = SimulatedFlash(blocks)
    return store_on(flash), flash


def writes(flash):
    return flash.programs + flash.erases


def values_of(value, after=0):
    return [entry.value for entry in value.entries(after)]


def numbers_of(value, after=0):
    return [entry.sequence_nr for entry in value.entries(after)]


def times_of(value):
    return [entry.time_ms for entry in value.entries()]
