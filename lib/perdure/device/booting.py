"""The steps of `boot()`. A board unloads this, and all that only it needs, afterwards."""

import gc
import os

import perdure.device as device
from perdure._lazy import load, unload, with_gc_threshold
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.device.settings import Settings

_gc: "Any" = gc
_READERS = "cluster_rules mqtt_rules nats_rules settings_rules strict_json"
_REGION_SET_UP = "block_map fat_table folder mounts reservation"


def boot(kinds: "Any", homes: "Any", journal_kib: "int | None") -> "ActorSystem":
    try:
        system: ActorSystem = with_gc_threshold(_boot, kinds, homes, journal_kib)
    except BaseException as error:
        settings = device._settings
        if settings and settings.watchdog_ms:
            _part("safe_mode").boot_failed(error, settings._hidden)
        raise
    if system.cluster:
        _collect_often()
    return system


def settings_only() -> "Settings":
    from perdure.device.placement import find_settings, folders
    from perdure.device.settings import Settings

    try:
        device._settings = settings = (
            with_gc_threshold(find_settings, folders()[0]) or Settings()
        )
    finally:
        unload_itself()
    return settings


def unload_itself() -> None:
    unload("perdure.device", _READERS)
    unload(
        "perdure.device", "booting clustering laptop mqtt_start nats_setup placement"
    )
    unload("perdure.device", "board fat ports serial_line uplink")
    unload("perdure.flash.regions", _REGION_SET_UP)


def _boot(kinds: "Any", homes: "Any", journal_kib: "int | None") -> "ActorSystem":
    from perdure.device.placement import blocks_in, find_settings, folders, open_region

    app_folder, state_folder = folders()
    settings = find_settings(app_folder)
    unload("perdure.device", _READERS)
    _end_earlier_system()
    device._settings = settings
    watchdog_ms = settings and settings.watchdog_ms
    if watchdog_ms:
        failed_boots = _part("safe_mode").begin_boot(state_folder)
    if (kinds or homes) and not (settings and settings.cluster):
        raise _part("settings").SettingsError(
            'boot() was given kinds or homes, but there is no "cluster" in '
            "%sperdure.json" % app_folder
        )
    if settings and journal_kib is None:
        journal_kib = settings.journal_kib
    nats = settings and settings.nats
    region = store = None
    if not nats or nats.journal == "flash":
        region = open_region(blocks_in(journal_kib))
        state_folder = folders()[1]  # On FAT, it is made with the journal.
    del blocks_in, find_settings, folders, open_region
    unload("perdure.device", "placement board fat safe_mode")
    unload("perdure.flash.regions", _REGION_SET_UP)
    try:
        # Only now, so that these never share the heap with the code above.
        from perdure.actor.system import ActorSystem
        from perdure.persistence import PersistenceExtensionId

        if region:
            from perdure.flash import FlashStore

            store = FlashStore(region, store_id=int.from_bytes(os.urandom(4), "big"))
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
            _part("mqtt_start").start(system, settings, app_folder)
        device._booted = (system, region, store)
        if settings and settings.cluster:
            from perdure.device.clustering import join

            join(system, settings, kinds, homes, store)
    except BaseException:
        if region:
            region.close()
        raise
    return system


def _end_earlier_system() -> None:
    if device._booted is not None:
        system, region, _ = device._booted
        # The app is starting again, so a deep sleep that it had asked for is off.
        closers = system._closers
        closers[:] = [each for each in closers if not hasattr(each, "ends_in_sleep")]
        # Ctrl-C passes by the tasks of asyncio, and no loop will run this one again.
        system._cut_short = system._cut_short or system._awaited
        try:
            system.shutdown()
        finally:
            if region:
                region.close()
        device._booted = None


def _collect_often() -> None:
    """Keep a board's heap from crumbling, unless the app has a threshold of its own.

    MicroPython collects only when the heap is full. Frames are garbage that fills it
    within seconds, so whatever outlives them would end up strewn all over it, leaving
    no hole for the next frame.
    """
    if MICROPYTHON and _gc.threshold() < 0:
        gc.collect()
        _gc.threshold(_gc.mem_free() // 4)


def _part(name: str) -> "Any":
    return load("perdure.device", name, ())
