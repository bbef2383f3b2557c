"""`boot()`, and what an app needs to be left in a field; see docs/device.md."""

from perdure._lazy import load, refuse_star_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.actor import Actor
    from perdure.actor.system import ActorSystem
    from perdure.device.clock import timestamp_ms as timestamp_ms
    from perdure.device.interrupt_queue import InterruptQueue as InterruptQueue
    from perdure.device.interrupts import InterruptCounter as InterruptCounter
    from perdure.device.interrupts import InterruptOverflow as InterruptOverflow
    from perdure.device.reset_timer import pause_watchdog as pause_watchdog
    from perdure.device.settings import Settings
    from perdure.device.settings import SettingsError as SettingsError
    from perdure.device.sleep import deep_sleep as deep_sleep
    from perdure.device.wifi import WifiConnected as WifiConnected
    from perdure.device.wifi import WifiDisconnected as WifiDisconnected
    from perdure.device.wifi import wifi_address as wifi_address
    from perdure.flash import FlashStore

    Kinds = dict[str, Callable[[str], Actor]] | None
    Homes = dict[str, Callable[[str], str]] | None

_EXPORTS = (
    "clock timestamp_ms ",
    "interrupts InterruptCounter InterruptOverflow ",
    "interrupt_queue InterruptQueue ",
    "reset_timer pause_watchdog ",
    "settings SettingsError ",
    "sleep deep_sleep ",
    "wifi WifiConnected WifiDisconnected wifi_address ",
)

# The system, its region and its store. A journal on JetStream has neither of those.
_booted: "tuple[ActorSystem, Any, Any] | None" = None
_settings: "Settings | None" = None
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)


def boot(
    kinds: "Kinds" = None, homes: "Homes" = None, *, journal_kib: "int | None" = None
) -> "ActorSystem":
    """A new actor system as perdure.json describes it, with a journal.

    `journal_kib` overrides the setting of that name. `kinds` and `homes` are for the
    cluster that the settings name, which becomes `system.cluster`. A system from an
    earlier call is shut down first, as a journal has one writer.
    """
    booting = load(__name__, "booting", ())
    try:
        system: ActorSystem = booting.boot(kinds, homes, journal_kib)
    finally:
        booting.unload_itself()
    return system


def flash_store() -> "FlashStore":
    """The store that `boot()` mounted, which knows its usage and wear."""
    if not _booted or not _booted[2]:
        why = "with a journal on JetStream" if _booted else "before perdure.boot()"
        raise RuntimeError("there is no flash store " + why)
    store: FlashStore = _booted[2]
    return store


def current_settings() -> "Settings":
    """What `boot()` read from this app's files. Before that, it reads them itself."""
    settings: Settings = _settings or load(__name__, "booting", ()).settings_only()
    return settings


# A function of the set-up code would keep all of its module on the heap, so what
# outlives the boot is made here.


def _bound(function: "Any", argument: object) -> "Callable[[], Any]":
    return lambda: function(argument)


def _journal_use(store: "FlashStore") -> "dict[str, int]":
    usage = store.usage()
    return {"journal_used": usage.used_bytes, "journal_capacity": usage.capacity_bytes}
