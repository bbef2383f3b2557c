"""`boot()`, and what an app needs to be left in a field; see docs/device.md."""

import os
import sys

from perdure._lazy import load, tidily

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
    try:
        system: ActorSystem = tidily(_boot, kinds, homes, journal_kib)
    except BaseException as error:
        if _settings and _settings.watchdog_ms:
            load(__name__, "safe_mode", ()).boot_failed(error, _settings._hidden)
        raise
    if system.cluster:
        from perdure.device.clustering import collect_often

        collect_often()
    return system


def _boot(kinds: "Kinds", homes: "Homes", journal_kib: "int | None") -> "ActorSystem":
    global _booted, _settings
    from perdure.device.placement import blocks_in, find_settings, folders, open_region

    app_folder, state_folder = folders()
    settings = find_settings(app_folder)
    _unload("device", "cluster_rules mqtt_rules nats_rules settings_rules strict_json")
    if _booted is not None:
        try:
            _booted[0].shutdown()
        finally:
            if _booted[1]:
                _booted[1].close()
        _booted = None
    _settings = settings
    watchdog_ms = settings and settings.watchdog_ms
    if watchdog_ms:
        failed_boots = load(__name__, "safe_mode", ()).begin_boot(state_folder)
    if (kinds or homes) and not (settings and settings.cluster):
        raise load(__name__, "SettingsError", _EXPORTS)(
            'boot() was given kinds or homes, but there is no "cluster" in '
            "%sperdure.json" % app_folder
        )
    if settings and journal_kib is None:
        journal_kib = settings.journal_kib
    nats = settings and settings.nats
    region = store = None
    if not nats or nats.journal == "flash":
        region = open_region(blocks_in(journal_kib))
    del blocks_in, find_settings, folders, open_region
    _unload("device", "placement board safe_mode")
    _unload("flash.regions", "block_map folder mounts")
    try:
        # Only now, so that these never share the heap with the set-up code.
        from perdure.actor.system import ActorSystem
        from perdure.persistence import PersistenceExtensionId

        if region:
            from perdure.flash import FlashStore

            store = FlashStore(region, store_id=int.from_bytes(os.urandom(4), "big"))
            _unload("flash", "mount formatting")
        # The largest modules have been compiled by now, with the most heap to spare.
        from perdure.device.toolbox import DeviceToolbox

        toolbox = DeviceToolbox(state_folder, settings._hidden if settings else ())
        system: ActorSystem
        if watchdog_ms:
            from perdure.device.watchdog import WatchedSystem

            system = WatchedSystem(toolbox, watchdog_ms, failed_boots)
        else:
            system = ActorSystem(toolbox)
        toolbox._system = system
        if settings and nats:
            from perdure.device.nats_setup import connect, stores

            connect(system, settings, app_folder)
        pair = (store.journal, store.snapshots) if store else stores(system, settings)
        system.register_extension(PersistenceExtensionId(*pair))
        if region:
            system.on_shutdown(region.close)
        if settings and settings.wifi:
            from perdure.device.wifi import start_wifi

            start_wifi(system, settings.wifi, settings.node_name)
        if settings and settings.mqtt:
            load(__name__, "mqtt_start", ()).start(system, settings, app_folder)
        _booted = (system, region, store)
        if settings and settings.cluster:
            from perdure.device.clustering import join

            join(system, settings, kinds, homes, store)
    except BaseException:
        if region:
            region.close()
        raise
    _unload("device", "mqtt_start nats_setup ports serial_line")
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
    global _settings
    if _settings is None:
        from perdure.device.placement import find_settings, folders
        from perdure.device.settings import Settings

        _settings = tidily(find_settings, folders()[0]) or Settings()
        _unload(
            "device", "cluster_rules mqtt_rules nats_rules settings_rules strict_json"
        )
        _unload("device", "placement")
        _unload("flash.regions", "folder mounts")
    return _settings


def _unload(package: str, names: str) -> None:
    """Give a board back the heap of modules that serve only to set up."""
    if sys.implementation.name == "micropython":
        package = "perdure." + package
        for name in names.split():
            if sys.modules.pop(package + "." + name, None):
                delattr(sys.modules[package], name)
